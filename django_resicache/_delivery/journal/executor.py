"""Decides when pending invalidations are replayed: before a command on their key, from a thread, and at exit.

A command waits only for its own keys. If it waited for an empty journal, a long replay or one dead shard would stop
every request.
"""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from redis.exceptions import ReadOnlyError, RedisError, TimeoutError

from django_resicache._core.events import Events
from django_resicache._core.steps import Steps, then
from django_resicache._core.worker import Worker
from django_resicache._redis.companions import owner_of
from django_resicache._redis.errors import is_forbidden_key, is_misconfiguration, unsent
from django_resicache._redis.executor import (
    EXACT_WRITE,
    LAST_WRITE,
    PROTECTED_WRITE,
    Command,
    ExecutorWrapper,
    Mode,
    batches,
    checked,
)
from django_resicache._redis.topologies.topology import Topology
from django_resicache._runtime.activity import Activity
from django_resicache._runtime.drivers import run
from django_resicache._store.names import Names
from django_resicache._store.scanning import Selection, visit

from .backlog import Backlog, Sweep
from .gate import Gate
from .pending import Failed, PendingInvalidation, Replay
from .replay import deliver

RETRY_INTERVAL_S = 0.2
# While the same servers stay away, the thread tries no more keys than this in a second, on average.
KEYS_PER_SECOND_STUCK = 10_000


class Journal(ExecutorWrapper):
    """An Executor that replays a key's pending invalidations before it lets any other command on that key through.

    `size` is the most keys that it remembers one by one. With 0 it records nothing.
    `gate_wait_s` is how long a call may wait for the outbox to be read.
    """

    def __init__(
        self, executor: Topology, events: Events, size: int, names: Names, gate_wait_s: float, activity: Activity
    ) -> None:
        super().__init__(executor)
        self._activity = activity
        self._topology, self._events, self._size = executor, events, size
        self._backlog = Backlog(executor, names, most_keys=size)
        self._lock = threading.Lock()  # Guards changes to the backlog. Never held during I/O.
        self.has_pending = False  # An attribute, since every hit reads it. Also true while the gate watches.
        self.gate = Gate(executor, gate_wait_s, on_change=self._gate_changed)
        self._wake_outbox: Callable[[], None] | None = None
        self._saved_at_outage: int | None = None  # The gate's count when this process last saved to the outbox.
        self._worker = Worker("journal", self._retry)
        self._away_at_last_try: set[str] = set()
        self._last_try_s = 0.0

    def __len__(self) -> int:
        return len(self._backlog)

    def record(self, failed: Failed, what: Iterable[bytes] | Selection, began: float) -> None:
        """Remember that a call on these keys failed. `began` is when it started, by `time.monotonic`."""
        if not self._size:
            return
        targets: Iterable[bytes | Selection] = [what] if isinstance(what, Selection) else what
        self._add([PendingInvalidation(failed, target, began) for target in targets], is_saved=False)
        self._events.emit("journalled")
        if wake := self._wake_outbox:
            wake()

    def adopt(self, invalidations: Sequence[PendingInvalidation]) -> None:
        """Take on invalidations from the outbox. Each is then delivered before this process uses its keys."""
        if invalidations:
            self._add(invalidations, is_saved=True)

    def _add(self, invalidations: Iterable[PendingInvalidation], *, is_saved: bool) -> None:
        with self._changing() as backlog:
            had_overflowed = backlog.has_overflowed
            for pending in invalidations:
                backlog.add(pending, is_saved=is_saved)
            overflowed_now = backlog.has_overflowed and not had_overflowed
        if overflowed_now:
            self._events.emit("journal_overflow")
        self._worker.request()

    def holds_any(self, invalidations: Iterable[PendingInvalidation]) -> bool:
        """Whether one of these, which were recorded or adopted, may be undelivered."""
        with self._lock:
            return self._backlog.has_overflowed or any(self._backlog.get(one.target) for one in invalidations)

    @property
    def has_unsaved(self) -> bool:
        return self._backlog.has_unsaved

    def unsaved(self) -> list[PendingInvalidation]:
        """What would be lost if the process ended now."""
        with self._lock:
            return self._backlog.unsaved()

    def note_saved(self, saved: Iterable[PendingInvalidation]) -> None:
        """These are in the outbox. They stay here too, for this process's exact calls."""
        with self._changing() as backlog:
            backlog.note_saved(saved)
        self.await_outbox()  # So the copies are delivered before this process writes their keys again.
        self._saved_at_outage = self.gate.outages

    def use_outbox(self, wake: Callable[[], None] | None) -> None:
        """`wake` is called when there is something to save, or the gate has shut. None says that there is no outbox."""
        self._wake_outbox = wake
        if wake:
            self.note_outage()  # A new process can't know whether there has just been one.
        else:
            self.gate.open(self.gate.outages, servers=None)

    def note_outage(self) -> None:
        """Other processes may have been cut off too, and have left invalidations in the outbox."""
        if wake := self._wake_outbox:
            self.gate.shut()
            wake()

    def await_outbox(self) -> None:
        """Hold protected reads back until the outbox has been read. A reading that is already due will do."""
        if not self.gate.is_watching:
            self.note_outage()

    def _gate_changed(self) -> None:
        with self._changing():
            pass

    def send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        if mode.protected and not mode.writes:
            self._activity.note_read()
        return self._replay_and_send(commands, mode) if self.has_pending else self._executor.send(commands, mode)

    def drain(self, timeout: float) -> bool:
        """Try once more, for up to `timeout` seconds, even though the breaker is open. True if nothing is left."""
        return not len(self) or self._replay_all(LAST_WRITE, deadline_s=time.monotonic() + timeout)

    def close(self) -> None:
        self._worker.stop()

    @contextmanager
    def _changing(self) -> Iterator[Backlog]:
        with self._lock:
            try:
                yield self._backlog
            finally:
                self.has_pending = len(self._backlog) > 0 or self.gate.is_watching

    def _replay_and_send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        keys = {key for keys, _ in commands for key in keys}
        if self.gate.is_watching:
            if mode.protected and not mode.writes:
                yield from self.gate.admit(keys)
            elif mode.writes and self._saved_at_outage == self.gate.outages:
                yield from self.gate.wait(keys)  # Or the outbox's copy of our own failed delete could undo this write.
        replays = self._backlog.pending_on(keys)
        unswept = self._backlog.unswept(keys)
        replays += [(key, sweep.pending) for key, sweep in unswept]
        if replays:
            try:
                checked((yield from self._replay(replays, PROTECTED_WRITE if mode.protected else EXACT_WRITE)))
            except RedisError as error:
                if not self._may_read_anyway(replays, mode, error):
                    unsent(error)  # Whatever became of the replay, the caller's own commands have not left.
                    raise
            else:
                with self._changing() as backlog:
                    backlog.note_swept_early(unswept)
        return (yield from self._executor.send(commands, mode))

    def _may_read_anyway(self, replays: Sequence[Replay], mode: Mode, error: RedisError) -> bool:
        """A failed `set` promised nothing. Refusing the read as well would log a user out of a read-only server."""
        only_sets = all(pending.failed is Failed.SET for _, pending in replays)
        return mode.replica and only_sets and (isinstance(error, ReadOnlyError) or self._executor.has_replicas)

    def _replay(self, replays: Sequence[Replay], mode: Mode) -> Steps[list[Any]]:
        """Deliver these, and take those that arrived out of the backlog. Errors stand in the replies."""
        if not replays:
            return []
        replies = yield from deliver(self._executor, replays, mode)
        delivered = [one for one, reply in zip(replays, replies, strict=True) if not isinstance(reply, Exception)]
        with self._changing() as backlog:
            removed = backlog.remove_keys(delivered)
        self._events.emit("journal_replayed", count=removed)
        return replies

    def _run_sweep(self, sweep: Sweep, mode: Mode, deadline_s: float) -> Steps[None]:
        def replay_on(names: list[bytes]) -> Steps[int]:
            if time.monotonic() > deadline_s:
                raise TimeoutError("The sweep ran out of time.")
            keys = [key for key in map(owner_of, names) if not self._backlog.was_swept_early(key, sweep)]
            replies = yield from self._replay([(key, sweep.pending) for key in keys], mode)
            return len(checked([reply for reply in replies if not is_forbidden_key(reply)]))  # It is another user's.

        yield from visit(self._executor, sweep.selection, replay_on, mode=mode, finished_servers=sweep.finished_servers)
        with self._changing() as backlog:
            backlog.remove_sweep(sweep)

    def _replay_all(self, mode: Mode, deadline_s: float) -> bool:
        jobs: list[Steps[object]] = [
            *(then(self._replay(batch, mode), checked) for batch in batches(self._backlog.all_keys())),
            *(self._run_sweep(sweep, mode, deadline_s) for sweep in self._backlog.all_sweeps()),
        ]
        for steps in jobs:
            if time.monotonic() > deadline_s:
                break
            try:
                run(steps)
            except RedisError as error:
                if is_misconfiguration(error):
                    self._events.emit("misconfigured", error=error)
                if self._topology.only:
                    break  # The rest would fail in the same way.
        return not len(self)

    def _retry(self) -> float | None:
        away = {server.name for server in self._topology.servers() if server.breaker.open}
        # Going through a long journal is costly, and pointless while the same servers are away.
        stuck = away and away == self._away_at_last_try
        if not stuck or time.monotonic() - self._last_try_s > len(self) / KEYS_PER_SECOND_STUCK:
            self._replay_all(PROTECTED_WRITE, deadline_s=math.inf)
            self._away_at_last_try, self._last_try_s = away, time.monotonic()
        return RETRY_INTERVAL_S if len(self) else None
