"""Data that a package keeps outside the database, such as a search index, and whose writes its integration sees.

Each such store has one tag on every alias. A read takes the tag first and is no service, and a write ends the tag.

A write may show only later, at a moment that we can't see. It leaves a second tag, and while that one exists, whatever
reads the store is kept only briefly.
"""

import time
from contextlib import suppress
from typing import cast

from django_resicache import _aliases
from django_resicache._core.load.ports import Unavailable
from django_resicache._core.load.scope import Scope, refuse_all, running_scopes
from django_resicache._core.steps import Steps
from django_resicache._delivery.invalidation import Invalidation, deliver
from django_resicache._dependencies import earlier, tokens
from django_resicache._runtime.drivers import run
from django_resicache._runtime.process import Runtime
from django_resicache._store.data_tags import TableTags

LATE_WRITE_SHOWS_WITHIN_MS = 3_600_000
LIFE_AFTER_LATE_WRITE_S = 5


def depend_on(store: str, lag_s: float = 0, *, has_late_writes: bool = False) -> Steps[None]:
    """Call it before the read. `lag_s` is how old the answer may be, if the package keeps copies of its own."""
    read_at = time.monotonic() - lag_s if lag_s else None
    earlier.note(_follow_earlier_read, store, has_late_writes, read_at=read_at)
    yield from _take(store, read_at, has_late_writes)


def _follow_earlier_read(read_at: float, store: str, has_late_writes: bool) -> None:
    run(_take(store, read_at, has_late_writes))


def _take(store: str, read_at: float | None, has_late_writes: bool) -> Steps[None]:
    lacking: dict[Runtime, list[Scope]] = {}
    for scope in running_scopes():
        runtime = cast(Runtime, scope.owner)
        is_followed = scope.tracked or scope.is_middleware_page
        if is_followed and scope.has_all_tokens and _tag(runtime, store) not in scope.own_tokens():
            lacking.setdefault(runtime, []).append(scope)
    for runtime, loads in lacking.items():
        yield from tokens.take(runtime, loads, {_tag(runtime, store): ""}, read_at)
        if has_late_writes:  # After the token: a write that this misses has yet to end that.
            yield from _shorten_after_late_write(runtime, loads, store)


def _shorten_after_late_write(runtime: Runtime, loads: list[Scope], store: str) -> Steps[None]:
    try:
        found = yield from runtime.store.read_tags([_late_tag(runtime, store)])
    except Unavailable as error:
        refuse_all(loads, error.reason)
        return
    if any(found.values()):
        for scope in loads:
            scope.deadline.last_for(LIFE_AFTER_LATE_WRITE_S, f"an update of {store} that was not committed")


def end(store: str, *, is_late: bool = False) -> None:
    """Call it after the write."""
    for alias in _aliases.ours():
        runtime = _aliases.engine_of(alias).runtime
        if is_late:
            run(_note_late_write(runtime, store))
        run(deliver(runtime, Invalidation.of(tags=[_tag(runtime, store)])))


def _note_late_write(runtime: Runtime, store: str) -> Steps[None]:
    tag = _late_tag(runtime, store)
    with suppress(Unavailable):  # The store has reported it, and the site's write must not fail.
        taken = yield from runtime.store.take_with_ages({tag: ""})
        yield from runtime.store.cover_tags(((tag, taken[tag].token),), LATE_WRITE_SHOWS_WITHIN_MS)


def _late_tag(runtime: Runtime, store: str) -> bytes:
    return _tag(runtime, f"{store} (late)")


def _tag(runtime: Runtime, store: str) -> bytes:
    """It is named as a table's is, so that browsers must ask again for such a page, and operators see the store."""
    return TableTags(runtime.names, "outside", store).any
