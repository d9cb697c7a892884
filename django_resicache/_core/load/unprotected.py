"""A protected call under the kill switch: read, load and add, as Django's own `get_or_set` does."""

from contextlib import suppress
from typing import Any

from django_resicache._core.envelope import tail_of
from django_resicache._core.steps import Steps

from .filling import seal
from .ports import Loaded, Unavailable
from .state import KeyState, Progress


def fetch_unprotected(progress: Progress) -> Steps[dict[bytes, Any]]:
    services, call = progress.services, progress.call
    states = [KeyState(key) for key in call.keys]
    try:
        found, tokens = yield from services.store.read(call.keys, call.tags)
        entries = yield from progress.check(found, tokens)
        for state, stored in zip(states, found, strict=True):
            state.seen = tail_of(stored.raw)
            if entry := entries.get(state.key):
                progress.answer_from(state, entry)
    except Unavailable:
        progress.go_offline()

    missing = [state for state in states if not state.answered]
    services.events.emit("hit", count=len(states) - len(missing))
    services.events.emit("miss", count=len(missing))
    if not missing:
        return progress.values

    loaded: Loaded = yield call.loader.load([state.key for state in missing], progress.frame(missing))
    services.events.emit("load", missing[0].key, seconds=loaded.seconds)
    for state in missing:
        result = loaded.results[state.key]
        progress.answer(state, result.value, absent=result.absent)
        # A bare value can record neither its tags nor that it stands for nothing.
        if progress.offline or call.tags or result.absent or not (sealed := seal(progress, state.key, result, (), 0)):
            continue
        with suppress(Unavailable):
            other = yield from services.store.add(state.key, *sealed, state.seen)
            progress.stored = other is None
            if other and (winner := (yield from progress.check([other])).get(state.key)):
                progress.answer_from(state, winner)
    return progress.values
