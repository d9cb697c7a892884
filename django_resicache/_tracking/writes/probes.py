"""Finds out, as a compiled write runs, which values its rows have in some columns.

A probe gives the columns that it is sure of and leaves out the rest. `changed_rows` has each database's way.
"""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from django.db import IntegrityError
from django.db.models.constants import OnConflict
from django.db.models.sql.compiler import SQLUpdateCompiler

from django_resicache._database.vendors import vendor_of

from . import changed_rows
from .changed_rows import MOST_ROWS, Execute, Rows, WriteStatement
from .named_rows import is_plain, named_rows


def assigned_by(compiler: Any) -> set[str] | None:
    """The columns that an UPDATE sets in its own table. None for any other statement."""
    is_update = isinstance(compiler, SQLUpdateCompiler)
    return {field.column for field, _, _ in compiler.query.values} if is_update else None


class Probe:
    """Looks on at one call of a compiler."""

    def __init__(self, compiler: Any, columns: Collection[str]) -> None:
        self.compiler, self.columns, self.meta = compiler, columns, compiler.query.get_meta()
        self.statements = 0  # The sender counts them, since a site's wrapper may keep one from us.
        self._idle_statements = 0

    @property
    def changed_nothing(self) -> bool:
        return bool(self.columns) and self._idle_statements == self.statements

    def watching(self) -> AbstractContextManager[None]:
        """The block calls the compiler."""
        return nullcontext()

    def failed(self) -> None:
        """The compiler has raised."""

    def send(self, execute: Execute, sql: str, cursor: Any) -> object:
        """Run one statement, and give its result."""
        if not self.columns:
            return execute(sql)
        results = []
        try:
            self._idle_statements += self._run(lambda text: results.append(execute(text)), sql, cursor)
        except IntegrityError:
            self._idle_statements += self._fails_wholly()
            raise
        return results[0]

    def _run(self, execute: Execute, sql: str, cursor: Any) -> bool:
        """Whether it is known to have changed no row."""
        raise NotImplementedError

    def _fails_wholly(self) -> bool:
        """Elsewhere, a table's options can keep the rows that were written before the error."""
        return vendor_of(self.compiler.connection).failure_spoils_transaction

    def rows(self, result: Any) -> Rows:
        """`result` is what the compiler gave, or None if it failed."""
        raise NotImplementedError


class ChangeProbe(Probe):
    """For an UPDATE or a DELETE."""

    def __init__(self, compiler: Any, columns: Collection[str]) -> None:
        super().__init__(compiler, columns)
        self._rows: Rows = {}

    def _run(self, execute: Execute, sql: str, cursor: Any) -> bool:
        pks = named_rows(self.compiler.query)  # Now, since compiling may have turned a join into a list of keys.
        statement = WriteStatement(self.compiler, sql, execute, cursor, assigned_by(self.compiler), pks)
        self._rows = self._named_keys(statement)
        if (pks and len(pks) > MOST_ROWS) or self._rows.keys() >= set(self.columns) or self.statements > 1:
            execute(sql)
        else:
            self._rows |= changed_rows.run(statement, self.columns)
        is_uncounted = statement.has_returning and vendor_of(self.compiler.connection).runs_while_fetching
        return cursor.rowcount == 0 and not is_uncounted

    def _fails_wholly(self) -> bool:
        return len(named_rows(self.compiler.query) or ()) == 1 or super()._fails_wholly()

    def _named_keys(self, statement: WriteStatement) -> Rows:
        columns, pks = [field.column for field in self.meta.pk_fields], statement.pks
        if not pks or len(pks) > MOST_ROWS or not set(columns).isdisjoint(statement.assigned or ()):
            return {}
        return {columns[0]: pks} if self.meta.pk.column else dict(zip(columns, zip(*pks, strict=True), strict=True))

    def rows(self, result: Any) -> Rows:
        # A second statement is raw SQL, sent by a field, that looked like ours.
        return self._rows if self.statements == 1 else {}

    def failed(self) -> None:
        self._rows = {}


class InsertProbe(Probe):
    """It changes no SQL: the values are those that were sent, and those that Django has the database return."""

    def __init__(self, compiler: Any, columns: Collection[str]) -> None:
        super().__init__(compiler, columns)
        self._query = compiler.query
        self._sent: dict[str, list[object]] = {column: [] for column in columns}

    @contextmanager
    def watching(self) -> Iterator[None]:
        prepare_value = self.compiler.prepare_value

        def prepare_and_note(field: Any, value: object) -> object:
            """The instance may not hold it: a field's `pre_save` decides."""
            prepared: object = prepare_value(field, value)
            # For NULL in a column that can't hold it, the database may make a value up.
            if field.column in self._sent and is_plain(prepared) and (field.null or prepared is not None):
                self._sent[field.column].append(prepared)
            return prepared

        if self.columns and len(self._query.objs) <= MOST_ROWS:
            self.compiler.prepare_value = prepare_and_note
        try:
            yield
        finally:
            vars(self.compiler).pop("prepare_value", None)

    def _run(self, execute: Execute, sql: str, cursor: Any) -> bool:
        execute(sql)
        is_counted = self._query.on_conflict == OnConflict.IGNORE and not self.compiler.returning_fields
        return bool(is_counted and cursor.rowcount == 0)

    def _fails_wholly(self) -> bool:
        return len(self._query.objs) == 1 or super()._fails_wholly()

    def rows(self, result: Any) -> Rows:
        query, count = self._query, len(self._query.objs)
        if count > MOST_ROWS or self.statements > count:
            return {}
        sent: Rows = {column: values for column, values in self._sent.items() if len(values) == count}
        returned: Rows = {}
        if result and len(result) == count:
            fields = self.compiler.returning_fields
            returned = {field.column: values for field, values in zip(fields, zip(*result, strict=True), strict=False)}
        if not query.update_fields:
            return sent | returned
        # The row that it updates instead agrees with the one that was sent only in the columns that conflict.
        conflicting = {field.column for field in query.unique_fields}
        if not self.compiler.connection.features.can_return_columns_from_insert:
            returned = {}  # The last inserted id says nothing of an updated row.
        updated = {field.column for field in query.update_fields}
        known = {column: values for column, values in sent.items() if column in conflicting}
        return known | {column: values for column, values in returned.items() if column not in updated}
