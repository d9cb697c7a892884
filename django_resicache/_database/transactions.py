"""What this thread's database transactions have done, and what must happen when they commit.

Django says neither when a transaction has written nor, ahead of the site's own `on_commit` hooks, when it ends.
So each connection gets an execute wrapper, and its `commit` and `rollback` are wrapped.
"""

import bisect
import re
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any
from weakref import WeakKeyDictionary

from django.db import connections
from django.db.backends.signals import connection_created

from django_resicache._core.load.scope import Scope, scopes

from .uncommitted import UncommittedWrites

_COMMENTS = r"(?:\s|\(|/\*(?:[^*]|\*(?!/))*\*/|--[^\n]*\n)*"
_NEUTRAL = re.compile(
    r"\s*(?:SAVEPOINT|RELEASE|ROLLBACK|BEGIN|SHOW|PRAGMA|SET\b(?!.*(?:ISOLATION|SNAPSHOT)))", re.I | re.S
)
_READ = re.compile(_COMMENTS + r"(?:SELECT|WITH\b(?!.*\b(?:INSERT|UPDATE|DELETE|MERGE)\b))", re.I | re.S)
_LOCKING = re.compile(r"\bFOR (?:NO KEY |KEY )?(?:UPDATE|SHARE)\b|\bLOCK IN\b|_LOCK\w*\(", re.I)
_SAVEPOINT = re.compile(r"\s*(SAVEPOINT|RELEASE|ROLLBACK TO)(?: SAVEPOINT)? (\S+)", re.I)

Action = Callable[[list[Any]], None]


@dataclass(eq=False, slots=True)
class Transaction:
    block: Hashable
    session: object  # The driver's connection.
    writes: UncommittedWrites
    first_read: float | None = None
    locked: bool = False  # By a read. Writes lock too.
    committed: bool = False
    sees_snapshot: bool | None = None
    superseded: set[tuple[bytes, str, str]] = field(default_factory=set)  # Write-behind: queue, row and field.
    pending: dict[Action, set[Any]] = field(default_factory=dict)
    # A rollback to a savepoint undoes whatever is stamped with that savepoint's moment, or a later one.
    moment: int = 0
    savepoints: dict[str, int] = field(default_factory=dict)
    hooks: list[tuple[int, Callable[[], None]]] = field(default_factory=list)
    readers: "WeakKeyDictionary[Scope, int]" = field(default_factory=WeakKeyDictionary)  # Loads that saw its writes.

    def follow_savepoint(self, command: str, name: str) -> None:
        if command == "SAVEPOINT":
            self.moment += 1
            self.savepoints[name] = self.moment
        elif command == "RELEASE":
            self.savepoints.pop(name, None)
        else:
            since = self.savepoints.get(name, 0)
            self.hooks = [hook for hook in self.hooks if hook[0] < since]
            for scope, moment in self.readers.items():
                scope.unfit |= moment >= since


class _Hook:
    def __init__(self, function: Callable[[], None]) -> None:
        self._function, self.__qualname__ = function, function.__qualname__  # Django logs a failure by that name.

    def __call__(self) -> None:
        self._function()


class Tracker:
    """Follows one connection."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._transaction: Transaction | None = None
        self._undone_with_test: dict[Action, set[Any]] = {}
        # First, because `connection.execute_wrapper()` removes the last one when its block ends.
        connection.execute_wrappers.insert(0, self._execute)
        self._commit, self._rollback = connection.commit, connection.rollback
        connection.commit, connection.rollback = self.commit, self.rollback
        self._open_cursors: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._chunked_cursor: Any = None
        if transaction := self.current():
            transaction.writes.add_unknown()  # It began unobserved.

    def _noting_cursor(self) -> Any:
        """On SQLite, an `iterator()` pins a snapshot for the whole connection, even outside a transaction."""
        cursor = self._chunked_cursor()
        self._open_cursors[cursor] = time.monotonic()
        return cursor

    @property
    def in_test_case(self) -> bool:
        blocks = self._connection.atomic_blocks
        return bool(blocks and blocks[0]._from_testcase)

    @property
    def is_manual(self) -> bool:
        """Whether the site has turned autocommit off."""
        connection = self._connection
        return not (connection.commit_on_exit if connection.in_atomic_block else connection.autocommit)

    def introduce(self) -> None:
        known, alias = _in_context.get(), self._connection.alias
        if known.get(alias) is not self:
            _in_context.set({**known, alias: self})

    def current(self) -> Transaction | None:
        """The open transaction. `TestCase`'s own doesn't count, but an `atomic` block inside it does."""
        connection = self._connection
        block: Hashable = connection.connection is not None and (
            connection.in_atomic_block or not connection.autocommit
        )
        if block and self.in_test_case:
            depth = sum(atomic._from_testcase for atomic in connection.atomic_blocks)
            blocks = connection.atomic_blocks[depth:]
            block = (blocks and (blocks[0], *connection.savepoint_ids[depth - 1 : depth])) or False
        if self._transaction and self._transaction.block != block:
            # Closing a connection rolls back. Turning autocommit on again commits.
            is_open = connection.connection is self._transaction.session and not connection.closed_in_transaction
            self._end(committed=is_open, may_have_committed=True)
        if block and not self._transaction:
            self._transaction = Transaction(block, connection.connection, UncommittedWrites(connection))
        return self._transaction

    def has_written(self) -> bool:
        transaction = self._transaction
        return bool(transaction and transaction.writes and self.current() is transaction)

    def may_block_others(self) -> bool:
        """Whether another thread or process may be waiting for this connection, or for one of its locks."""
        connection, transaction = self._connection, self._transaction
        if connection.connection is None:
            return False
        if connection.in_atomic_block and connection.vendor == "sqlite":  # Even a reader can keep a writer waiting.
            return not self.in_test_case
        if transaction and (transaction.writes or transaction.locked) and self.current() is transaction:
            return True
        pool = connection.pool if connection.vendor == "postgresql" else None
        return bool(pool and pool.get_stats()["requests_waiting"])

    def at_commit(self, action: Action, items: Iterable[Any]) -> bool:
        """Have the action called once with all such items, before the site's hooks. False if no transaction is open."""
        if (transaction := self.current()) is None:
            return False
        if self.in_test_case:  # It never commits. Django's own way lets a test capture the call.
            listed = list(items)
            self._connection.on_commit(lambda: action(listed))
        else:
            transaction.pending.setdefault(action, set()).update(items)
        return True

    def after_write(self, action: Action, items: list[Any]) -> None:
        """Call the action once the write is committed, which may be now."""
        if self.in_test_case:
            # The test must see its writes, and the next one must not: its rollback changes the rows back.
            self._undone_with_test.setdefault(action, set()).update(items)
            action(items)
        elif not self.at_commit(action, items):
            action(items)

    def note_raw_write(self, action: Action, items: list[Any]) -> None:
        """The site says that it wrote. COPY, or a SELECT of a function that writes, doesn't show as a write."""
        if transaction := self.current():
            transaction.writes.add_unknown()
        if self.in_test_case:
            self._undone_with_test.setdefault(action, set()).update(items)

    def on_commit(self, function: Callable[[], None]) -> bool:
        """Django's hook, which a savepoint's rollback cancels. False if there is no commit to wait for."""
        if not self._connection.settings_dict["AUTOCOMMIT"]:
            self._connection.ensure_connection()  # Its transaction begins with it.
        waits = self.current() is not None and self._connection.in_atomic_block and not self.in_test_case
        if waits and self._connection.commit_on_exit:
            # Ahead of the site's own: one of those that raises cancels the rest, and a slow one delays them.
            hooks = self._connection.run_on_commit
            place = bisect.bisect(hooks, False, key=lambda hook: not isinstance(hook[1], _Hook))
            self._connection.on_commit(_Hook(function), robust=True)
            hooks.insert(place, hooks.pop())
        elif (transaction := self.current()) and not self.in_test_case:  # Autocommit is off: Django runs no hook.
            transaction.hooks.append((transaction.moment, function))
        else:
            return False
        return True

    def commit(self) -> None:
        if self._connection.in_atomic_block:
            self._commit()  # Django refuses, and the transaction goes on.
        committed = False
        try:
            self._commit()
            committed = True
        finally:
            self._end(committed=committed, may_have_committed=True)  # A lost reply looks like a failure.

    def rollback(self) -> None:
        self._rollback()
        self._end(committed=False)
        self._undo_test_writes()
        self._undone_with_test.clear()

    def _undo_test_writes(self) -> None:
        for action, items in self._undone_with_test.items():
            action(list(items))

    def connected(self) -> None:
        self._end(committed=False)
        # Not sooner: `TestCase` replaces this method on the connections that it forbids, and puts it back later.
        connection = self._connection
        if connection.vendor == "sqlite" and self._chunked_cursor is None:
            self._chunked_cursor, connection.chunked_cursor = connection.chunked_cursor, self._noting_cursor

    def _end(self, *, committed: bool, may_have_committed: bool = False) -> None:
        transaction, self._transaction = self._transaction, None
        if transaction:
            transaction.committed = committed
            if committed or may_have_committed:
                for action, items in transaction.pending.items():
                    action(list(items))
            for _, hook in transaction.hooks if committed else ():
                hook()

    def _execute(self, execute: Callable[..., Any], sql: Any, *args: Any) -> Any:
        text = sql if isinstance(sql, str) else ""
        savepoint = _SAVEPOINT.match(text)
        # Before `current`: inside a `TestCase`, that takes the end of an `atomic` block for a commit.
        if savepoint and self._transaction:
            self._transaction.follow_savepoint(savepoint[1].upper(), savepoint[2])
        transaction = self.current()
        if self._undone_with_test and transaction is None and str(sql).startswith("ROLLBACK"):
            self._undo_test_writes()
        for scope in scopes.get() if self._open_cursors else ():
            if any(opened < scope.began for opened in self._open_cursors.values()) and self._ask_isolation():
                scope.unfit = True
        if transaction is None or _NEUTRAL.match(text):
            return execute(sql, *args)
        self.introduce()
        if not _READ.match(text):
            transaction.writes.add(text)
        elif not transaction.locked:
            transaction.locked = bool(_LOCKING.search(text))
        first_read = transaction.first_read = transaction.first_read or time.monotonic()
        loads = scopes.get()
        sees_writes = bool(loads) and (not _READ.match(text) or transaction.writes.visible_to(text))
        result = execute(sql, *args)
        for scope in loads:
            if sees_writes:
                scope.uncommitted.add(transaction)
                transaction.readers[scope] = transaction.moment
            if first_read < scope.began and self.sees_snapshot(transaction):
                scope.unfit = True
        return result

    def sees_snapshot(self, transaction: Transaction) -> bool:
        """Whether it goes on seeing the database as it was at its first read."""
        if transaction.sees_snapshot is None:
            transaction.sees_snapshot = not self.in_test_case and self._ask_isolation()
        return transaction.sees_snapshot

    def _ask_isolation(self) -> bool:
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


# Connections belong to a thread, but this also reaches async code that the thread runs with `async_to_sync`.
_in_context: ContextVar[Mapping[str, Tracker]] = ContextVar("resicache_trackers", default=MappingProxyType({}))
VARIABLES = (_in_context,)


def tracker_of(connection: Any) -> Tracker:
    if "resicache_tracker" not in vars(connection):
        connection.resicache_tracker = Tracker(connection)
    tracker: Tracker = connection.resicache_tracker
    tracker.introduce()
    return tracker


def trackers() -> list[Tracker]:
    """Of the connections that the calling code's queries would use."""
    for connection in connections.all(initialized_only=True):
        tracker_of(connection)
    return list(_in_context.get().values())


def open_on(database: str) -> Transaction | None:
    tracker = _in_context.get().get(database)
    return tracker.current() if tracker and not tracker.in_test_case else None


def has_written(database: str) -> bool:
    tracker = _in_context.get().get(database)
    return tracker is not None and tracker.has_written()


def note_raw_write(database: str, action: Action, items: list[Any]) -> None:
    if tracker := _in_context.get().get(database):
        tracker.note_raw_write(action, items)


def on_commit(database: str, function: Callable[[], None]) -> bool:
    trackers()
    return (_in_context.get().get(database) or tracker_of(connections[database])).on_commit(function)


def _connected(connection: Any, **kwargs: Any) -> None:
    tracker_of(connection).connected()


connection_created.connect(_connected)
