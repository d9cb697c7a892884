"""Sends this process's counters to Redis from a thread, so that no request pays for `resicache stats`.

A report that certainly did not run goes with the next one.
One that may have run is not repeated, so counts may be low but are never doubled.
"""

import functools
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from redis.exceptions import RedisError

from django_resicache._core.events import Events
from django_resicache._core.load.endings import Endings
from django_resicache._core.load.tally import Tallies, Tally, Topic
from django_resicache._core.steps import Steps
from django_resicache._core.worker import Worker
from django_resicache._redis.errors import certainly_did_not_run
from django_resicache._redis.executor import Executor
from django_resicache._store import figures, lately, stats
from django_resicache._store.names import STATS, Names

from .blame import Blame
from .drivers import run
from .options import Options

INTERVAL_S = 5.0
IDLE_INTERVAL_S = 60.0  # A process with nothing new still reports this often, to show that it is alive.
NOTES_LAST_S = 3600.0  # Then a process forgets those that it has sent, to make room for what happens now.
MOST_INCREMENTS = 1000  # In one script, during which Redis does nothing else.
_ADVISING = ("hits", "misses", "stores", Topic.NOT_STORED.value, Topic.INVALIDATED.value)


def tracking_of(options: Options) -> str:
    """The settings that all processes must agree on, as `doctor` shows them. Empty without `TRACK`."""
    ignored = f" but not {', '.join(options.track_ignore)}" if options.track and options.track_ignore else ""
    return ", ".join(options.track) + ignored


def pid_namespace() -> int:
    """Containers can share a host's name but not its process ids. This tells them apart, and is 0 outside Linux."""
    with suppress(OSError):
        return Path("/proc/self/ns/pid").stat().st_ino
    return 0


class Reporter:
    def __init__(
        self,
        executor: Executor,
        names: Names,
        events: Events,
        tallies: Tallies,
        endings: Endings,
        state: Callable[[], dict[str, Any]],
        options: Options,
    ) -> None:
        self._constants = {"tracking": tracking_of(options), "pid_namespace": pid_namespace()}
        self._executor, self._names, self._events, self._state = executor, names, events, state
        self._lock = threading.Lock()  # One report at a time, or a count could be sent twice.
        self._counts, self._microseconds = dict.fromkeys(events.counts, 0), dict.fromkeys(events.counts, 0)
        self._tallies, self._endings, self._blame = tallies, endings, Blame(executor, endings)
        self._figures: dict[tuple[str, str], int] = {}  # As they were last sent.
        self._notes_began_s = time.monotonic()
        self._shared_outside_requests: bytes | None = None
        self._reported: tuple[float, dict[str, Any]] | None = None
        self._started_at_s: float | None = None
        self._has_ended = False  # Then the thread's next report must not put the process back on the list.
        self._worker = Worker("stats", self._tick)

    @property
    def key(self) -> bytes:
        """The reporting thread's. In a request, a tenant's key function gives another, where no thread reports."""
        return (self._shared_outside_requests or self._names.shared()) + STATS + self._events.alias.encode()

    @property
    def figures_key(self) -> bytes:
        return self.key + b":figures"

    @property
    def lately_key(self) -> bytes:
        return self.key + b":lately"

    def start(self) -> None:
        self._started_at_s = time.monotonic()
        self._worker.request()

    def _tick(self) -> float:
        with suppress(Exception):  # A tenant's key function may work only inside a request.
            self._shared_outside_requests = self._names.shared()
        if self._started_at_s and time.monotonic() - self._started_at_s >= INTERVAL_S:
            self.report(even_if_idle=True)  # One that only writes counts nothing, but `doctor` must know of it.
        return INTERVAL_S

    def report(self, *, ending: bool = False, even_if_idle: bool = False) -> None:
        """Send what was counted since the last report. `ending` also takes this process off the list."""
        if self._started_at_s is None:
            return
        with self._lock:
            ending = self._has_ended = ending or self._has_ended
            counts = self._events.counts.copy()
            microseconds = self._microseconds_now()
            state, last = self._state() | self._constants, self._reported
            if last is None:
                due = even_if_idle
            else:
                due = ending or state != last[1] or time.monotonic() - last[0] > IDLE_INTERVAL_S
            if counts != self._counts or due:
                steps = functools.partial(
                    stats.report,
                    process=f"{socket.gethostname()}:{os.getpid()}",
                    state=None if ending else state,
                    counts=_growth(counts, self._counts),
                    microseconds=_growth(microseconds, self._microseconds),
                )
                if not _may_have_arrived(lambda: steps(self._executor, self.key)):
                    return  # They go with the next report.
                self._counts, self._microseconds, self._reported = counts, microseconds, (time.monotonic(), state)
            _may_have_arrived(lambda: self._blame.report(self.key + b":writes"))
            self._report_figures()

    @contextmanager
    def leaving_out(self) -> Iterator[None]:
        """What the process counts in this block is never reported."""

        def totals() -> tuple[dict[Any, int], ...]:
            return self._events.counts.copy(), self._microseconds_now(), self._figures_now()

        with self._lock:
            before, cases = totals(), self._endings.cases
            self._endings.cases = deque()
            try:
                yield
            finally:
                self._endings.cases = cases
                sent: tuple[dict[Any, int], ...] = self._counts, self._microseconds, self._figures
                for as_sent, earlier, now in zip(sent, before, totals(), strict=True):
                    for name, total in now.items():
                        as_sent[name] = as_sent.get(name, 0) + total - earlier.get(name, 0)

    def _microseconds_now(self) -> dict[str, int]:
        return {name: int(seconds * 1e6) for name, seconds in self._events.seconds.copy().items()}

    def _figures_now(self) -> dict[tuple[str, str], int]:
        now: dict[tuple[str, str], int] = {}
        for tally in self._tallies.by_name.copy().values():
            now.update(_fields_of(tally))
        return now

    def _report_figures(self) -> None:
        now = self._figures_now()
        growth = [(*field, total - self._figures.get(field, 0)) for field, total in now.items()]
        increments = [increment for increment in growth if increment[2]]
        for start in range(0, len(increments), MOST_INCREMENTS):
            batch = increments[start : start + MOST_INCREMENTS]
            if not _may_have_arrived(functools.partial(self._add_figures, batch)):
                return
            self._figures.update({(name, field): now[name, field] for name, field, _ in batch})
        _may_have_arrived(lambda: self._add_lately(increments))
        if time.monotonic() - self._notes_began_s > NOTES_LAST_S:
            self._forget_notes()

    def _add_figures(self, increments: list[figures.Increment]) -> Steps[None]:
        return figures.add(self._executor, self.figures_key, increments)

    def _add_lately(self, increments: list[figures.Increment]) -> Steps[None]:
        advising = [(name, field, by, "") for name, field, by in increments if field.startswith(_ADVISING)]
        return lately.add(self._executor, self.lately_key, advising + self._blame.take_latest())

    def _forget_notes(self) -> None:
        self._notes_began_s = time.monotonic()
        for tally in self._tallies.by_name.copy().values():
            tally.forget_notes()
        self._figures = {(name, field): sent for (name, field), sent in self._figures.items() if "\t" not in field}

    def close(self) -> None:
        self._started_at_s = None
        self._worker.stop()


def _may_have_arrived(send: Callable[[], Steps[None]]) -> bool:
    """Then it is not sent twice."""
    try:
        run(send())
    except Exception as error:  # Also a tenant's key function that works only inside a request.
        return isinstance(error, RedisError) and not certainly_did_not_run(error)
    return True


def _fields_of(tally: Tally) -> Iterator[tuple[tuple[str, str], int]]:
    for (topic, subject, detail), count in tally.notes.copy().items():
        yield (tally.name, f"{topic.value}\t{subject}\t{detail}"), count
    for number in ("misses", "loads", "stores", "size", "verified", "rechecked", "uncached"):
        yield (tally.name, number), getattr(tally, number)
    yield (tally.name, "load_us"), int(tally.load_s * 1e6)
    yield (tally.name, "reloaded"), tally.reloaded
    yield (tally.name, "hits"), tally.calls - tally.misses - tally.uncached


def _growth(now: dict[str, int], before: dict[str, int]) -> dict[str, int]:
    return {name: total - before[name] for name, total in now.items() if total > before[name]}
