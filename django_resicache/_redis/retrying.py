"""Lets exact calls wait for a server that is restarting, as they would for one that has paused."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from redis.exceptions import RedisError

from django_resicache._core.steps import Sleep, Steps

from .errors import away_since
from .executor import Command, Executor, ExecutorWrapper, Mode, Node
from .resending import may_resend
from .scripts import Args
from .tracebacks import without_frames

T = TypeVar("T")
_Send = Callable[[Sequence[T], Mode], Steps[list[Any]]]

RETRY_INTERVAL_SECONDS = 0.05


class Retrying(ExecutorWrapper):
    """Sends a command again while its server has been away for less than `seconds`, if that can't run a write twice.

    It is above the topology, so each attempt is routed anew: past a dead replica, or to a new primary.
    """

    def __init__(self, executor: Executor, seconds: float) -> None:
        super().__init__(executor)
        self.seconds = seconds

    def send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        if mode.protected:
            return self._executor.send(commands, mode)
        return self.keep_trying(self._executor.send, commands, mode)

    def primaries(self, mode: Mode) -> Steps[Sequence[Node]]:
        nodes = yield from self._executor.primaries(mode)
        return [_RetryingNode(node.name, node, self) for node in nodes]

    def keep_trying(self, send: _Send[T], commands: Sequence[T], mode: Mode) -> Steps[list[Any]]:
        began = time.monotonic()
        while True:
            try:
                replies = yield from send(commands, mode)
                break
            except RedisError as error:
                if not self._may_repeat(error, mode, began):
                    raise
            yield Sleep(RETRY_INTERVAL_SECONDS)
        for reply in replies:
            if isinstance(reply, RedisError):
                return (yield from self._repeat_failed(send, commands, replies, mode=mode, began=began))
        return replies

    def _repeat_failed(
        self, send: _Send[T], commands: Sequence[T], replies: list[Any], *, mode: Mode, began: float
    ) -> Steps[list[Any]]:
        """With several servers, a failure is not raised: it stands in the place of the replies that it cost."""
        while failed := [
            i
            for i, reply in enumerate(replies)
            if isinstance(reply, RedisError) and self._may_repeat(reply, mode, began)
        ]:
            yield Sleep(RETRY_INTERVAL_SECONDS)
            try:
                again = yield from send([commands[i] for i in failed], mode)
            except RedisError as error:
                again = [without_frames(error)] * len(failed)
            for i, reply in zip(failed, again, strict=True):
                without_frames(replies[i])
                replies[i] = reply
        return replies

    def _may_repeat(self, error: RedisError, mode: Mode, began: float) -> bool:
        since = away_since(error)
        if since is None or mode.protected or not may_resend(error, writes=mode.writes):
            return False
        return time.monotonic() < min(since, began) + self.seconds


@dataclass(slots=True)
class _RetryingNode:
    name: str
    node: Node
    retrying: Retrying

    def send(self, commands: Sequence[Args], mode: Mode) -> Steps[list[Any]]:
        return self.retrying.keep_trying(self.node.send, commands, mode)
