"""Carries invalidations between one runtime's journal and the outbox, on two threads.

The poller stands for election once a second, and the winner looks for rows. An idle process doesn't stand, so it
neither wakes a database nor takes a busy process's turn. The other thread runs only around an outage and when an idle
process wakes: it saves what the journal holds, and reads the outbox for the journal's gate.

With `EXTERNAL_WRITES`, the same two threads and the same gate serve the watch for other programs' writes.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from functools import partial
from typing import Protocol

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from redis.exceptions import RedisError

from django_resicache._core.worker import Worker
from django_resicache._delivery.journal.backlog import Backlog
from django_resicache._delivery.journal.pending import Failed, PendingInvalidation
from django_resicache._redis.errors import is_misconfiguration, is_silence
from django_resicache._redis.executor import PROTECTED_READ, PROTECTED_WRITE, Node, ask, checked
from django_resicache._redis.scripts import Script
from django_resicache._runtime import activity
from django_resicache._runtime.drivers import run
from django_resicache._runtime.process import Runtime
from django_resicache._store.names import MARKER, TAG

from . import databases
from .table import OutboxDepth, OutboxTable, insert_beside_writes

ELECT = Script(__package__, "elect")

POLL_INTERVAL_S = 1.0
TERM_MS = 2000  # Of an elected poller, which looks once. So the fleet connects to a database this often.
SAVE_INTERVAL_S = 1.0  # Each save is a new connection, to a database that is bearing an outage's load.
CHECK_INTERVAL_S = 0.1  # How often a process that is cut off asks its breakers whether that is over.
RETRY_INTERVAL_S = 0.5  # After a database has failed.
MEASURE_INTERVAL_S = 10.0  # For the metrics of a process that has seen rows, and has not been elected since.
MISSING_TABLE_PAUSE_S = 30.0  # The poller leaves a database with no table alone for so long.
DATABASE_PATIENCE_S = 5.0  # How long reads do without the cache because the outbox can't be read.
LOCK_TIMEOUT_S = 10.0


class VisitResult(Enum):
    DONE = "done"
    NO_TABLE = "no table"
    FAILED = "failed"


class ExternalWatch(Protocol):
    """Ends the tags of the tables that other programs write. It needs the models, so the app supplies it."""

    @property
    def is_overdue(self) -> bool:
        """Whether the last look that this process knows of is too old for a read to rely on."""

    def poll(self) -> None:
        """Learn of the latest look, and make the next one if it is this process's turn."""

    def catch_up(self) -> None:
        """If a look is overdue, and no other process has made it, make it now."""


class Courier:
    """The `OutboxCourier` of a runtime. In a site's tests it starts no thread and opens no connection."""

    def __init__(self, runtime: Runtime, external: ExternalWatch | None = None) -> None:
        self._external = external
        self._runtime, self._journal, self._events = runtime, runtime.journal, runtime.events
        self._cache_alias = runtime.events.alias
        self._poller = Worker("outbox-poller", partial(self._on_thread, self._poll))
        self._recovery = Worker("outbox", partial(self._on_thread, self._recover))
        self._lock = threading.Lock()  # One visit to a database at a time.

        self._taken: dict[str, dict[str, list[PendingInvalidation]]] = {}  # Rows in the journal, by database and id.
        self._depths: dict[str, OutboxDepth] = {}  # Of each database that was last seen to have the table.
        self._missing_until_s: dict[str, float] = {}
        self._saved_at_s = self._visited_at_s = -math.inf
        self._expected_rows_at_s = -math.inf  # When this process last inserted a row, or dealt with an outage.
        self._has_waited_to_save = False
        self._unreadable_since_s: float | None = None

    def start(self) -> None:
        if not databases.is_testing() and databases.is_configured():
            self._journal.use_outbox(wake=self._recovery.request)
            self._runtime.activity.start(before_reads=self._await_overdue_look)
            self._poller.request()

    def close(self) -> None:
        self._journal.use_outbox(wake=None)
        self._runtime.activity.stop()
        self._poller.stop()
        self._recovery.stop()

    def state(self) -> dict[str, float]:
        """As this process last saw it."""
        depths = list(self._depths.copy().values())
        return {
            "outbox_depth": sum(depth.invalidations for depth in depths),
            "outbox_age_seconds": max((depth.age_s for depth in depths), default=0),
        }

    def insert(self, connection: BaseDatabaseWrapper, names: Collection[bytes]) -> bool:
        if not databases.may_hold_outbox(connection):
            return False
        now_s = time.monotonic()
        pending = [PendingInvalidation(Failed.INVALIDATE, name, now_s) for name in names]
        outcome = insert_beside_writes(connection, self._cache_alias, pending)
        if isinstance(outcome, Exception):
            self._events.emit("outbox_failed", error=outcome, detail=f'database "{connection.alias}"')
        elif outcome:
            self._expected_rows_at_s = time.monotonic()
            self._events.emit("outbox_saved", count=len(pending))
        return outcome is True

    def settle(self) -> None:
        if not databases.is_testing():
            self._save()
            self._delete_delivered()

    def _on_thread(self, step: Callable[[], float | None]) -> float | None:
        if databases.is_testing():  # The cache was first used before the tests began.
            self.close()
            return None
        try:
            return step()
        finally:
            connections.close_all()  # This thread's. A receiver of `connection_created` may have opened one.

    def _poll(self) -> float:
        if self._external and not self._runtime.activity.is_idle:
            self._external.poll()
        now_s = time.monotonic()
        if self._may_rest():
            self._watch_for_outage()
        elif self._is_elected():
            self._take([alias for alias in databases.aliases() if self._missing_until_s.get(alias, 0) <= now_s])
        elif self.state()["outbox_depth"] and now_s - self._visited_at_s > MEASURE_INTERVAL_S:
            for database in list(self._depths):
                self._visit(database, lambda table: None)
        return POLL_INTERVAL_S

    def _await_overdue_look(self) -> None:
        """Hold protected reads back. The poller may be stuck or frozen, or the elected process may have died."""
        if self._external and self._external.is_overdue:
            if not self._journal.gate.is_shut:  # Shutting it again would make every reading too old.
                self._journal.note_outage()
            if self._runtime.local is not None:
                self._runtime.local.forget(None)  # Its hits don't pass the gate.

    def _may_rest(self) -> bool:
        """Whether the process is idle, and has no reason to think that a row waits. Nobody else may be looking."""
        expects_rows = time.monotonic() - self._expected_rows_at_s < activity.IDLE_AFTER_S
        return self._runtime.activity.is_idle and not (expects_rows or self.state()["outbox_depth"])

    def _watch_for_outage(self) -> None:
        """A failure opens the breaker, which has the outbox read afterwards. Exact reads rely on that."""
        with suppress(RedisError):
            run(ask(self._runtime.topology, self._election_key(), (b"PING",), PROTECTED_READ))

    def _election_key(self) -> bytes:
        return self._runtime.names.data_tag("").replace(TAG, MARKER + b"outbox:") + self._cache_alias.encode()

    def _is_elected(self) -> bool:
        topology, key = self._runtime.topology, self._election_key()
        try:
            has_won = run(ask(topology, key, ELECT([key], TERM_MS), PROTECTED_WRITE))
        except RedisError:  # Perhaps only this key's shard is away, or an ACL forbids the key. Rows must still go.
            return bool(self._answering_primaries())
        return bool(has_won)

    def _recover(self) -> float | None:
        gate, self._expected_rows_at_s = self._journal.gate, time.monotonic()
        if gate.is_watching:
            self._read_for_gate()
        # Not at first sight: after one lost connection, the journal delivers at its next try.
        if self._has_waited_to_save and time.monotonic() - self._saved_at_s >= SAVE_INTERVAL_S:
            self._save()
        self._has_waited_to_save = self._journal.has_unsaved
        self._delete_delivered()
        is_busy = gate.is_watching or self._journal.has_unsaved or any(self._taken.copy().values())
        if not is_busy:
            return None
        return RETRY_INTERVAL_S if self._unreadable_since_s else CHECK_INTERVAL_S

    def _read_for_gate(self) -> None:
        gate = self._journal.gate
        outages = gate.outages
        # Before the outbox is read: until a server answers, writers are still adding rows for it.
        answering = self._answering_primaries()
        if answering is None:
            gate.open(outages, servers=None)
        elif answering and (gate.trusts(answering) or self._take_patiently()):
            if self._external:
                self._external.catch_up()
            gate.open(outages, servers=answering)

    def _answering_primaries(self) -> frozenset[str] | None:
        """Their names. None if Redis refuses our settings, which calls must go on to find out and report."""
        try:
            primaries = run(self._runtime.topology.primaries(PROTECTED_READ))
        except RedisError as error:
            return None if is_misconfiguration(error) else frozenset()
        gate = self._journal.gate
        # One answer doesn't end an outage. If it went on, the breaker would not open again, nor the gate shut.
        primaries = [server for server in primaries if not server.breaker.open]
        return frozenset(
            server.name for server in primaries if (gate.is_watching and gate.trusts([server.name])) or _answers(server)
        )

    def _take_patiently(self) -> bool:
        """Whether reads may go on. A database that stays away must not take the cache down with it."""
        unread = self._take(databases.aliases())
        if any(alias == DEFAULT_DB_ALIAS or alias in self._depths for alias in unread):
            self._unreadable_since_s = self._unreadable_since_s or time.monotonic()
            if time.monotonic() - self._unreadable_since_s < DATABASE_PATIENCE_S:
                return False
        self._unreadable_since_s = None
        return True

    def _take(self, aliases: list[str]) -> list[str]:
        """Put these databases' rows into the journal. Returns the databases that could not be read."""
        return [alias for alias in aliases if self._visit(alias, partial(self._take_rows, alias)) is VisitResult.FAILED]

    def _take_rows(self, database: str, table: OutboxTable) -> None:
        found, known = table.read(), self._taken.get(database, {})
        self._journal.adopt([one for row_id, row in found.items() if row_id not in known for one in row])
        self._taken[database] = found
        if found:
            self._recovery.request()

    def _delete_delivered(self) -> None:
        for database, taken in self._taken.copy().items():
            if delivered := [row_id for row_id, row in taken.items() if not self._journal.holds_any(row)]:
                if self._visit(database, partial(OutboxTable.delete, row_ids=delivered)) is VisitResult.DONE:
                    self._events.emit("outbox_delivered", count=sum(len(taken[row_id]) for row_id in delivered))
                # Also if that failed. The rows are then taken again, at the poller's pace.
                self._forget(database, delivered)

    def _forget(self, database: str, row_ids: list[str]) -> None:
        gone = set(row_ids)
        self._taken[database] = {row_id: row for row_id, row in self._taken[database].items() if row_id not in gone}

    def _save(self) -> None:
        """Copy what is only in the journal to the first database that takes it."""
        if self._journal.has_unsaved:
            self._saved_at_s = time.monotonic()
            for database in databases.aliases():
                if self._visit(database, partial(self._save_rows, database)) is VisitResult.DONE:
                    break
            for database in list(self._depths):
                if self._depths.get(database, OutboxDepth()).invalidations > self._runtime.options.journal_size:
                    self._visit(database, self._collapse)

    def _save_rows(self, database: str, table: OutboxTable) -> None:
        if unsaved := self._journal.unsaved():
            table.insert(unsaved)
            self._journal.note_saved(unsaved)
            self._depths[database] = table.depth()  # Before the event, at which the metrics read it.
            self._events.emit("outbox_saved", count=len(unsaved))

    def _collapse(self, table: OutboxTable) -> None:
        """Replace the rows by what a smaller journal would keep of them: no repeats, and a sweep for the rest."""
        runtime, found = self._runtime, table.read()
        backlog = Backlog(runtime.topology, runtime.names, most_keys=runtime.options.journal_size // 2)
        for row in found.values():
            for pending in row:
                backlog.add(pending)
        table.insert(backlog.unsaved())  # First, so that no reader finds neither.
        table.delete(list(found))
        if backlog.has_overflowed:
            self._events.emit("outbox_overflow")

    def _visit(self, database: str, work: Callable[[OutboxTable], None]) -> VisitResult:
        """Connect, work on the table, note its depth and close."""
        self._visited_at_s = time.monotonic()
        try:
            with self._locked(), databases.open_table(database, self._cache_alias) as table:
                if table is None:
                    self._depths.pop(database, None)
                    self._missing_until_s[database] = time.monotonic() + MISSING_TABLE_PAUSE_S
                    return VisitResult.NO_TABLE
                self._missing_until_s.pop(database, None)
                work(table)
                self._depths[database] = table.depth()
        except Exception as error:  # Connecting runs the site's own code too.
            self._events.emit("outbox_failed", error=error, detail=f'database "{database}"')
            return VisitResult.FAILED
        return VisitResult.DONE

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=LOCK_TIMEOUT_S):
            raise TimeoutError("Another thread's visit to the outbox has not ended.")
        try:
            yield
        finally:
            self._lock.release()


def _answers(server: Node) -> bool:
    try:
        checked(run(server.send([(b"PING",)], PROTECTED_READ)))
    except RedisError as error:
        return not is_silence(error)
    return True
