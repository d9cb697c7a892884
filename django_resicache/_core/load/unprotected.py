"""A protected call with `PROTECT` off: read, load and add, as Django's own `get_or_set` does."""

from contextlib import suppress
from typing import Any

from django_resicache._core.envelope import OBSERVED
from django_resicache._core.steps import Steps

from .filling import seal
from .ports import Loaded, Read, Unavailable
from .reasons import Reason
from .scope import refuse_all
from .state import KeyState, Progress


def fetch_unprotected(progress: Progress, already_read: Read | None) -> Steps[dict[bytes, Any]]:
    plan = progress.plan
    states = [KeyState(key) for key in plan.tags_by_key]
    entries = yield from progress.read(states, already_read)
    progress.count_reads(hits=len(entries))
    for state in states:
        if entry := entries.get(state.key):
            progress.answer_from(state, entry)
    if not (missing := [state for state in states if not state.answered]):
        return progress.values

    if plan.tags_of([state.key for state in missing]):
        refuse_all(progress.enclosing, Reason("protect-off"))  # It takes no tokens.
    scope = progress.new_scope(missing, Reason("protect-off"))
    loaded: Loaded = yield plan.loader.load([state.key for state in missing], scope)
    progress.events.emit("load", missing[0].key, seconds=loaded.seconds)
    for state in missing:
        result = loaded.results[state.key]
        progress.answer(state, result.value, absent=result.absent)
        progress.limit_page(state.key, progress.life_ms(result))
        # A bare value can record neither its tags, nor its facts, nor that it stands for nothing.
        if result.flags & OBSERVED and scope.facts.read:
            continue
        if progress.offline or plan.tags_by_key[state.key] or result.absent:
            continue
        if sealed := seal(progress, state.key, result):
            with suppress(Unavailable):
                other = yield from progress.store.add(state.key, *sealed, state.seen)
                progress.stored = other is None
                if other and (winner := (yield from progress.usable([other])).get(state.key)):
                    progress.answer_from(state, winner)
    return progress.values
