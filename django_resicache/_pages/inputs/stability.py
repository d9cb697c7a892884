"""Catches inputs that no hook sees, such as `uuid4()`: the middleware stores a page only if it equals its last render.

Every render is compared, and no page is ever trusted for good, since an editor may add a random key to it later.
"""

import hashlib
from collections.abc import Mapping

from redis.exceptions import RedisError

from django_resicache._backend.deferred import DeferredLoad
from django_resicache._backend.engine import Engine
from django_resicache._core.load.ports import Unavailable
from django_resicache._core.load.reasons import Reason
from django_resicache._core.memo import Memo
from django_resicache._core.steps import Steps
from django_resicache._pages.http import status
from django_resicache._runtime.site_thread import on_site_thread
from django_resicache._store import renders
from django_resicache._store.leases import reason_for
from django_resicache._store.names import RENDERS

FIRST_RENDER = Reason("unstable", "this is its first render")
CHANGED = Reason("unstable", "it differs from its previous render")

MOST_SLOTS_IN_PROCESS = 10_000
_SLOT_BYTES = 4
_NAME_BYTES = 2  # A record begins with these, which tell a page that has changed from another page in its slot.

# Stands in for the table in a dry run, and in an outage, when callers who waited would otherwise share a random key.
_in_process: Memo[int, bytes] = Memo(MOST_SLOTS_IN_PROCESS)


def compare(engine: Engine, pending: DeferredLoad, copy: str, variant: str, content: bytes) -> Steps[Reason | None]:
    """Leave this render's digest. Gives a reason, unless the last render of its copy and variant left the same."""
    facts: Mapping[bytes, bytes] = pending.scope.facts.read.copy()
    tenant = (yield from on_site_thread(engine.names.shared)) if engine.has_key_function else b""
    name = hashlib.blake2b(repr((tenant, copy, variant, sorted(facts.items()))).encode()).digest()
    slot, label = int.from_bytes(name[:_SLOT_BYTES], "big"), name[-_NAME_BYTES:]
    record = label + hashlib.blake2b(content, key=name, digest_size=renders.RECORD_BYTES - _NAME_BYTES).digest()
    earlier = yield from _swap(engine, pending, slot, record)
    if earlier == record:
        return None
    return CHANGED if earlier.startswith(label) else FIRST_RENDER


def _swap(engine: Engine, pending: DeferredLoad, slot: int, record: bytes) -> Steps[bytes]:
    if not (pending.is_offline or status.is_dry_run()):
        table = f"{engine.cache.key_prefix}:0:".encode() + RENDERS  # Without the key function, so tenants share it.
        try:
            most_bytes = renders.table_bytes((yield from engine.runtime.page_budget.limit_bytes()))
            return (yield from engine.runtime.store.swap_render(table, slot, record, most_bytes))
        except Unavailable as error:
            pending.go_offline(error.reason)
        except RedisError as error:
            pending.go_offline(reason_for(error))
    earlier, _in_process[slot] = _in_process.get(slot, b""), record
    return earlier
