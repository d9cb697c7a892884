"""Puts the in-process tier in front of protected reads, and keeps it linked to the servers.

A key's first call loads it, the second reads Redis, and only later ones are answered here. Calls inside a loader or a
cached view always go to Redis, and so do the rows of a model with write-behind fields. A lost connection, a failover, a
flush, or the process's own `clear` or `delete_pattern` drops all copies.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from redis.exceptions import AskError, MovedError, RedisError

from django_resicache._core.envelope import FOREIGN
from django_resicache._core.events import Events
from django_resicache._core.load.ports import Read
from django_resicache._core.steps import Steps, Wait
from django_resicache._redis.executor import Command, Executor, ExecutorWrapper, Mode
from django_resicache._redis.server import Server
from django_resicache._redis.topologies.topology import Topology
from django_resicache._redis.tracking import Tracking
from django_resicache._store.leases import LeaseStore
from django_resicache._store.names import KEY_TAG, MARKER

from .tier import LocalTier

T = TypeVar("T")

RELINK_AFTER = 0.5
LONGEST_RELINK_PAUSE = 600
LINK_WAIT = 0.05
IDLE_AFTER = 30


def with_key_tags(executor: Executor, keys: Collection[bytes]) -> list[bytes]:
    """A write to an entry also ends its key's tag, and so the entries that were built from it."""
    return [*keys, *(executor.companion(key, KEY_TAG) for key in keys if MARKER not in key)]


class Forgetting(ExecutorWrapper):
    """An Executor whose writes take effect in this process at once, without waiting for their announcement."""

    def __init__(self, executor: Executor, tier: LocalTier) -> None:
        super().__init__(executor)
        self._tier = tier

    def send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        try:
            return (yield from self._executor.send(commands, mode))
        finally:
            if mode.writes:
                self._tier.forget(with_key_tags(self._executor, [key for keys, _ in commands for key in keys]))


class TrackingConnections:
    """One tracking connection per primary, opened when it is first needed."""

    def __init__(self, topology: Topology, tier: LocalTier, events: Events, prefix: bytes, max_silence: float) -> None:
        self._topology, self._tier, self._events, self._prefix, self._max_silence = (
            topology,
            tier,
            events,
            prefix,
            max_silence,
        )
        self._lock = threading.Lock()  # Guards `_links` and `_pauses`.
        self._links: dict[Server, Tracking] = {}
        self._pauses: dict[Server, float] = {}  # Seconds that came before each server's latest link.
        self._used = 0.0
        self._closed = False

    def for_keys(self, keys: Iterable[bytes]) -> Steps[dict[bytes, Tracking]]:
        """For each key whose changes are being announced, the link that announces them."""
        self._used = time.monotonic()
        found = {}
        for key in keys:
            server = self._topology.primary_of(key)
            if server and server.breaker.silent_since is None and key.startswith(self._prefix) and key[:1] != FOREIGN:
                link = self._links.get(server)
                if link is None or (link.ended_at and self._used - link.ended_at > self._pause_after(server, link)):
                    link = self._open(server, key, link)
                    yield Wait(link.started, LINK_WAIT)
                if link.trusted_until > time.monotonic():
                    found[key] = link
        return found

    def _pause_after(self, server: Server, link: Tracking) -> float:
        """Seconds from this link's end until the next attempt. They double while links fail to start."""
        if link.refused:
            return LONGEST_RELINK_PAUSE  # Not for ever: somebody may grant the right, or upgrade the server.
        if link.was_trusted:
            return RELINK_AFTER
        return min(max(RELINK_AFTER, 2 * self._pauses.get(server, 0)), LONGEST_RELINK_PAUSE)

    def moved(self, links: Mapping[bytes, Tracking]) -> list[bytes]:
        """The keys that now belong to a server other than their link's."""
        servers = {link: server for server, link in self._links.copy().items()}
        return [key for key, link in links.items() if self._topology.primary_of(key) is not servers.get(link)]

    def _open(self, server: Server, key: bytes, old: Tracking | None) -> Tracking:
        def wanted() -> bool:
            self._topology.keep_current()  # Hits make no call that would.
            in_use = len(self._tier) or time.monotonic() - self._used < IDLE_AFTER
            return bool(in_use and not self._closed and self._topology.primary_of(key) is server)

        with self._lock:
            if self._links.get(server, old) is old:
                # An ended link stays while its server does, since it says when to try again.
                current = set(self._topology.servers())
                self._links = {
                    known: link for known, link in self._links.items() if known in current or not link.ended_at
                }
                self._pauses[server] = self._pause_after(server, old) if old else 0
                self._pauses = {known: pause for known, pause in self._pauses.items() if known in current}
                self._links[server] = Tracking(
                    server.endpoint,
                    self._prefix,
                    self._max_silence,
                    changed=self._tier.forget,
                    wanted=wanted,
                    ended=self._ended,
                )
                self._links[server].start()
            return self._links[server]

    def _ended(self, link: Tracking, error: RedisError | None) -> None:
        if link.was_trusted:  # Otherwise no copy relied on it.
            self._tier.forget(None)
        if error:
            self._events.emit("local_link_lost", error=error)

    def close(self) -> None:
        self._closed = True


class LocalStore(LeaseStore):
    def __init__(
        self,
        executor: Executor,
        events: Events,
        tier: LocalTier,
        links: TrackingConnections,
        *,
        ignore_exceptions: bool,
    ) -> None:
        super().__init__(executor, events, ignore_exceptions=ignore_exceptions)
        self._tier, self._links = tier, links

    def read(self, keys: Sequence[bytes], tags: Sequence[bytes]) -> Steps[Read]:
        copies = {key: copy for key in keys if (copy := self._tier.stored(key))}
        found = {key: stored for key, (stored, _) in copies.items()}
        self._events.emit("local_hit", count=len(found))
        if not (missing := [key for key in keys if key not in found]):
            return Read(list(found.values()), {tag: token for _, tokens in copies.values() for tag, token in tokens})
        links = yield from self._links.for_keys([*missing, *tags])
        with self._tier.reading(links) as ticket:
            fetched, tokens = yield from self._from_linked(links, super().read(missing, tags))
            self._tier.keep(ticket, fetched, tokens)
        found |= {stored.key: stored for stored in fetched}
        # Only Redis's tokens: ours may be older than a fetched value.
        return Read([found[key] for key in keys], tokens)

    def read_tags(self, names: Sequence[bytes], /) -> Steps[dict[bytes, bytes]]:
        links = yield from self._links.for_keys(names)
        with self._tier.reading(links) as ticket:
            tokens = yield from self._from_linked(links, super().read_tags(names))
            self._tier.keep(ticket, (), tokens)
        return tokens

    def _from_linked(self, links: Mapping[bytes, Tracking], read: Steps[T]) -> Steps[T]:
        """Nothing may be kept that came from another server than its link's, which would never announce its change."""
        if self._executor.may_split_keys:
            read = _noting_redirections(read, lambda: self._tier.forget(links))
        result = yield from read
        if moved := self._links.moved(links):
            self._tier.forget(moved)
        return result


def _noting_redirections(steps: Steps[T], redirected: Callable[[], None]) -> Steps[T]:
    """The cluster follows them by itself, and an ASK leaves no trace in its slot map."""
    try:
        effect = next(steps)
        while True:
            try:
                reply = yield effect
            except BaseException as error:
                effect = steps.throw(error)
            else:
                if isinstance(reply, list) and any(isinstance(part, AskError | MovedError) for part in reply):
                    redirected()
                effect = steps.send(reply)
    except StopIteration as end:
        result: T = end.value
        return result
