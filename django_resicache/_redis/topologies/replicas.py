"""Reads that prefer a replica, and go elsewhere when it can't answer."""

import time
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from redis.exceptions import BusyLoadingError, MasterDownError, RedisError, ResponseError

from django_resicache._core.events import Events
from django_resicache._core.steps import Steps
from django_resicache._redis.errors import is_misconfiguration
from django_resicache._redis.executor import Mode
from django_resicache._redis.scripts import Args
from django_resicache._redis.server import Server

REST_SECONDS = 1.0


def is_unready(reply: object) -> bool:
    """The server is there but serves nothing for now: it has lost its primary, is loading, or is held by a script."""
    if isinstance(reply, MasterDownError | BusyLoadingError):
        return True
    return isinstance(reply, ResponseError) and str(reply).startswith("BUSY ")


class ReplicaReads:
    """A replica that fails a read rests for a moment. The breaker can't do this, since it only notices silence."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._rests_until: WeakKeyDictionary[Server, float] = WeakKeyDictionary()

    def send(
        self,
        primary: Server,
        replicas: Sequence[Server],
        commands: Sequence[Args],
        mode: Mode,
        *,
        choose: Callable[[Server, Sequence[Server]], Server],
    ) -> Steps[list[Any]]:
        """Try the replicas in the order that `choose` picks them, and the primary last. A read is safe to repeat."""
        now = time.monotonic()
        untried = [replica for replica in replicas if self._rests_until.get(replica, 0) <= now]
        while (server := choose(primary, untried)) is not primary:
            try:
                replies = yield from server.send(commands, mode)
            except RedisError as error:
                if is_misconfiguration(error):
                    raise
                self._events.emit("redis_error", error=error, detail=server.name)
            else:
                if (refusal := next(filter(is_unready, replies), None)) is None:
                    return replies
                self._events.emit("redis_error", error=refusal, detail=server.name)
            self._rests_until[server] = time.monotonic() + REST_SECONDS
            untried.remove(server)
        return (yield from primary.send(commands, mode))
