"""Invalidations that could not be delivered. They are replayed before this process reads their keys again."""

import math
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from redis.exceptions import ReadOnlyError, RedisError, TimeoutError

from django_resicache._core.events import Events
from django_resicache._core.steps import Steps
from django_resicache._core.worker import Worker
from django_resicache._redis import globs
from django_resicache._redis.companions import owner_of
from django_resicache._redis.errors import is_forbidden_key, is_misconfiguration, unsent
from django_resicache._redis.executor import (
    EXACT_WRITE,
    LAST_WRITE,
    PROTECTED_WRITE,
    Command,
    ExecutorWrapper,
    Mode,
    Node,
    batches,
    checked,
)
from django_resicache._redis.scripts import Script
from django_resicache._redis.topologies.topology import Topology
from django_resicache._store import entries
from django_resicache._store.names import TAG, Names
from django_resicache._store.scanning import Selection, visit

from .drivers import run

REPLAY = Script("django_resicache._store", "replay")
RETRY_INTERVAL = 0.2
SHARP_READING = 0.0005
KEYS_PER_SECOND_STUCK = 10_000
MOST_PATTERNS = 100
MOST_SWEPT_EARLY = 50_000


class Failed(str, Enum):
    """The kind of call that failed. lua/replay.lua has each one's rule."""

    SET = "set"
    DELETE = "delete"
    PATTERN = "pattern"
    TAG = "tag"


@dataclass(frozen=True, slots=True, eq=False)
class PendingInvalidation:
    failed: Failed
    began: float
    done: set[str] = field(default_factory=set)  # For a sweep: the servers that it has finished with.

    def on(self, key: bytes, clock: Any, asked: float, answered: float) -> Command:
        """`clock` is the reply to a TIME that was sent and answered at those moments."""
        failed = Failed.TAG if TAG in key else self.failed
        now = int(clock[0]) * 1000 + int(clock[1]) / 1000
        earliest, latest = (now - (moment - self.began) * 1000 for moment in (answered, asked))
        # Redis counts whole milliseconds, and a script reads the TTL and the time one after the other.
        return (key,), (failed.value, int(earliest) - 1, int(latest) + 2)


class Journal(ExecutorWrapper):
    """An Executor that pays what this process owes on a key before it lets any other command on that key through."""

    def __init__(self, executor: Topology, events: Events, size: int, names: Names) -> None:
        super().__init__(executor)
        self._topology = executor
        self._events, self._size, self._names = events, size, names
        self._lock = threading.Lock()  # Guards everything below. Never held during I/O.
        self._keys: dict[bytes, PendingInvalidation] = {}
        self._sweeps: dict[Selection, PendingInvalidation] = {}
        self._overflow: tuple[bytes, Selection] | None = None  # What the forgotten keys start with, and their sweep.
        # Keys that a call has swept for itself, oldest first. What they hold since is newer than the failure, so
        # that sweep leaves them alone. One that is dropped from here is swept again, which costs only a miss.
        self._swept_early: OrderedDict[tuple[bytes, PendingInvalidation], None] = OrderedDict()
        self.has_pending = False
        self._worker = Worker("journal", self._retry)
        self._stuck: tuple[set[str], float] = set(), 0.0  # The servers that were away at the last try, and its time.

    def __len__(self) -> int:
        return len(self._keys) + len(self._sweeps)

    def record(self, failed: Failed, what: Iterable[bytes] | Selection, began: float) -> None:
        if not self._size:
            return
        with self._lock:
            overflowed = self._overflow
            if isinstance(what, Selection):
                self._record_sweep(what, began)
            else:
                for key in what:
                    self._record_key(key, PendingInvalidation(failed, began))
            self.has_pending = bool(len(self))
            overflowed = self._overflow if overflowed is None else None
        self._events.emit("journalled")
        if overflowed:
            self._events.emit("journal_overflow")
        self._worker.request()

    def _record_key(self, key: bytes, debt: PendingInvalidation) -> None:
        if earlier := self._keys.get(key):
            # Always a new object, so that a replay that is under way doesn't count as paying this one.
            latest = max(earlier, debt, key=lambda one: (one.failed is not Failed.SET, one.began))
            self._keys[key] = PendingInvalidation(latest.failed, latest.began)
        elif len(self._keys) < (self._size // 2 if debt.failed is Failed.SET else self._size):
            self._keys[key] = debt  # The sweep does all that a failed set asks for, so deletes keep half the room.
        else:
            self._forget(key, self._topology.primary_of(key))

    def _record_sweep(self, selection: Selection, began: float) -> None:
        if earlier := self._sweeps.get(selection):
            self._sweeps[selection] = PendingInvalidation(Failed.PATTERN, max(began, earlier.began))
        elif len(self._sweeps) < MOST_PATTERNS:
            self._sweeps[selection] = PendingInvalidation(Failed.PATTERN, began)
        else:
            self._forget(globs.literal_start(selection.glob), None)

    def _forget(self, key: bytes, server: Node | None) -> None:
        """Leave it to a sweep of its server, or of all."""
        before, selection = self._overflow or (None, None)
        spared = self._sweeps[selection].done if selection else {known.name for known in self._topology.servers()}
        pair = [key, self._names.shared() if before is None else before]
        start = os.path.commonprefix(pair) or b""  # noqa: RUF071 - these are keys, not paths
        if selection is None or start != before:
            if selection:
                del self._sweeps[selection]
            # Two stars, so that it is never taken for a `clear()`, whose rule is stronger.
            selection = Selection(globs.escape(start.decode(errors="ignore")).encode() + b"**", with_tags=True)
            self._overflow = start, selection
        self._sweeps[selection] = PendingInvalidation(Failed.SET, 0, spared - {server.name} if server else set())

    def send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        return self._settle_and_send(commands, mode) if self.has_pending else self._executor.send(commands, mode)

    def _settle_and_send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        keys = {key for keys, _ in commands for key in keys}
        debts = [(key, debt) for key in keys if (debt := self._keys.get(key))]
        unswept = self._unswept(keys)
        debts += unswept
        if debts:
            # A failed `set` promised nothing. Refusing the read as well would log a user out of a read-only server.
            lenient = mode.replica and all(debt.failed is Failed.SET for _, debt in debts)
            try:
                checked((yield from self._pay(debts, PROTECTED_WRITE if mode.protected else EXACT_WRITE)))
            except RedisError as error:
                if not (lenient and (isinstance(error, ReadOnlyError) or self._executor.has_replicas)):
                    unsent(error)  # Whatever became of the replay, the caller's own commands have not left.
                    raise
            else:
                self._note_swept(unswept)
        return (yield from self._executor.send(commands, mode))

    def _unswept(self, keys: set[bytes]) -> list[tuple[bytes, PendingInvalidation]]:
        """Each of these keys that an unfinished sweep must still visit, with that sweep's debt."""
        unswept = []
        for sweep, debt in self._sweeps.copy().items():
            for key in keys:
                if (key, debt) not in self._swept_early and sweep.covers(key):
                    server = self._topology.primary_of(key)
                    if not (server and server.name in debt.done):
                        unswept.append((key, debt))
        return unswept

    def _note_swept(self, swept: Sequence[tuple[bytes, PendingInvalidation]]) -> None:
        with self._lock:
            if self._sweeps:
                self._swept_early.update(dict.fromkeys(swept))
            while len(self._swept_early) > MOST_SWEPT_EARLY:
                self._swept_early.popitem(last=False)

    def _pay(self, debts: Sequence[tuple[bytes, PendingInvalidation]], mode: Mode) -> Steps[list[Any]]:
        if not debts:
            return []
        # An age is compared on the server's clock: elapsed time would be out of date when the script ran.
        for _attempt in range(2):  # The first may have had to connect, which blurs the reading.
            asked = time.monotonic()
            replies = yield from self._executor.send([((key,), (b"TIME",)) for key, _ in debts], mode)
            answered = time.monotonic()
            if answered - asked < SHARP_READING:
                break
        timed = [i for i, reply in enumerate(replies) if not isinstance(reply, Exception)]
        calls = [debts[i][1].on(debts[i][0], replies[i], asked, answered) for i in timed]
        for i, reply in zip(timed, (yield from entries.write(self._executor, REPLAY, calls, mode)), strict=True):
            replies[i] = reply
        paid = 0
        with self._lock:
            for (key, debt), reply in zip(debts, replies, strict=True):
                if self._keys.get(key) is debt and not isinstance(reply, Exception):
                    del self._keys[key]
                    paid += 1
            self.has_pending = bool(len(self))
        self._events.emit("journal_replayed", count=paid)
        return replies

    def _sweep(self, selection: Selection, debt: PendingInvalidation, mode: Mode, deadline: float) -> Steps[None]:
        def pay(names: list[bytes]) -> Steps[int]:
            if time.monotonic() > deadline:
                raise TimeoutError("The sweep ran out of time.")
            debts = [(key, debt) for key in map(owner_of, names) if (key, debt) not in self._swept_early]
            replies = yield from self._pay(debts, mode)
            return len(checked([reply for reply in replies if not is_forbidden_key(reply)]))  # It is another user's.

        yield from visit(self._executor, selection, pay, mode, debt.done)
        with self._lock:
            if self._sweeps.get(selection) is debt:
                del self._sweeps[selection]
                if self._overflow and self._overflow[1] == selection:
                    self._overflow = None
            if not self._sweeps:
                self._swept_early.clear()
            self.has_pending = bool(len(self))

    def _retry(self) -> float | None:
        away = {server.name for server in self._topology.servers() if server.breaker.open}
        # Going through a long journal is costly, and pointless while the same servers are away.
        if not away or away != self._stuck[0] or time.monotonic() - self._stuck[1] > len(self) / KEYS_PER_SECOND_STUCK:
            self._replay(PROTECTED_WRITE, math.inf)
            self._stuck = away, time.monotonic()
        return RETRY_INTERVAL if self.has_pending else None

    def _replay(self, mode: Mode, deadline: float) -> bool:
        def pay(debts: Sequence[tuple[bytes, PendingInvalidation]]) -> Steps[None]:
            checked((yield from self._pay(debts, mode)))

        sweeps = [self._sweep(selection, debt, mode, deadline) for selection, debt in self._sweeps.copy().items()]
        for steps in [*map(pay, batches(list(self._keys.copy().items()))), *sweeps]:
            if time.monotonic() > deadline:
                break
            try:
                run(steps)
            except RedisError as error:
                if is_misconfiguration(error):
                    self._events.emit("misconfigured", error=error)
                if self._topology.only:
                    break  # The rest would fail in the same way.
        return not self.has_pending

    def drain(self, timeout: float) -> bool:
        """One more try, even though the breaker is open."""
        return not self.has_pending or self._replay(LAST_WRITE, time.monotonic() + timeout)

    def close(self) -> None:
        self._worker.stop()
