"""Decides when a process looks for other programs' writes, and holds its reads back if nobody has looked lately.

An elected process looks, ends the tags, and leaves a *receipt* in Redis, which expires when reads may no longer rely on
that look. Every process that is serving reads fetches the receipt's TTL once a second. One that has no receipt, as
after an idle time or when the elected process has died, reads nothing cached until it has found one or looked itself.

The 20 s of the promise are PostgreSQL's 11 s to report a write, `TRUSTED_S`, and the second for which a hit may go
without noting its read.
"""

import json
import math
import time
from contextlib import suppress

from redis.exceptions import RedisError

from django_resicache._core.digests import digest
from django_resicache._delivery.journal.pending import Failed, PendingInvalidation
from django_resicache._delivery.outbox.courier import ELECT
from django_resicache._redis.executor import PROTECTED_READ, PROTECTED_WRITE, ask
from django_resicache._redis.scripts import Script
from django_resicache._runtime.drivers import run
from django_resicache._runtime.process import Runtime
from django_resicache._store import tags
from django_resicache._store.names import MARKER, TAG

from .listed import tables_to_watch
from .looking import Looker

RECORD = Script(__package__, "record")

INTERVAL_S = 5.0  # An elected process looks once, and nobody else is elected for this long.
TRUSTED_S = 8.0  # Counted from the start of a look.
SLOW_LOOK_S = 4.0  # After a longer one, little of that time would be left.
COUNTS_LIFE_MS = 7 * 86_400_000


class Watch:
    """The `ExternalWatch` of a runtime. The courier's two threads may both be looking, which only ends tags twice."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._looker = runtime, Looker(runtime)
        self._trusted_until_s = -math.inf

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= self._trusted_until_s

    def poll(self) -> None:
        self._fetch_receipt()
        if self._is_elected():
            self._look()

    def catch_up(self) -> None:
        if self.is_overdue:
            self._fetch_receipt()
        if self.is_overdue:
            self._is_elected()  # So that nobody repeats this look at once.
            self._look()

    def _tables(self) -> frozenset[str]:
        return tables_to_watch(self._runtime.options, self._runtime.events.alias)

    def _key(self, what: str) -> bytes:
        """During a deploy, a look by a process with other tables must not count for ours."""
        runtime = self._runtime
        whose = digest(repr((runtime.events.alias, sorted(self._tables()), runtime.options.track)))
        return runtime.names.data_tag("").replace(TAG, MARKER + b"external:") + f"{whose}:{what}".encode()

    def _is_elected(self) -> bool:
        key = self._key("election")
        try:
            return bool(run(ask(self._runtime.topology, key, ELECT([key], int(INTERVAL_S * 1000)), PROTECTED_WRITE)))
        except RedisError:  # Perhaps only this key's shard is away. Each process then looks for itself.
            return self._trusted_until_s - time.monotonic() < TRUSTED_S - INTERVAL_S

    def _fetch_receipt(self) -> None:
        key, asked_s = self._key("receipt"), time.monotonic()
        with suppress(RedisError):
            if (left_ms := run(ask(self._runtime.topology, key, (b"PTTL", key), PROTECTED_READ))) > 0:
                self._trust_until(asked_s + left_ms / 1000)

    def _trust_until(self, moment_s: float) -> None:
        self._trusted_until_s = max(self._trusted_until_s, moment_s)

    def _look(self) -> None:
        earlier, began_s = self._earlier_counts(), time.monotonic()
        findings = self._looker.look(self._tables(), earlier)
        if time.monotonic() - began_s > SLOW_LOOK_S:
            began_s, findings = time.monotonic(), self._looker.assume_all_changed(self._tables())
        # In this order: counts that were recorded before their tags had ended would hide a write for good.
        if self._end(findings.tags):
            with suppress(RedisError):
                self._record("counts", json.dumps(findings.counts), COUNTS_LIFE_MS)
                self._record("receipt", "", int((began_s + TRUSTED_S - time.monotonic()) * 1000))
        self._trust_until(began_s + TRUSTED_S)

    def _earlier_counts(self) -> dict[str, str]:
        """They are in Redis, so that a change of poller neither hides a write nor ends the tables."""
        key = self._key("counts")
        try:
            return dict(json.loads(run(ask(self._runtime.topology, key, (b"GET", key), PROTECTED_READ)) or "{}"))
        except (RedisError, ValueError):
            return {}

    def _end(self, names: list[bytes]) -> bool:
        """False if they are left to the journal, which guards this process's reads and no other's."""
        runtime, began_s = self._runtime, time.monotonic()
        runtime.endings.note_write(names)
        try:
            if names:
                run(tags.invalidate(runtime.topology, names, PROTECTED_WRITE))
        except RedisError:
            runtime.journal.adopt([PendingInvalidation(Failed.INVALIDATE, name, began_s) for name in names])
            return False
        finally:
            runtime.written(names)
        return True

    def _record(self, what: str, value: str, life_ms: int) -> None:
        if life_ms > 0:
            key = self._key(what)
            run(ask(self._runtime.topology, key, RECORD([key], value, life_ms), PROTECTED_WRITE))
