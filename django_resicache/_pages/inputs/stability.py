"""Catches inputs that no hook sees, such as `uuid4()`: the middleware stores a page only if it equals its last render.

Every render is compared, and no page is ever trusted for good, since an editor may add a random key to it later.

A new title in a menu would then have every page rendered twice. So a render also passes if it differs from its last one
only by a change that the page before it showed too. Either way, each of its bytes has come out of two renders.
"""

import bisect
import hashlib
from collections.abc import Mapping
from contextlib import suppress

from redis.exceptions import RedisError

from django_resicache._backend.deferred import DeferredLoad
from django_resicache._backend.engine import Engine
from django_resicache._core.load.ports import Unavailable
from django_resicache._core.load.reasons import Reason
from django_resicache._core.memo import Memo
from django_resicache._core.steps import Steps
from django_resicache._pages.http import status, stored_page
from django_resicache._pages.http.stored_page import Content
from django_resicache._runtime.site_thread import on_site_thread
from django_resicache._store import renders
from django_resicache._store.names import RENDERS

FIRST_RENDER = Reason("unstable", "this is its first render")
CHANGED = Reason("unstable", "it differs from its previous render")

MOST_SLOTS_IN_PROCESS = 10_000
CONTEXT_BYTES = 32  # On each side of a change. Without them, a 1 that became a 2 would be the same change anywhere.
_SLOT_BYTES = 4
_NAME_BYTES = 2  # A record begins with these, which tell a page that has changed from another page in its slot.

# Stands in for the table in a dry run, and in an outage, when callers who waited would otherwise share a random key.
_in_process: Memo[int, bytes] = Memo(MOST_SLOTS_IN_PROCESS)


def compare(engine: Engine, pending: DeferredLoad, copy: str, variant: str, content: Content) -> Steps[Reason | None]:
    """Leave this render's digest. Gives a reason, unless an earlier render shows that none of it is by chance."""
    facts: Mapping[bytes, bytes] = pending.scope.facts.read.copy()
    tenant = (yield from on_site_thread(engine.names.shared)) if engine.has_key_function else b""
    name = _name_for(tenant, copy, variant, sorted(facts.items()))
    record = _record(name, content.rest + content.body)
    earlier = yield from _swap(engine, pending, name, record)
    if earlier == record:
        return None
    if earlier[:_NAME_BYTES] != record[:_NAME_BYTES]:
        return FIRST_RENDER

    stored = yield from pending.invalidated_value()
    old_body = stored_page.body_of(stored)
    if old_body is None or earlier != _record(name, content.rest + old_body):
        return CHANGED  # We don't have the body of its last render, or more than the body has changed.
    old_part, new_part = _changed_parts(old_body, content.body)
    name = _name_for(tenant, old_part)
    record = _record(name, new_part)
    return None if (yield from _swap(engine, pending, name, record)) == record else CHANGED


def _name_for(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode()).digest()


def _record(name: bytes, content: bytes) -> bytes:
    size = renders.RECORD_BYTES - _NAME_BYTES
    return name[-_NAME_BYTES:] + hashlib.blake2b(content, key=name, digest_size=size).digest()


def _changed_parts(old: bytes, new: bytes) -> tuple[bytes, bytes]:
    """Of each, what lies from their first difference to their last, with some context."""
    start = _equal_length(old, new)
    end = _equal_length(old[start:][::-1], new[start:][::-1])
    start, end = max(0, start - CONTEXT_BYTES), max(0, end - CONTEXT_BYTES)
    return old[start : len(old) - end], new[start : len(new) - end]


def _equal_length(one: bytes, other: bytes) -> int:
    """For how many bytes they begin alike."""
    sizes = range(1, min(len(one), len(other)) + 1)
    return bisect.bisect_left(sizes, True, key=lambda size: one[:size] != other[:size])


def _swap(engine: Engine, pending: DeferredLoad, name: bytes, record: bytes) -> Steps[bytes]:
    slot = int.from_bytes(name[:_SLOT_BYTES], "big")
    if not (pending.is_offline or status.is_dry_run()):
        table = f"{engine.cache.key_prefix}:0:".encode() + RENDERS  # Without the key function, so tenants share it.
        with suppress(Unavailable, RedisError):
            most_bytes = renders.table_bytes((yield from engine.runtime.page_budget.limit_bytes()))
            return (yield from engine.runtime.store.swap_render(table, slot, record, most_bytes))
        pending.go_offline()
    earlier, _in_process[slot] = _in_process.get(slot, b""), record
    return earlier
