"""Keeps the leases of this process's running loads alive, from one thread."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from redis.exceptions import RedisError

from django_resicache._core.envelope import Tokens
from django_resicache._core.load.ports import HEARTBEAT_MS, SCATTER_MS, Lease, Release, Unavailable
from django_resicache._core.load.scope import Scope
from django_resicache._core.worker import Worker
from django_resicache._store.leases import LeaseStore

from .drivers import run

INTERVAL_S = HEARTBEAT_MS / 1000 / 4


class Heartbeat:
    def __init__(self, store: LeaseStore) -> None:
        self._store = store
        self._loads: dict[Scope, tuple[float, Sequence[Lease], Tokens]] = {}
        self._paused: set[Scope] = set()  # Deferred loads whose code was not running at the last beat.
        self._worker = Worker("heartbeat", self._beat)

    @contextmanager
    def keep_alive(self, leases: Sequence[Lease], tokens: Tokens, scope: Scope) -> Iterator[None]:
        if leases:
            self._loads[scope] = time.monotonic(), leases, tokens
            self._worker.request()
        try:
            yield
        finally:
            self._loads.pop(scope, None)

    def close(self) -> None:
        self._worker.stop()

    def _beat(self) -> float | None:
        started_by = time.monotonic() - INTERVAL_S / 2  # Most loads end before they need a beat.
        loads, paused = self._loads.copy(), self._paused
        self._paused = {scope for scope in loads if not scope.running}
        running = {}
        for scope, (began, leases, tokens) in loads.items():
            if scope in paused and not scope.running:
                with suppress(Unavailable, RedisError):
                    self._give_up(scope, leases)
            elif began < started_by:
                running[scope] = leases, tokens + tuple(scope.own_tokens().items())
        if running:
            with suppress(Unavailable, RedisError):
                self._renew(running)
        return INTERVAL_S if self._loads else None

    def _renew(self, loads: Mapping[Scope, tuple[Sequence[Lease], Tokens]]) -> None:
        """All at once: a round trip each would outlast the heartbeat when there are thousands."""
        all_leases = [lease for leases, _ in loads.values() for lease in leases]
        all_tokens = tuple({token for _, tokens in loads.values() for token in tokens})
        revoked = set(run(self._store.renew(all_leases, all_tokens)))
        for scope, (leases, _) in loads.items():
            keys, flights = {lease.key for lease in leases if lease in revoked}, scope.owner.flights
            flights.abandon(f.key for f in scope.flights if f.key in keys and flights.active.get(f.key) is f)

    def _give_up(self, scope: Scope, leases: Sequence[Lease]) -> None:
        """Its response was dropped before it was rendered, as when a middleware answers instead."""
        self._loads.pop(scope, None)
        for flight in scope.flights:
            scope.owner.flights.end(flight)
        run(self._store.release(leases, Release.SCATTER, SCATTER_MS))
