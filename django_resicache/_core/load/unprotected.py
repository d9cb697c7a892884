"""A protected call under the kill switch: read, load and add, as Django's own `get_or_set` does."""

from contextlib import suppress
from typing import Any

from django_resicache._core.envelope import mark_of
from django_resicache._core.steps import Steps

from .filling import seal
from .ports import Loaded, Unavailable
from .state import Progress, Want


def fetch_unprotected(progress: Progress) -> Steps[dict[bytes, Any]]:
    site, call = progress.site, progress.call
    wants = [Want(key) for key in call.keys]
    try:
        found, tokens = yield from site.store.read(call.keys, call.tags)
        entries = yield from progress.check(found, tokens)
        for want, stored in zip(wants, found, strict=True):
            want.seen = mark_of(stored.raw)
            if entry := entries.get(want.key):
                progress.answer_from(want, entry)
    except Unavailable:
        progress.go_offline()

    missing = [want for want in wants if not want.answered]
    site.events.emit("hit", count=len(wants) - len(missing))
    site.events.emit("miss", count=len(missing))
    if not missing:
        return progress.values

    loaded: Loaded = yield call.loader.load([want.key for want in missing], progress.frame(missing))
    site.events.emit("load", missing[0].key, seconds=loaded.seconds)
    for want in missing:
        result = loaded.results[want.key]
        progress.answer(want, result.value, absent=result.absent)
        # A bare value can record neither its tags nor that it stands for nothing.
        if progress.offline or call.tags or result.absent or not (sealed := seal(progress, want.key, result, (), 0)):
            continue
        with suppress(Unavailable):
            other = yield from site.store.add(want.key, *sealed, want.seen)
            progress.stored = other is None
            if other and (winner := (yield from progress.check([other])).get(want.key)):
                progress.answer_from(want, winner)
    return progress.values
