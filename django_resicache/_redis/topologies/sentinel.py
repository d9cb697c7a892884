"""A primary and its replicas, as the Sentinels name them."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from redis.exceptions import AuthenticationError, RedisError
from redis.sentinel import MasterNotFoundError

from django_resicache._core.events import Events
from django_resicache._core.steps import Steps
from django_resicache._redis.endpoint import Endpoint
from django_resicache._redis.executor import Command, Mode
from django_resicache._redis.server import Limits, Server

from .discovery import Address, Discovered
from .replicas import ReplicaReads
from .slots import SlotRule
from .topology import OnePrimary, reader


class Sentinels(OnePrimary, Discovered):
    # Asked often: after a planned failover, the old primary goes on accepting writes for some seconds.
    interval_s = 0.5

    def __init__(
        self, manager: Any, service: str, template: Endpoint, limits: Limits, events: Events, *, read_replicas: bool
    ) -> None:
        super().__init__(template, limits, events)
        self._manager, self._service = manager, service
        self.has_replicas = read_replicas
        self._members: list[Server] = []  # The primary first.
        self._replica_reads = ReplicaReads(events)
        self.slot_rule = SlotRule(self._route)

    def _discover(self) -> Collection[Address]:
        try:
            addresses = [self._manager.discover_master(self._service)]
        except MasterNotFoundError as error:  # Reworded, because its text lists each Sentinel's settings.
            if AuthenticationError.__name__ in str(error):
                raise AuthenticationError("The Sentinels refuse the password in SENTINEL_KWARGS.") from None
            raise MasterNotFoundError(f"No Sentinel names a primary for {self._service!r}.") from None
        if self.has_replicas:
            addresses += self._replicas()
        self._members = [self._server(address) for address in addresses]
        return addresses

    def _replicas(self) -> list[Address]:
        """Only those that follow a primary: a replaced one is listed as a replica some seconds before it is one."""
        for sentinel in self._manager.sentinels:
            with suppress(RedisError):
                listed = sentinel.sentinel_slaves(self._service)
                return list(self._manager.filter_slaves([one for one in listed if one["master-link-status"] == "ok"]))
        return []

    def _route(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        yield from self._ready(mode)
        primary, *replicas = self._members
        arguments = [args for _, args in commands]
        if mode.replica and replicas:
            return (yield from self._replica_reads.send(primary, replicas, arguments, mode, choose=reader))
        return (yield from primary.send(arguments, mode))

    def primaries(self, mode: Mode) -> Steps[Sequence[Server]]:
        yield from self._ready(mode)
        return self._members[:1]

    def primary_of(self, key: bytes) -> Server | None:
        return self._members[0] if self._members else None

    def close(self) -> None:
        super().close()
        for sentinel in self._manager.sentinels:
            sentinel.close()
