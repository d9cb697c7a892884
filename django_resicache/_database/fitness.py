"""Whether what a load has read is fit to store.

It is not if it may include writes that are never committed, or if it comes from a snapshot older than the load: an
invalidation made between the two would be lost. Either is noted on the load's `Scope`.
"""

import time
from contextlib import closing
from typing import Any
from weakref import WeakKeyDictionary

from django_resicache._core.load.scope import Scope, scopes

from .statements import Access
from .transactions import Tracker, Transaction, TransactionState


class _Loads(TransactionState):
    """The loads that ran in one transaction."""

    def __init__(self) -> None:
        self.has_snapshot: bool | None = None  # None: the database has not been asked.
        # Those that may have seen its writes, each with the moment of the latest such write.
        self.saw_writes: WeakKeyDictionary[Scope, int] = WeakKeyDictionary()

    def rolled_back_to(self, moment: int) -> None:
        for scope, written in self.saw_writes.items():
            scope.unfit |= written >= moment


class Fitness:
    """Judges the running loads by their statements on one connection."""

    def __init__(self, connection: Any, tracker: Tracker) -> None:
        self._connection, self._tracker = connection, tracker
        self._iterators: WeakKeyDictionary[object, float] = WeakKeyDictionary()  # Open cursors, and since when.

    def note_sqlite_iterator(self, cursor: object) -> None:
        """On SQLite, an `iterator()` pins a snapshot for the whole connection, even outside a transaction."""
        self._iterators[cursor] = time.monotonic()

    def check_iterators(self) -> None:
        for scope in scopes.get() if self._iterators else ():
            if any(opened_s < scope.began for opened_s in self._iterators.values()) and self._uses_snapshots():
                scope.unfit = True

    def check_writes(self, transaction: Transaction, sql: str, access: Access) -> None:
        """Before a statement runs, since the catalogue can't be asked while its rows are being fetched."""
        running = scopes.get()
        if running and (access is Access.WRITE or transaction.writes.visible_to(sql)):
            for scope in running:
                scope.uncommitted.add(transaction)
                transaction.state(_Loads).saw_writes[scope] = transaction.moment

    def check_snapshot(self, transaction: Transaction) -> None:
        """After a statement has run, since it may have set the isolation level."""
        first_read_s = transaction.first_read_s
        for scope in scopes.get():
            if first_read_s is not None and first_read_s < scope.began and self._has_snapshot(transaction):
                scope.unfit = True

    def _has_snapshot(self, transaction: Transaction) -> bool:
        """Whether it goes on seeing the database as it was at its first read."""
        loads = transaction.state(_Loads)
        if loads.has_snapshot is None:
            loads.has_snapshot = not self._tracker.in_test_case and self._uses_snapshots()
        return loads.has_snapshot

    def _uses_snapshots(self) -> bool:
        connection = self._connection
        if connection.vendor == "sqlite":  # With any other journal, a reader keeps writers from committing.
            return self._ask("PRAGMA journal_mode") == "wal"
        if connection.vendor == "postgresql":
            return self._ask("SHOW transaction_isolation") != "read committed"
        return connection.vendor != "oracle" and getattr(connection, "isolation_level", None) != "read committed"

    def _ask(self, sql: str) -> str:
        with closing(self._connection.connection.cursor()) as cursor:
            cursor.execute(sql)
            return str(cursor.fetchone()[0])
