"""`PAGE_BUDGET`: visitors choose URLs, so without a bound their pages would crowd out sessions and queues.

A page is charged for just before it is stored, in one script that refuses what doesn't fit. So that a page which won't
fit takes no lease or tag either, a miss asks first, unless this process has just seen plenty of room.

An invalidation only ends a tag, and frees nothing. So a process that is refused looks at the next few pages' tokens,
and deletes and refunds the pages that have ended.
"""

import math
import re
import time
from collections.abc import Callable

from redis.exceptions import RedisError

from django_resicache._core.load.ports import Fill
from django_resicache._core.steps import Steps
from django_resicache._redis.executor import PROTECTED_READ, Executor
from django_resicache._store import renders
from django_resicache._store.page_charges import Answer, PageCharges

DEFAULT_BYTES = 256 * 2**20
SHARE_OF_MAXMEMORY = 0.25
# Past this share the budget counts as spent. A page's size is not known before its render, so the rest is for those
# that are being rendered.
SPENT_SHARE = 15 / 16
PLENTY_SHARE = 0.5
ASK_AGAIN_S = 5
MAXMEMORY_AGAIN_S = 60
SWEEP_AGAIN_S = 0.1  # After one that freed nothing.
MOST_UNCHARGED_RENDERS = 50
# Estimates of what Redis needs besides the entry's own bytes.
RENDER_BYTES = 512  # For a lease and a URL's tag, which last a minute even if nothing is stored.
PAGE_BYTES = 768  # For the entry's key, its charge and its URL's list of copies.
TAG_BYTES = 128
COMPANION_BYTES = 192

_MAXMEMORY = re.compile(rb"^maxmemory:(\d+)", re.MULTILINE)


def room_for_pages(limit_bytes: int) -> int:
    """The middleware's table of digests has the rest."""
    return limit_bytes - renders.table_bytes(limit_bytes)


class PageBudget:
    """One alias's, in one process. Threads share it without a lock: a race costs a question or a render's charge."""

    def __init__(self, executor: Executor, key_prefix: str, given_bytes: int | None) -> None:
        self.charges = PageCharges(executor, key_prefix)
        self._executor, self._given_bytes = executor, given_bytes
        self._default_bytes, self._default_until = DEFAULT_BYTES, -math.inf
        self._plenty_until = self._next_sweep_at = -math.inf
        self._uncharged_renders: set[bytes] = set()

    def limit_bytes(self) -> Steps[int]:
        if self._given_bytes is not None:
            return self._given_bytes
        if time.monotonic() >= self._default_until:
            maxmemory = yield from self._maxmemory()
            if maxmemory is not None:
                self._default_bytes = int(maxmemory * SHARE_OF_MAXMEMORY) or DEFAULT_BYTES
                self._default_until = time.monotonic() + MAXMEMORY_AGAIN_S
        return self._default_bytes

    def _maxmemory(self) -> Steps[int | None]:
        """Keys are spread evenly, so the smallest server decides. 0 if none tells of a limit; None if none answers."""
        try:
            primaries = yield from self._executor.primaries(PROTECTED_READ)
        except RedisError:
            return None
        limits = []
        for server in primaries:
            try:
                (info,) = yield from server.send([(b"INFO", b"memory")], PROTECTED_READ)
            except RedisError:
                continue
            found = _MAXMEMORY.search(info) if isinstance(info, bytes) else None
            limits.append(int(found[1]) if found else 0)
        return min(filter(None, limits), default=0) * len(primaries) if limits else None

    def admits(self, key: bytes) -> Steps[bool]:
        """Whether a page that is not stored may take a lease."""

        def ask(room_bytes: int) -> Steps[Answer]:
            uncharged, self._uncharged_renders = self._uncharged_renders, set()
            return self.charges.ask(key, int(room_bytes * SPENT_SHARE), len(uncharged) * RENDER_BYTES)

        has_plenty = time.monotonic() < self._plenty_until and len(self._uncharged_renders) < MOST_UNCHARGED_RENDERS
        if not (has_plenty or (yield from self._finds_room(ask))):
            return False
        self._uncharged_renders.add(key)
        return True

    def charge(self, fill: Fill) -> Steps[bool]:
        """Gives whether the page may be stored."""
        key, copies = fill.lease.key, 2 if fill.stale_ms else 1
        size_bytes = copies * len(fill.raw) + PAGE_BYTES + TAG_BYTES * len(fill.tag_tokens)
        size_bytes += len(fill.listing.description) if fill.listing else 0
        size_bytes += len(fill.companion) + COMPANION_BYTES if fill.companion else 0
        self._uncharged_renders.discard(key)
        life_ms = fill.ttl_ms + fill.stale_ms
        return self._finds_room(lambda room_bytes: self.charges.charge(key, room_bytes, size_bytes, life_ms))

    def _finds_room(self, ask: Callable[[int], Steps[Answer]]) -> Steps[bool]:
        room_bytes = room_for_pages((yield from self.limit_bytes()))
        try:
            answer = yield from ask(room_bytes)
            if not answer.has_room and (yield from self._sweep()):
                answer = yield from ask(room_bytes)
        except RedisError:
            # One shard that is away must not stop the others from caching. If the page's own server is in trouble,
            # the protocol's next command finds that out, and reports it.
            return True
        has_plenty = answer.spent_bytes < room_bytes * PLENTY_SHARE
        self._plenty_until = time.monotonic() + ASK_AGAIN_S if has_plenty else -math.inf
        return answer.has_room

    def _sweep(self) -> Steps[bool]:
        """Gives whether it freed anything."""
        if time.monotonic() < self._next_sweep_at:
            return False
        self._next_sweep_at = time.monotonic() + SWEEP_AGAIN_S
        try:
            has_freed = bool((yield from self.charges.sweep()))
        except RedisError:  # The record has answered, so the budget still holds.
            return False
        if has_freed:
            self._next_sweep_at = -math.inf
        return has_freed
