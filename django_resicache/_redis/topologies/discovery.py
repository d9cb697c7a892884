"""Topologies whose servers must be asked for. A thread asks, so that no request outwaits its deadline."""

import math
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence

from redis.exceptions import RedisError, TimeoutError

from django_resicache._core.events import Events
from django_resicache._core.steps import Signal, Steps, Wait, new_signal
from django_resicache._core.worker import Worker
from django_resicache._redis.checking import NO_CHECK, ServerCheck
from django_resicache._redis.endpoint import Endpoint
from django_resicache._redis.errors import unsent
from django_resicache._redis.executor import Mode
from django_resicache._redis.server import Limits, Server
from django_resicache._redis.tracebacks import copy_of, without_frames

from .topology import Topology

Address = tuple[str, int]

_TICK_S = 0.1
_IDLE_AFTER_S = 30  # A process that makes no calls stops asking.


class Discovered(Topology):
    interval_s: float  # Between two refreshes, when nothing is wrong.

    def __init__(self, template: Endpoint, limits: Limits, events: Events) -> None:
        self._template, self._limits, self._events = template, limits, events
        self._lock = threading.Lock()  # Guards `_servers`.
        self._servers: dict[Address, Server] = {}
        self._new_check: Callable[[Server], ServerCheck] = lambda server: NO_CHECK
        self._known = False
        self._error: RedisError | None = None
        self._used_at_s = self._due_at_s = -math.inf
        self._news: Signal[None] = new_signal()
        self._worker = Worker("discovery", self._watch)

    @abstractmethod
    def _discover(self) -> Collection[Address]:
        """Ask, take the answer into use, and give the addresses that are still needed."""

    def _ready(self, mode: Mode) -> Steps[None]:
        """Wait for the thread's answer if one is expected. Raise if no server has ever been found."""
        self._used_at_s = time.monotonic()
        if not self._news.done():
            self._worker.request()
            retrying = not (mode.protected or self._known)
            yield Wait(self._news, self._limits.socket_timeout if retrying else self._limits.fallback_after)
        if not self._known:
            raise unsent(copy_of(self._error or TimeoutError("The servers are not known yet.")))

    def check_servers(self, new_check: Callable[[Server], ServerCheck]) -> None:
        self._new_check = new_check

    def keep_current(self) -> None:
        self._used_at_s = time.monotonic()

    def _server(self, address: Address) -> Server:
        with self._lock:
            if address not in self._servers:
                server = Server(self._template.at(*address), self._limits, self._events, self._refresh_soon)
                server.use(self._new_check(server))
                self._servers[address] = server
            return self._servers[address]

    def _refresh_soon(self) -> None:
        self._due_at_s = -math.inf

    def _expect_news(self) -> None:
        """Make calls wait for the next attempt."""
        if self._news.done():
            self._news = new_signal()

    def _watch(self) -> float | None:
        if time.monotonic() - self._used_at_s > _IDLE_AFTER_S:
            self._expect_news()
            return None
        news = self._news
        if time.monotonic() >= self._due_at_s or not news.done():
            self._due_at_s = time.monotonic() + self.interval_s
            try:
                self._retire_all_but(self._discover())
                self._known = True
            except RedisError as error:  # What was known before stays in use.
                self._error = without_frames(error)
                self._due_at_s = min(self._due_at_s, time.monotonic() + 2 * _TICK_S)
        if not news.done():
            news.set_result(None)
        return _TICK_S

    def _retire_all_but(self, needed: Collection[Address]) -> None:
        with self._lock:
            retired = [self._servers.pop(address) for address in self._servers.keys() - needed]
        for server in retired:
            server.close()

    def servers(self) -> Sequence[Server]:
        return list(self._servers.values())

    def close(self) -> None:
        self._worker.stop()
        super().close()
