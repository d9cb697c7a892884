"""Tells higher layers of each write that the ORM did not compile, and delivers what they invalidate."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, Protocol

from django.db import connections

from django_resicache._delivery.invalidation import Invalidation, deliver_later
from django_resicache._runtime.process import Runtime

from .autocommit import own_transaction
from .commits import Commits, Invalidations, Marks, is_pipelined
from .sql import UNSEEN, Change, Statement
from .transactions import Tracker, Transaction
from .vendors import vendor_of


class RawWrite(NamedTuple):
    connection: Any
    statement: Statement


class RawWriteListener(Protocol):
    def __call__(self, write: RawWrite, invalidations: Invalidations) -> None:
        """Add what the write must end. It may query the database. `reach` says which tables are concerned."""


listeners: list[RawWriteListener] = []

# Each is called after a change to the schema, with the open transaction and whether links may have changed.
schema_listeners: list[Callable[[Transaction | None, bool], None]] = []


class _Compiled(NamedTuple):
    quoted_table: str
    before: Callable[[dict[str, Any]], object]  # Takes the context of the execute wrappers.


class RawWrites:
    """One connection's."""

    def __init__(self, connection: Any, tracker: Tracker, commits: Commits) -> None:
        self._connection, self._tracker, self._commits = connection, tracker, commits
        self._compiled: _Compiled | None = None

    @contextmanager
    def compiling(self, db_table: str, before: Callable[[dict[str, Any]], object]) -> Iterator[None]:
        """In this block the ORM writes to that table, and the caller sees to it. `before` precedes each statement."""
        outer, self._compiled = self._compiled, _Compiled(self._connection.ops.quote_name(db_table), before)
        try:
            yield
        finally:
            self._compiled = outer

    def claim_compiled(self, statement: Statement, context: dict[str, Any]) -> bool:
        """Whether this row write is the one that `compiling` announced. A field's `pre_save` may send others."""
        compiled = self._compiled
        if compiled is None or not statement.writes_as_orm(compiled.quoted_table):
            return False
        compiled.before(context)
        return True

    @contextmanager
    def running(self, statement: Statement) -> Iterator[None]:
        """The block runs a raw write. Even if that fails, a part of it may stand."""
        write = RawWrite(self._connection, statement)
        in_transaction = bool(self._tracker.current()) or self._tracker.in_test_case
        commits_itself = not in_transaction or self._ends_transaction(write)
        # A SQLite transaction that has read, as a listener may, fails where it would have waited for the write lock.
        asks_after = vendor_of(self._connection).has_one_write_lock and not commits_itself
        ended = {} if asks_after else _ask_listeners(write)
        try:
            with self._marked(write, ended if commits_itself else {}):
                yield
        finally:
            if asks_after:
                ended = _ask_listeners(write)
            self._note_schema_change(write)
            for runtime, invalidation in ended.items() if in_transaction else ():
                self._commits.invalidate_after_write(runtime, invalidation)

    def _ends_transaction(self, write: RawWrite) -> bool:
        if vendor_of(self._connection).is_a_file:
            return write.statement is UNSEEN  # `executescript`.
        is_ddl = bool(write.statement.change & Change.SCHEMA)
        return (is_ddl and not self._connection.features.can_rollback_ddl) or write.statement.commits_midway

    @contextmanager
    def _marked(self, write: RawWrite, ended: dict[Runtime, Invalidation]) -> Iterator[None]:
        marks = Marks(self._connection, ended)
        needs_transaction = not marks.are_delivered and self._may_wrap(write)
        try:
            with own_transaction(self._connection, self._tracker) if needs_transaction else nullcontext():
                yield
                marks.save_undelivered(self._connection)  # Again: the first row may have been delivered by now.
        finally:
            if vendor_of(self._connection).runs_while_fetching and write.statement.has_returning:
                # It commits only when its rows have been fetched, which we don't see. So its marks are left to lapse.
                for runtime, invalidation in ended.items():
                    deliver_later(runtime, invalidation)
            else:
                marks.clear()

    def _may_wrap(self, write: RawWrite) -> bool:
        """Whether it does the same in a transaction, where it would commit together with its row in the outbox."""
        connection = self._connection
        if write.statement.change & (Change.SCHEMA | Change.ANY_TABLE) or not write.statement.is_single:
            return False
        if vendor_of(connection).runs_while_fetching and write.statement.has_returning:
            return False
        return connections[connection.alias] is connection and not (
            connection.in_atomic_block or is_pipelined(connection)
        )

    def _note_schema_change(self, write: RawWrite) -> None:
        may_change_links = write.statement.may_change_links
        if may_change_links or write.statement.change & Change.SCHEMA:
            for listener in schema_listeners:
                listener(self._tracker.current(), may_change_links)


def _ask_listeners(write: RawWrite) -> dict[Runtime, Invalidation]:
    if not vendor_of(write.connection).is_tested:
        return {}
    invalidations = Invalidations()
    for listener in listeners:
        listener(write, invalidations)
    return invalidations.by_runtime()
