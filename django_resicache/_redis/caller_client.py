"""An Executor through the client that a caller passed as `client=`."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Any

from redis.cluster import RedisCluster
from redis.exceptions import RedisError, ResponseError

from django_resicache._core.steps import Steps

from .executor import Command, Executor, ExecutorWrapper, Mode
from .scripts import Args, spelled_out
from .tracebacks import without_frames


class Queued(Exception):
    """The client is a pipeline, so there is no reply to go on with."""


@dataclass(slots=True)
class _Execute:
    client: Any
    commands: Sequence[Args]

    def run(self) -> list[Any]:
        replies = []
        for args in self.commands:
            name, *rest = spelled_out(args)
            try:
                replies.append(self.client.execute_command(name.decode(), *rest))
            except ResponseError as error:
                replies.append(without_frames(error))
            except RedisError as error:
                raise without_frames(error)  # noqa: B904 - it is the same error
        if replies and replies[0] is self.client:
            raise Queued
        return replies

    def arun(self) -> Awaitable[list[Any]]:
        return asyncio.to_thread(self.run)


@dataclass(slots=True)
class _ClientNode:
    client: Any
    name: str = "client="

    def send(self, commands: Sequence[Args], mode: Mode) -> Steps[list[Any]]:
        replies: list[Any] = yield _Execute(self.client, commands)
        return replies


class CallerClient(ExecutorWrapper):
    def __init__(self, client: Any, own: Executor) -> None:
        super().__init__(own)
        self._node = _ClientNode(client)

    def send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        return self._node.send([args for _, args in commands], mode)

    def primaries(self, mode: Mode) -> Steps[Sequence[_ClientNode]]:
        yield from ()
        client = self._node.client
        if isinstance(client, RedisCluster):  # It would scan every primary at once, with a cursor for each.
            return [_ClientNode(client.get_redis_connection(node), node.name) for node in client.get_primaries()]  # type: ignore[no-untyped-call]
        return [self._node]
