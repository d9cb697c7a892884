"""Sends this process's counters to Redis from a thread, so that no request pays for `resicache stats`."""

import os
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from redis.exceptions import RedisError

from django_resicache._config.options import Options
from django_resicache._core.events import Events
from django_resicache._core.worker import Worker
from django_resicache._redis.errors import certainly_did_not_run
from django_resicache._redis.executor import Executor
from django_resicache._store import stats
from django_resicache._store.names import STATS, Names

from .drivers import run

INTERVAL_S = 5.0
IDLE_INTERVAL_S = 60.0  # A process with nothing new still reports this often, to show that it is alive.


def tracking_of(options: Options) -> str:
    """The settings that all processes must agree on, as `doctor` shows them. Empty without `TRACK`."""
    ignored = f" but not {', '.join(options.track_ignore)}" if options.track and options.track_ignore else ""
    return ", ".join(options.track) + ignored


class Reporter:
    def __init__(
        self, executor: Executor, names: Names, events: Events, state: Callable[[], dict[str, Any]], options: Options
    ) -> None:
        self._tracking = tracking_of(options)
        self._executor, self._names, self._events, self._state = executor, names, events, state
        self._lock = threading.Lock()  # One report at a time, or a count could be sent twice.
        self._counts, self._microseconds = dict.fromkeys(events.counts, 0), dict.fromkeys(events.counts, 0)
        self._reported: tuple[float, dict[str, Any]] | None = None
        self._started_at_s: float | None = None
        self._worker = Worker("stats", self._tick)

    @property
    def key(self) -> bytes:
        return self._names.shared() + STATS + self._events.alias.encode()

    def start(self) -> None:
        self._started_at_s = time.monotonic()
        self._worker.request()

    def _tick(self) -> float:
        if self._started_at_s and time.monotonic() - self._started_at_s >= INTERVAL_S:
            self.report(even_if_idle=True)  # One that only writes counts nothing, but `doctor` must know of it.
        return INTERVAL_S

    def report(self, *, ending: bool = False, even_if_idle: bool = False) -> None:
        """Send what was counted since the last report. `ending` also takes this process off the list."""
        if self._started_at_s is None:
            return
        with self._lock:
            counts = self._events.counts.copy()
            microseconds = {name: int(seconds * 1e6) for name, seconds in self._events.seconds.copy().items()}
            state, last = self._state() | {"tracking": self._tracking}, self._reported
            if last is None:
                due = even_if_idle
            else:
                due = ending or state != last[1] or time.monotonic() - last[0] > IDLE_INTERVAL_S
            if counts == self._counts and not due:
                return
            process = f"{socket.gethostname()}:{os.getpid()}"
            try:
                steps = stats.report(
                    self._executor,
                    self.key,
                    process=process,
                    state=None if ending else state,
                    counts=_growth(counts, self._counts),
                    microseconds=_growth(microseconds, self._microseconds),
                )
                run(steps)
            except Exception as error:  # Also a tenant's key function that works only inside a request.
                if not isinstance(error, RedisError) or certainly_did_not_run(error):
                    return  # They go with the next report. Otherwise they may have arrived, and are not sent twice.
            self._counts, self._microseconds, self._reported = counts, microseconds, (time.monotonic(), state)

    def close(self) -> None:
        self._started_at_s = None
        self._worker.stop()


def _growth(now: dict[str, int], before: dict[str, int]) -> dict[str, int]:
    return {name: total - before[name] for name, total in now.items() if total > before[name]}
