"""Redis Cluster. redis-py's cluster client would resend a write after a timeout, so the routing is done here."""

import random
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS
from redis.crc import key_slot
from redis.exceptions import AskError, ClusterDownError, ClusterError, MovedError, RedisError

from django_resicache._core.events import Events
from django_resicache._core.steps import Steps
from django_resicache._redis.endpoint import Endpoint
from django_resicache._redis.errors import is_misconfiguration
from django_resicache._redis.executor import Command, Mode, checked
from django_resicache._redis.scripts import spelled_out
from django_resicache._redis.server import Limits, Server

from .discovery import Address, Discovered
from .slots import in_same_slot, in_slot
from .topology import send_to_each

MOST_REDIRECTS = 5
_ASK_SLOTS = (b"CLUSTER", b"SLOTS")


def _parse(ranges: list[Any], asked: Endpoint) -> Iterator[tuple[int, int, Address]]:
    """The first slot, the last slot and the primary of each range. No host means the one that was asked."""
    for first, last, (host, port, *_), *_ in ranges:
        yield first, last, (host.decode() if host else asked.address[0], port)


def _slots_of(server: Server, ranges: list[Any], asked: Endpoint) -> list[range]:
    address = server.endpoint.address
    return [range(first, last + 1) for first, last, owner in sorted(_parse(ranges, asked)) if owner == address]


def _health(server: Server) -> tuple[bool, float]:
    """Sorts the servers that answer first, in a random order."""
    return server.breaker.silent_since is not None, random.random()


class Cluster(Discovered):
    may_split_keys = True
    interval_s = 5.0  # Redirects and failures bring news sooner.

    def __init__(self, seeds: Sequence[Endpoint], limits: Limits, events: Events) -> None:
        super().__init__(seeds[0], limits, events)
        self._seeds = seeds
        self._owners: list[Server | None] = [None] * SLOTS
        self._primaries: list[Server] = []
        # Each server's slots, from a whole map. `_owners` also has single slots from redirects.
        self._slots: WeakKeyDictionary[Server, list[range]] = WeakKeyDictionary()

    def _discover(self) -> Collection[Address]:
        known = sorted(self.servers(), key=_health)
        failure: RedisError = ClusterDownError("The cluster has no slots assigned.")
        for endpoint in [*(server.endpoint for server in known), *self._seeds]:
            try:
                if ranges := endpoint.ask_once(_ASK_SLOTS, self._limits.fallback_after):
                    return self._adopt(ranges, endpoint)
            except RedisError as error:
                failure = failure if is_misconfiguration(failure) else error
        raise failure

    def _adopt(self, ranges: list[Any], asked: Endpoint) -> Collection[Address]:
        owners: list[Server | None] = [None] * SLOTS
        primaries = {}
        for first, last, address in _parse(ranges, asked):
            primaries[address] = self._server(address)
            owners[first : last + 1] = [primaries[address]] * (last - first + 1)
        for server in primaries.values():
            self._slots[server] = _slots_of(server, ranges, asked)
        self._owners, self._primaries = owners, list(primaries.values())
        return primaries

    def names_on(self, server: Server, name: bytes) -> Sequence[bytes] | None:
        if not (own := self._slots.get(server)):
            return None if own is None else []
        # The highest slot first, since resharding takes a server's slots from the lowest up.
        names = in_slot(own[-1][-1], name), in_slot(own[0][0], name)
        return [name for name in names if any(key_slot(name) in slots for slots in own)]  # A hash tag defeats padding.

    def locate(self, server: Server, mode: Mode) -> Steps[None]:
        (ranges,) = yield from server.send_unchecked([_ASK_SLOTS], mode)
        if not isinstance(ranges, RedisError):
            self._slots[server] = _slots_of(server, ranges, server.endpoint)

    def primary_of(self, key: bytes) -> Server | None:
        return self._owners[key_slot(key)]

    def send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        yield from self._ready(mode)
        # For a slot with no owner, any server will say why.
        servers = [self.primary_of(keys[0]) or self._primaries[0] for keys, _ in commands]
        replies = yield from send_to_each(commands, servers, mode)
        for position, reply in enumerate(replies):
            if isinstance(reply, AskError):
                replies[position] = yield from self._follow(commands[position], reply, servers[position], mode)
            elif isinstance(reply, ClusterDownError):
                self._refresh_soon()
        return replies

    def _follow(self, command: Command, reply: Any, server: Server, mode: Mode) -> Steps[Any]:
        """A redirected command has not run, so it is safe to send again."""
        for _ in range(MOST_REDIRECTS):
            server = self._server((reply.host or server.endpoint.address[0], reply.port))
            if isinstance(reply, MovedError):
                self._owners[reply.slot_id] = server
                self._refresh_soon()
                again = [command[1]]
            else:
                again = [(b"ASKING",), spelled_out(command[1])]
            try:
                reply = (yield from server.send(again, mode))[-1]
            except RedisError as error:
                return error
            if not isinstance(reply, AskError):
                return reply
        return ClusterError("The cluster's nodes disagree about who owns a slot.")

    def groups(self, keys: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
        return ([key] for key in keys)

    def companion(self, key: bytes, kind: bytes) -> bytes:
        return in_same_slot(key, key + kind)

    def primaries(self, mode: Mode) -> Steps[Sequence[Server]]:
        yield from self._ready(mode)
        # A scan must not miss a primary that has joined since the last refresh. It asks for itself, because
        # waiting for the thread would hold up every other call as well.
        asked = min(self._primaries, key=_health)
        (ranges,) = checked((yield from asked.send([_ASK_SLOTS], mode)))
        addresses = dict.fromkeys(address for _, _, address in _parse(ranges, asked.endpoint))
        return [self._server(address) for address in addresses]
