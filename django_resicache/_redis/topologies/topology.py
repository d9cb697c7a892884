"""What all topologies have in common, and the simplest of them: a fixed primary with its replicas."""

import random
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from redis.exceptions import ReadOnlyError, RedisError

from django_resicache._core.events import Events
from django_resicache._core.steps import Steps
from django_resicache._redis.checking import ServerCheck
from django_resicache._redis.executor import Command, Mode, batches
from django_resicache._redis.scripts import Args
from django_resicache._redis.server import Server

from .replicas import ReplicaReads
from .slots import SlotRule


class Topology(ABC):
    """An Executor to servers that this process connects to."""

    only: Server | None = None  # Set if every command goes to one fixed server.
    has_replicas = may_split_keys = False
    slot_rule: SlotRule | None = None  # Set if there is one primary, which may be a sharding proxy.

    @abstractmethod
    def send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]: ...

    @abstractmethod
    def primaries(self, mode: Mode) -> Steps[Sequence[Server]]: ...

    @abstractmethod
    def servers(self) -> Sequence[Server]:
        """All that are known now."""

    @abstractmethod
    def primary_of(self, key: bytes) -> Server | None:
        """None if the servers have not been discovered yet."""

    def check_servers(self, new_check: Callable[[Server], ServerCheck]) -> None:
        """Give each server a check, those that are discovered later too. Call this before the first command."""
        for server in self.servers():
            server.use(new_check(server))

    def shard_of(self, server: Server) -> str:
        """Tells apart servers that may hold different keys of the same name. A failover doesn't change it."""
        return ""

    def names_on(self, server: Server, name: bytes) -> Sequence[bytes] | None:
        """Names that start with `name` and that this server takes, the best first. None if `locate` must run first."""
        return [name]

    def locate(self, server: Server, mode: Mode) -> Steps[None]:
        """Bring `names_on` up to date for this server."""
        yield from ()

    def keep_current(self) -> None:  # noqa: B027
        """Go on following changes of primary, though no call is being made."""

    def groups(self, keys: Sequence[bytes], /) -> Iterator[Sequence[bytes]]:
        return batches(keys)

    def companion(self, key: bytes, kind: bytes, /) -> bytes:
        return key + kind

    def close(self) -> None:
        for server in self.servers():
            server.close()


def send_to_each(commands: Sequence[Command], servers: Sequence[Server], mode: Mode) -> Steps[list[Any]]:
    """Send each command to its server. One that fails doesn't keep the others from theirs."""
    positions = defaultdict(list)
    for position, server in enumerate(servers):
        positions[server].append(position)
    replies: list[Any] = [None] * len(commands)
    for server, own in positions.items():
        try:
            answers = yield from server.send([commands[position][1] for position in own], mode)
        except RedisError as error:
            answers = [error] * len(own)
        for position, answer in zip(own, answers, strict=True):
            replies[position] = answer
    return replies


def reader(primary: Server, replicas: Sequence[Server]) -> Server:
    """The server for an exact read: any replica that answers, or else the primary."""
    healthy = [replica for replica in replicas if replica.breaker.silent_since is None]
    return random.choice(healthy) if healthy else primary


class OnePrimary(Topology):
    """A topology with one primary, which may be a sharding proxy. So everything goes through a SlotRule.

    The two properties hand out the rule's own methods, which saves a call for each key.
    """

    slot_rule: SlotRule

    def send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        return self.slot_rule.send(commands, mode)

    @cached_property
    def groups(self) -> Callable[[Sequence[bytes]], Iterator[Sequence[bytes]]]:
        return self.slot_rule.groups

    @cached_property
    def companion(self) -> Callable[[bytes, bytes], bytes]:
        return self.slot_rule.companion


class Primary(OnePrimary):
    """Exact reads go to a replica, as django-redis's do. Everything else goes to the primary."""

    def __init__(self, servers: Sequence[Server], events: Events, *, writable_replicas: bool) -> None:
        self._primary, *self._replicas = servers
        self._replica_reads = ReplicaReads(events)
        self._spills = writable_replicas
        self.has_replicas = bool(self._replicas)
        self.only = None if self._replicas else self._primary
        self.slot_rule = SlotRule(self._route)

    def _route(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        arguments = [args for _, args in commands]
        if mode.spills and self._spills:
            return self._spill(arguments, mode)
        if mode.replica and self._replicas:
            return self._replica_reads.send(self._primary, self._replicas, arguments, mode, choose=reader)
        return self._primary.send(arguments, mode)

    def _spill(self, arguments: list[Args], mode: Mode) -> Steps[list[Any]]:
        """Try the primary and then each replica, until one takes the write."""
        *others, last = self.servers()
        for server in others:
            try:
                replies = yield from server.send(arguments, mode)
            except RedisError:
                continue
            if not any(isinstance(reply, ReadOnlyError) for reply in replies):
                return replies
        return (yield from last.send(arguments, mode))

    def primaries(self, mode: Mode) -> Steps[Sequence[Server]]:
        yield from ()
        return [self._primary]

    def servers(self) -> Sequence[Server]:
        return [self._primary, *self._replicas]

    def primary_of(self, key: bytes) -> Server:
        return self._primary
