"""Whether what a load has read is fit to store.

It is not if it may include writes that are never committed, or if it comes from a snapshot older than the load: an
invalidation made between the two would be lost. Either is noted on the load's `Scope`.

A loader can also use an instance that was just saved, which no SQL shows. So what is loaded after a write is stored,
but is invalidated if that write is rolled back.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from redis.exceptions import RedisError

from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.scope import Scope, scopes
from django_resicache._delivery.discarding import discard_loaded
from django_resicache._runtime.drivers import run
from django_resicache._runtime.process import Runtime

from . import questions
from .sql import Access, Statement
from .transactions import Tracker, Transaction, TransactionEnd, TransactionState
from .vendors import vendor_of

MOST_KEYS = 10_000  # That one transaction remembers, to invalidate at a rollback. Further loads are not stored.


class _StoredLoad(NamedTuple):
    write_moment: int  # Of the latest write before the load.
    runtime: Runtime
    key: bytes


class _Loads(TransactionState):
    """The loads that ran in one transaction."""

    def __init__(self) -> None:
        self.has_snapshot: bool | None = None  # None: the database has not been asked.
        # Those that may have seen its writes, each with the moment of the latest such write.
        self.saw_writes: WeakKeyDictionary[Scope, int] = WeakKeyDictionary()
        self.stored: set[_StoredLoad] = set()

    def ended(self, outcome: TransactionEnd) -> None:
        if outcome is not TransactionEnd.COMMITTED:
            self.rolled_back_to(0)

    def rolled_back_to(self, moment: int) -> None:
        for scope, written in self.saw_writes.items():
            if written >= moment:
                scope.refuse(Reason("transaction", "a write was rolled back"))
        undone = {entry for entry in self.stored if entry.write_moment >= moment}
        self.stored -= undone
        for runtime in {entry.runtime for entry in undone}:
            with suppress(RedisError):  # Already logged, and it must not hide what caused the rollback.
                run(discard_loaded(runtime, {entry.key for entry in undone if entry.runtime is runtime}))


class EarlierWrites:
    """The uncommitted writes that came before one load, on one connection."""

    def __init__(self, transaction: Transaction, scope: Scope) -> None:
        self._loads, self._scope = transaction.state(_Loads), scope
        self._moment = self._loads.saw_writes[scope] = transaction.last_write_moment

    def invalidate_at_rollback(self, runtime: Runtime, keys: Collection[bytes]) -> None:
        """The load is about to store these. If they can't be remembered, it is refused."""
        if len(self._loads.stored) + len(keys) > MOST_KEYS:
            self._scope.refuse(Reason("transaction", "one transaction has stored too many results"))
        else:
            self._loads.stored.update(_StoredLoad(self._moment, runtime, key) for key in keys)


class Fitness:
    """Judges the running loads by their statements on one connection."""

    def __init__(self, connection: Any, tracker: Tracker) -> None:
        self._connection, self._tracker = connection, tracker
        self._iterators: WeakKeyDictionary[object, float] = WeakKeyDictionary()  # Open cursors, and since when.

    def note_sqlite_iterator(self, cursor: object) -> None:
        """On SQLite, an `iterator()` pins a snapshot for the whole connection, even outside a transaction."""
        self._iterators[cursor] = time.monotonic()

    @property
    def has_sqlite_iterator(self) -> bool:
        return bool(self._iterators)

    def check_iterators(self) -> None:
        for scope in scopes.get() if self._iterators else ():
            if any(opened_s < scope.began for opened_s in self._iterators.values()) and self._uses_snapshots():
                scope.refuse(Reason("transaction", "an older iterator() holds a snapshot"))

    def note_own_query(self) -> None:
        """We are about to ask the database something past the execute wrappers. That too can begin a snapshot."""
        transaction = self._tracker.current()
        if transaction and transaction.first_read_s is None:
            transaction.first_read_s = time.monotonic()

    def snapshot_moment(self) -> float | None:
        """The earlier moment that the next statement may see, by the monotonic clock. None if it sees the present."""
        transaction = self._tracker.current()
        if transaction is None and not self._iterators:
            return None
        moments = list(self._iterators.values()) if self._iterators and self._uses_snapshots() else []
        if transaction and transaction.first_read_s is not None and self.has_snapshot(transaction):
            moments.append(transaction.first_read_s)
        return min(moments, default=None)

    def check_writes(self, transaction: Transaction, statement: Statement) -> None:
        """Before a statement runs, since the catalogue can't be asked while its rows are being fetched."""
        running = scopes.get()
        if running and (statement.access is Access.WRITE or transaction.writes.visible_to(statement)):
            for scope in running:
                scope.database.uncommitted.add(transaction)
                transaction.state(_Loads).saw_writes[scope] = transaction.moment

    def check_snapshot(self, transaction: Transaction, statement: Statement) -> None:
        """After a statement has run, since it may have set the isolation level."""
        if _Loads in transaction.states and statement.sets_isolation:
            transaction.state(_Loads).has_snapshot = None
        first_read_s = transaction.first_read_s
        for scope in scopes.get():
            if first_read_s is not None and first_read_s < scope.began and self.has_snapshot(transaction):
                scope.refuse(Reason("transaction", "its transaction has an older snapshot"))

    def has_snapshot(self, transaction: Transaction) -> bool:
        """Whether it goes on seeing the database as it was at its first read."""
        loads = transaction.state(_Loads)
        if loads.has_snapshot is None:
            loads.has_snapshot = not self._tracker.in_test_case and self._uses_snapshots()
        return loads.has_snapshot

    def _uses_snapshots(self) -> bool:
        """True if the database can't tell."""
        vendor = vendor_of(self._connection)
        rows = questions.ask(self._connection, vendor.snapshot_sql) if vendor.snapshot_sql else None
        return vendor.keeps_snapshot(self._connection, str(rows[0][0]) if rows else None)
