"""The one place that wraps Django's connections, and the way to a connection's `Watcher`.

Django says neither when a transaction has written nor, ahead of the site's own `on_commit` hooks, when it ends.
So each connection gets an execute wrapper, and its `set_autocommit`, `commit`, `rollback`, `close` and cursors
are wrapped.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from inspect import currentframe
from traceback import walk_stack
from types import MappingProxyType
from typing import Any, TypeVar

from django.db import connections
from django.db.backends.signals import connection_created

from django_resicache._core import patches
from django_resicache._core.envelope import Tokens
from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.scope import Scope, scopes
from django_resicache._core.patches import Feature
from django_resicache._core.steps import Steps
from django_resicache._delivery.invalidation import Invalidation, deliver, deliver_later, has_waited_in_vain
from django_resicache._runtime.process import Runtime

from . import cursors, greenlets, raw_writes, sessions
from .commits import Commits, after_transaction, holding_marks, is_pipelined, renew_pipeline_marks
from .fitness import EarlierWrites, Fitness
from .sql import UNSEEN, Access, Statement, TransactionCommand, classify_sent
from .transactions import Tracker, Transaction, TransactionEnd
from .vendors import vendor_of

T = TypeVar("T")


# Each is called before a statement that a load sends, with its parameters.
read_listeners: list[Callable[["Watcher", Statement, Any], None]] = []
# Each is called after those, before any statement that a load executes, with Django's cursor.
cursor_listeners: list[Callable[["Watcher", Statement, Any], None]] = []
# Each is called before a query outside any load.
other_read_listeners: list[Callable[["Watcher", Statement], None]] = []


class Watcher:
    """Wraps one connection, and tells its tracker, commits, fitness and session what happens on it."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.tracker = Tracker(connection, on_end=after_transaction)
        self.commits = Commits(connection, self.tracker)
        self.fitness = Fitness(connection, self.tracker)
        self.raw_writes = raw_writes.RawWrites(connection, self.tracker, self.commits)
        self.turn = greenlets.Turn(connection, self._holds_locks)
        self._has_sessions = vendor_of(connection).has_sessions
        self._misses_iterators = vendor_of(connection).runs_while_fetching
        # First, because `connection.execute_wrapper()` removes the last one when its block ends.
        connection.execute_wrappers.insert(0, self._execute)
        connection.set_autocommit = partial(self._set_autocommit, connection.set_autocommit)
        connection.commit = partial(self._commit, connection.commit)
        connection.rollback = partial(self._rollback, connection.rollback)
        connection.close = partial(self._close, connection.close)
        connection.make_cursor = partial(self._make_cursor, connection.make_cursor)
        connection.make_debug_cursor = partial(self._make_cursor, connection.make_debug_cursor)
        self._watch_pipelines()

    def connected(self) -> None:
        connection = self.connection
        if self._has_sessions:
            sessions.connected(connection)
        self.tracker.end(TransactionEnd.ROLLED_BACK)
        self._watch_pipelines()

    def _watch_pipelines(self) -> None:
        driver = self.connection.connection
        if hasattr(type(driver), "pipeline"):  # Only psycopg 3 has it.
            driver.pipeline = partial(_pipeline, self.connection, driver)

    def join_context(self) -> None:
        known, alias = _in_context.get(), self.connection.alias
        if known.get(alias) is not self:
            _in_context.set({**known, alias: self})

    @contextmanager
    def unwrapped_statement(self, statement: Statement) -> Iterator[None]:
        """The block runs a statement that no execute wrapper sees."""
        self._tell_readers(statement, None)
        self._run(UNSEEN, lambda: None)
        with self.raw_writes.running(statement) if raw_writes.listeners and statement.change else nullcontext():
            self.turn.wait(statement)
            yield

    def _execute(self, execute: Callable[..., T], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> T:
        """Our execute wrapper. It classifies the statement, and everything else is told from that record."""
        statement = classify_sent(sql, self.connection)
        send: Callable[[], T] = partial(execute, sql, params, many, context)
        if self._has_sessions and (statement.session_change or statement.may_undo_settings):
            send = partial(sessions.follow, self.connection, statement, params, many, send)
        self._tell_readers(statement, params)
        for listener in cursor_listeners if scopes.get() else ():
            listener(self, statement, context["cursor"])

        if (
            statement.command in (TransactionCommand.COMMIT, TransactionCommand.ROLLBACK)
            and self.tracker.is_begun_by_sql
        ):
            return self._end_by_sql(statement, send)
        if self._is_raw_write(statement, context):
            with self.raw_writes.running(statement):
                return self._run(statement, send)
        result = self._run(statement, send)
        if statement.command is TransactionCommand.BEGIN:
            self.tracker.sent_begin = True
        return result

    def _tell_readers(self, statement: Statement, params: Any) -> None:
        if scopes.get() and statement.may_read:
            for listener in read_listeners:
                listener(self, statement, params)
        elif other_read_listeners and statement.has_query:
            for other_listener in other_read_listeners:
                other_listener(self, statement)

    def _end_by_sql(self, statement: Statement, send: Callable[[], T]) -> T:
        """The site's own COMMIT or ROLLBACK is treated as a call of the connection's method would be."""
        results: list[T] = []
        end = self._commit if statement.command is TransactionCommand.COMMIT else self._rollback
        end(lambda: results.append(send()))
        return results[0]

    def _is_raw_write(self, statement: Statement, context: dict[str, Any]) -> bool:
        if not raw_writes.listeners or (statement.is_row_write and self.raw_writes.claim_compiled(statement, context)):
            return False
        return bool(statement.change)

    def _run(self, statement: Statement, send: Callable[[], T]) -> T:
        """Send a statement, and note what it means for its transaction and for the running loads."""
        # Before `current`: inside a `TestCase`, that takes the end of an `atomic` block for a commit.
        if statement.savepoint and self.tracker.last_seen:
            self.tracker.last_seen.follow_savepoint(statement)
        transaction, loads = self.tracker.current(), scopes.get()
        if transaction is None and statement.command in (TransactionCommand.ROLLBACK, TransactionCommand.ROLLBACK_TO):
            self.commits.test_rolled_back(wholly=False)
        self.turn.wait(statement)
        if loads:
            self._check_connection(loads, transaction)
        if transaction is None or statement.access is Access.NONE:
            return send()

        self.join_context()
        transaction.note_statement(statement)
        if loads:
            self.fitness.check_writes(transaction, statement)
        result = send()
        if loads or statement.sets_isolation:
            self.fitness.check_snapshot(transaction, statement)
        return result

    def _check_connection(self, loads: Sequence[Scope], transaction: Transaction | None) -> None:
        self.fitness.check_iterators()
        if transaction is None and is_pipelined(self.connection):  # A later error undoes all since its last sync.
            for scope in loads:
                scope.refuse(Reason("transaction", "it ran in a pipeline"))

    def _holds_locks(self) -> bool:
        return self.tracker.may_hold_locks or self.fitness.has_sqlite_iterator

    def _set_autocommit(self, set_autocommit: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """`atomic` begins with this. Async code inside it must find the connection, even before its first query."""
        self.join_context()
        set_autocommit(*args, **kwargs)

    def _commit(self, commit: Callable[[], None]) -> None:
        """Every commit passes through here. `after_transaction` does what follows it."""
        if self.connection.in_atomic_block:
            commit()  # Django refuses, and the transaction goes on.
        self._transaction_ending()
        outcome = TransactionEnd.UNKNOWN
        try:
            renew_pipeline_marks(self.connection)
            self.commits.before_commit()
            self.turn.wait()
            commit()
            outcome = TransactionEnd.COMMITTED
        finally:
            self.tracker.end(outcome)

    def _rollback(self, rollback: Callable[[], None]) -> None:
        if self.connection.in_atomic_block:
            rollback()  # Django refuses this too.
        self._transaction_ending()
        renew_pipeline_marks(self.connection)
        rollback()
        self.tracker.end(TransactionEnd.ROLLED_BACK)
        self.commits.test_rolled_back(wholly=True)

    def _close(self, close: Callable[[], None]) -> None:
        connection = self.connection
        self._transaction_ending()  # A pool keeps the driver's connection, and rolls it back.
        self.tracker.current()  # Notices a transaction that has already ended in some other way.
        try:
            close()
        finally:
            if connection.connection is None or connection.closed_in_transaction:  # SQLite in memory stays open.
                self.tracker.end(TransactionEnd.UNKNOWN)

    def _transaction_ending(self) -> None:
        if self._has_sessions:
            sessions.transaction_ending(self.connection)

    def _make_cursor(self, make_cursor: Callable[[object], Any], driver_cursor: object) -> Any:
        cursor = make_cursor(driver_cursor)
        cursors.watch_unwrapped_calls(cursor, _unwrapped_statement)
        if self._misses_iterators:
            self._watch_iterators(cursor)
        return cursor

    def _watch_iterators(self, cursor: object) -> None:
        """Not sooner: `TestCase` replaces the method on the connections that it forbids, and puts it back later."""
        if any(frame.f_code.co_name == "chunked_cursor" for frame, _ in walk_stack(currentframe())):
            self.fitness.note_sqlite_iterator(cursor)  # It is too late to wrap this call, which has connected.
        else:
            self._misses_iterators = False
            self.connection.chunked_cursor = partial(self._chunked_cursor, self.connection.chunked_cursor)

    def _chunked_cursor(self, chunked_cursor: Callable[[], T]) -> T:
        cursor = chunked_cursor()
        self.fitness.note_sqlite_iterator(cursor)
        return cursor


@contextmanager
def _pipeline(connection: Any, driver: Any) -> Iterator[Any]:
    """psycopg syncs, and so commits, as a block begins or ends, and at `sync`, `commit` and `rollback`."""

    def sync() -> None:
        renew_pipeline_marks(connection)
        type(pipeline).sync(pipeline)

    renew_pipeline_marks(connection)
    with holding_marks(connection, driver), type(driver).pipeline(driver) as pipeline:
        pipeline.sync = sync
        try:
            yield pipeline
        finally:
            renew_pipeline_marks(connection)


def _unwrapped_statement(connection: Any, statement: Statement) -> AbstractContextManager[None]:
    return watcher_of(connection).unwrapped_statement(statement)


# By alias. Connections belong to a thread, but this also reaches async code that the thread runs with `async_to_sync`.
_in_context: ContextVar[Mapping[str, Watcher]] = ContextVar("resicache_watchers", default=MappingProxyType({}))
CONTEXT_VARIABLES = (_in_context,)  # Background work must not inherit these from its caller.


def watcher_of(connection: Any) -> Watcher:
    """It wraps the connection, if that has not been done."""
    if "resicache_watcher" not in vars(connection):
        connection.resicache_watcher = Watcher(connection)
    watcher: Watcher = connection.resicache_watcher
    watcher.join_context()
    return watcher


def watchers() -> list[Watcher]:
    """Of the connections that the calling code's queries would use."""
    for connection in connections.all(initialized_only=True):
        watcher_of(connection)
    return list(_in_context.get().values())


def open_transaction(database: str) -> Transaction | None:
    """The caller's transaction on this database alias, if it is one that can commit."""
    watcher = _in_context.get().get(database)
    return watcher.tracker.current() if watcher and not watcher.tracker.in_test_case else None


def has_written(database: str) -> bool:
    """Whether the caller has uncommitted writes on this database alias."""
    watcher = _in_context.get().get(database)
    return watcher is not None and watcher.tracker.has_written()


def will_end(runtime: Runtime, tokens: Tokens) -> bool:
    """Whether the caller has uncommitted writes that an entry with these tokens doesn't show."""
    return any(watcher.commits.will_end(runtime, tokens) for watcher in _in_context.get().values())


def load_begins(scope: Scope) -> list[EarlierWrites]:
    """Call it where the loader will run. It also picks up a connection that was opened before we were imported."""
    written = [watcher.tracker.last_seen for watcher in watchers() if watcher.tracker.has_written()]
    return [EarlierWrites(transaction, scope) for transaction in written if transaction]


def note_raw_write(database: str, runtime: Runtime, invalidation: Invalidation) -> None:
    """See `Commits.note_raw_write`."""
    if watcher := _in_context.get().get(database):
        watcher.commits.note_raw_write(runtime, invalidation)


def on_commit(database: str, function: Callable[[], None]) -> bool:
    """See `Commits.on_commit`."""
    watchers()
    watcher = _in_context.get().get(database) or watcher_of(connections[database])
    return watcher.commits.on_commit(function)


def invalidate_now_and_at_commit(runtime: Runtime, invalidation: Invalidation) -> Steps[None]:
    """Twice, because until the commit another connection can still load the old data."""
    waits = [watcher.commits.invalidate_at_commit(runtime, invalidation) for watcher in watchers()]
    if any(waits) and has_waited_in_vain(runtime, invalidation):
        deliver_later(runtime, invalidation)
        invalidation = Invalidation()
    return deliver(runtime, invalidation)


def _connected(connection: Any, **kwargs: Any) -> None:
    watcher_of(connection).connected()


patches.note(Feature.TRANSACTIONS, "each database connection's statements, commits, rollbacks and cursors")
connection_created.connect(_connected)
# Ahead of the site's own receivers, which may set the search path.
connection_created.receivers.insert(0, connection_created.receivers.pop())
