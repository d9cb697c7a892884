"""Runs an UPDATE or a DELETE so as to learn what its rows held before it and after it.

A locking read ahead of the write is the obvious way. But with a subquery in the condition it can find other rows than
the write does, and it takes its locks in another order, which adds deadlocks. So each database has a way of its own.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from django.core.exceptions import FullResultSet
from django.db import DatabaseError

from django_resicache._database import questions, schema
from django_resicache._database.commits import is_pipelined
from django_resicache._database.vendors import MySQL, PostgreSQL, SQLite, vendor_of

from . import checking_first
from .named_rows import has_one_condition

MOST_ROWS = 1000  # Of one statement. Beyond that, its rows count as unknown.
MOST_COLUMNS = 50  # A PostgreSQL function takes only so many arguments.

_SAVEPOINT = "resicache_write"

Execute = Callable[[str], object]  # Runs this SQL in the statement's place, with the statement's parameters.
Row = Sequence[Any]
Rows = dict[str, Collection[object]]  # Values, by column.


class WriteStatement(NamedTuple):
    compiler: Any
    sql: str
    execute: Execute
    cursor: Any  # Django's, which it will ask for the count and for any rows.
    assigned: Collection[str] | None  # None for a DELETE.
    pks: list[Any] | None  # It changes no other rows.

    @property
    def has_returning(self) -> bool:
        return bool(getattr(self.compiler, "returning_fields", None))

    @property
    def table(self) -> str:
        return self.quoted([self.compiler.query.get_meta().db_table])

    def quoted(self, names: Iterable[str], prefix: str = "") -> str:
        return ", ".join(prefix + self.compiler.connection.ops.quote_name(name) for name in names)

    def condition(self) -> tuple[str, Sequence[Any]]:
        try:
            sql, params = self.compiler.compile(self.compiler.query.where)
        except FullResultSet:
            return "1 = 1", ()
        return sql, params

    def likeness(self, columns: Iterable[str]) -> str:
        """A statement of the same kind, up to its WHERE. If it is an UPDATE, it sets these columns."""
        if self.assigned is None:
            return f"DELETE FROM {self.table}"
        assignments = ", ".join(f"{self.quoted([column])} = NULL" for column in columns)
        return f"UPDATE {self.table} SET {assignments}"

    def ask(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        """On the driver's own cursor, since it is not one of the site's queries."""
        return list(questions.send(self.compiler.connection, sql, params))


class Wanted(NamedTuple):
    key: tuple[str, ...]  # The table's real primary key.
    columns: list[str]  # The key, and then the other columns to learn.
    assigned: list[str]  # Those of them whose old values may differ from the new.


def run(statement: WriteStatement, columns: Collection[str]) -> Rows:
    """Run it, and give those of the columns whose values could be learned."""
    connection = statement.compiler.connection
    vendor = vendor_of(connection)
    way = None if is_pipelined(connection) else _WAYS.get(type(vendor))  # A pipeline doesn't wait for rows.
    # Nothing can be added after a semicolon or a comment. And Django's own returned rows must all be kept.
    is_fixed = ";" in statement.sql or "--" in statement.sql or (statement.has_returning and statement.pks is None)
    may_ask = way and not is_fixed and (not vendor.has_one_write_lock or _take_write_lock(statement))
    shape = schema.shape_of(connection, statement.compiler.query.get_meta().db_table) if may_ask else None
    if way is None or shape is None or "%" in "".join(shape.key):  # The driver would take that for a placeholder.
        statement.execute(statement.sql)
        return {}
    known = [*shape.key, *sorted(shape.columns.intersection(columns).difference(shape.key))][:MOST_COLUMNS]
    wanted = Wanted(shape.key, known, [c for c in known if c in (statement.assigned or ())])
    return _attempt(way, statement, wanted, shape)


def _attempt(
    way: Callable[[WriteStatement, Wanted], Rows], statement: WriteStatement, wanted: Wanted, shape: schema.Shape
) -> Rows:
    """If the server refuses our SQL, the site's statement runs as it was written."""
    connection = statement.compiler.connection
    form = hash((statement.sql, *wanted.columns))
    was_accepted = shape.accepts.get(form)
    if was_accepted is False:
        statement.execute(statement.sql)
        return {}
    # On PostgreSQL a failed statement takes its transaction along. If it was the first, nothing is lost. Otherwise it
    # needs a savepoint, which costs two round trips, so it gets one only until the server has accepted it. From then
    # on, a check is enough.
    vendor = vendor_of(connection)
    aborts = vendor.failure_spoils_transaction
    is_first = aborts and vendor.is_idle(connection)
    needs_savepoint = aborts and not (is_first or was_accepted)
    if aborts and (connection.needs_rollback or not questions.is_ready(connection)):  # Django's error must come first.
        statement.execute(statement.sql)
        return {}
    needs_check = aborts and not (is_first or needs_savepoint)
    try:
        with _undoing_refusal(connection) if needs_savepoint else nullcontext():
            rows = way(_with_check(statement, wanted) if needs_check else statement, wanted)
    except checking_first.Refused:
        pass
    except DatabaseError as error:
        if not vendor.is_refusal(error):
            raise
        if was_accepted:  # Another process has changed the table, or what we may do with it.
            schema.forget(keep_links=True)
        if is_first:
            connection.connection.rollback()  # The driver's, so that Django's transaction goes on.
        elif needs_check:
            raise
    else:
        shape.accepts[form] = True
        return rows
    statement.execute(statement.sql)  # If this raises too, the fault was not ours.
    shape.accepts[form] = False
    return {}


def _with_check(statement: WriteStatement, wanted: Wanted) -> WriteStatement:
    """The check names all that `_on_postgresql` adds. One assigned column is enough to take the write's lock."""
    write = statement.likeness(sorted(statement.assigned or ())[:1])
    check = f"{write} WHERE false RETURNING {statement.quoted(wanted.columns)}, xmin, xmax"
    if statement.pks is None:  # A new rule may forbid a write inside WITH.
        check = f"WITH resicache_new AS ({check}) SELECT"
    connection = statement.compiler.connection
    return statement._replace(
        execute=partial(checking_first.send, connection, statement.cursor, statement.execute, check)
    )


@contextmanager
def _undoing_refusal(connection: Any) -> Iterator[None]:
    """Any other error is the site's own, and must leave its transaction failed."""
    questions.send(connection, f"SAVEPOINT {_SAVEPOINT}")
    try:
        yield
    except DatabaseError as error:
        if vendor_of(connection).is_refusal(error):
            questions.send(connection, f"ROLLBACK TO SAVEPOINT {_SAVEPOINT}")
        raise
    finally:
        if questions.is_ready(connection):
            questions.send(connection, f"RELEASE SAVEPOINT {_SAVEPOINT}")


def _values(wanted: Wanted, rows: Sequence[Row], old: Sequence[Row] | None) -> Rows:
    """`rows` start with the wanted columns. `old` has the assigned ones as they were, or is None if that is unknown."""
    if len(rows) > MOST_ROWS:
        return {}
    values = {column: [row[place] for row in rows] for place, column in enumerate(wanted.columns)}
    for place, column in enumerate(wanted.assigned):
        if old is None:
            del values[column]
        else:
            values[column] += [row[place] for row in old]
    return dict(values)


def _returning(statement: WriteStatement, expressions: str, count: int) -> list[Row]:
    """Run it with that many more returned expressions, and hide those from Django."""
    cursor = statement.cursor
    statement.execute(f"{statement.sql}{',' if statement.has_returning else ' RETURNING'} {expressions}")
    if statement.has_returning:
        rows = cursor.fetchall()
        cursor.fetchall = lambda: [row[:-count] for row in rows]
        return [row[-count:] for row in rows]
    kept = cursor.fetchmany(MOST_ROWS + 1)
    total = len(kept)
    while total > MOST_ROWS and (more := cursor.fetchmany(MOST_ROWS)):
        total += len(more)
    cursor.rowcount = total  # Older SQLite drivers don't count the rows of such a statement.
    return list(kept)


def _on_postgresql(statement: WriteStatement, wanted: Wanted) -> Rows:
    table, columns = statement.table, statement.quoted(wanted.columns)
    if statement.pks is not None:
        old = _old_version(statement, wanted, new=table, its_xmin=f"{table}.xmin")
        rows = _returning(statement, f"{columns}, {old}", len(wanted.columns) + 1)
    else:
        # The driver would hold every returned row in memory, so the server is asked for the first few and a count.
        old = _old_version(statement, wanted, new="resicache_new", its_xmin="resicache_xmin")
        statement.execute(
            f"WITH resicache_new AS ({statement.sql} RETURNING {columns}, xmin AS resicache_xmin) "
            f"SELECT {columns}, {old}, (SELECT count(*) FROM resicache_new) FROM resicache_new LIMIT {MOST_ROWS + 1}"
        )
        rows = statement.cursor.fetchall()
        statement.cursor.rowcount = rows[0][-1] if rows else 0
    versions = [row[len(wanted.columns)] for row in rows]
    return _values(wanted, rows, None if None in versions else [json.loads(version) for version in versions])


def _old_version(statement: WriteStatement, wanted: Wanted, *, new: str, its_xmin: str) -> str:
    """SQL for a row's assigned columns as the statement's snapshot has them. It takes no lock.

    It gives NULL unless that is the very version which the statement replaced: another writer may have come between.
    """
    if not wanted.assigned:
        return "NULL"
    condition = (
        f"({statement.quoted(wanted.key, 'resicache_old.')}) = ({statement.quoted(wanted.key, f'{new}.')}) "
        f"AND resicache_old.xmax = {its_xmin}"
    )
    if statement.pks is None:  # There, a read of an index that the write didn't use could fail another transaction.
        condition += " AND current_setting('transaction_isolation') <> 'serializable'"
    values = f"json_build_array({statement.quoted(wanted.assigned, 'resicache_old.')})::text"
    return f"(SELECT {values} FROM {statement.table} resicache_old WHERE {condition})"


def _take_write_lock(statement: WriteStatement) -> bool:
    """A SQLite transaction that has read fails where it would have waited for this lock. Then nobody else can write.

    False if SQLite refuses our statement.
    """
    try:
        statement.ask(f"{statement.likeness(statement.assigned or ())} WHERE 0")
    except DatabaseError as error:
        if "is locked" in str(error):  # The site's statement would have met this too, after the same wait.
            raise
        return False
    return True


def _on_sqlite(statement: WriteStatement, wanted: Wanted) -> Rows:
    if not statement.compiler.connection.features.can_return_columns_from_insert:  # Before SQLite 3.35.
        statement.execute(statement.sql)
        return {}
    before: list[Row] = []
    if wanted.assigned:
        condition, params = statement.condition()
        columns = statement.quoted([*wanted.key, *wanted.assigned])
        try:
            before = statement.ask(
                f"SELECT {columns} FROM {statement.table} WHERE {condition} LIMIT {MOST_ROWS}", params
            )
        except DatabaseError:  # The write is about to say what is wrong with its condition.
            before = []
    rows = _returning(statement, statement.quoted(wanted.columns), len(wanted.columns))
    size = len(wanted.key)
    # A condition that depends on chance or on the clock may have found other rows.
    are_the_same = {row[:size] for row in before} == {row[:size] for row in rows}
    return _values(wanted, rows, [row[size:] for row in before] if are_the_same else None)


def _on_mysql(statement: WriteStatement, wanted: Wanted) -> Rows:
    """Only for a write by primary key alone, where a read takes the very locks that the write will."""
    query = statement.compiler.query
    is_by_key = statement.pks is not None and has_one_condition(query) and not query.order_by
    keeps_key = {field.column for field in query.get_meta().pk_fields} == set(wanted.key) - set(wanted.assigned)
    if not (is_by_key and keeps_key) or "SELECT" in statement.sql:
        statement.execute(statement.sql)
        return {}
    condition, params = statement.condition()

    def read() -> list[Row]:
        # A plain read would see an old snapshot, or begin one.
        source = f"{statement.table} FORCE INDEX (PRIMARY)"
        return statement.ask(
            f"SELECT {statement.quoted(wanted.columns)} FROM {source} WHERE {condition} FOR UPDATE", params
        )

    before = read()
    statement.execute(statement.sql)
    if statement.cursor.rowcount != len(before):  # A row has been inserted in between.
        return {}
    places = [wanted.columns.index(column) for column in wanted.assigned]
    try:
        after = read() if places else before
    except DatabaseError as error:
        if not vendor_of(statement.compiler.connection).is_refusal(error):
            raise
        return {}  # The statement has run, so `_attempt` must not hear of this.
    return _values(wanted, after, [[row[place] for place in places] for row in before])


_WAYS = {PostgreSQL: _on_postgresql, SQLite: _on_sqlite, MySQL: _on_mysql}
