"""Sees every INSERT, UPDATE and DELETE that the ORM sends, and works out which rows it concerns.

Signals miss `update`, the bulk calls, `SET_NULL` and related managers, but all of them go through a compiler.
"""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from django.db import transaction
from django.db.models import lookups
from django.db.models.expressions import Col, ColPairs
from django.db.models.sql import compiler
from django.db.models.sql.constants import ROW_COUNT
from django.db.models.sql.where import AND, WhereNode

from django_resicache._database import watching

from .values import prepare, text_of
from .write import Write

Told = Callable[[Write], None]

# Each is given the connection and the model before a write. If that concerns it, it says what to call afterwards.
# It must ask the database its questions now: once a statement has failed, its transaction answers none.
listeners: list[Callable[[Any, Any], Told | None]] = []

_FAILED: Any = object()


@functools.cache
def install() -> None:
    _wrap(compiler.SQLInsertCompiler, "execute_sql", _insert)
    _wrap(compiler.SQLUpdateCompiler, "execute_sql", _update)
    _wrap(compiler.SQLDeleteCompiler, "execute_sql", _delete)
    if hasattr(compiler.SQLUpdateCompiler, "execute_returning_sql"):  # From Django 6.0.
        _wrap(compiler.SQLUpdateCompiler, "execute_returning_sql", _update_returning)


def _wrap(cls: Any, name: str, observe: Callable[[Any, Callable[[], Any], Any, list[Told]], Any]) -> None:
    inherited, original = name not in vars(cls), getattr(cls, name)

    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        # An inherited method is looked up each time, since query caches such as cachalot patch the base class.
        execute = functools.partial(
            getattr(super(cls, self), name) if inherited else original.__get__(self), *args, **kwargs
        )
        meta, watcher = self.query.get_meta(), watching.watcher_of(self.connection)
        concerned = [told for listener in listeners if (told := listener(self.connection, meta.model))]
        if not concerned:
            with watcher.raw_writes.compiling(meta.db_table, before=lambda: None):
                return execute()
        with ExitStack() as stack, watcher.raw_writes.compiling(meta.db_table, before=lambda: _begin(watcher, stack)):
            return observe(self, execute, next(iter((*args, *kwargs.values())), None), concerned)

    setattr(cls, name, method)


def _begin(watcher: watching.Watcher, stack: ExitStack) -> None:
    """In autocommit, open a transaction, so that the rows are marked (and in their filter) before others see them.

    It begins only once the statement is compiled. What a field's `pre_save` does stays outside it.
    """
    if not (watcher.connection.in_atomic_block or watcher.tracker.current()):
        stack.enter_context(transaction.atomic(watcher.connection.alias))


def _run(execute: Callable[[], Any], describe: Callable[[Any], Write | None], concerned: list[Told]) -> Any:
    result = _FAILED
    try:
        result = execute()
    finally:  # A statement whose reply was lost may have been committed.
        if write := describe(result):
            for told in concerned:
                told(write)
    return result


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple | list) else not hasattr(value, "resolve_expression")


def _named_rows(query: Any) -> list[Any] | None:
    """The prepared primary keys that the WHERE clause confines the statement to, if it does."""
    return _search(query.get_meta(), query.where)


def _search(meta: Any, node: Any) -> list[Any] | None:
    if type(node) is WhereNode:
        narrows = not node.negated and (node.connector == AND or len(node.children) == 1)
        return (
            next((pks for pks in (_search(meta, child) for child in node.children) if pks is not None), None)
            if narrows
            else None
        )
    column = getattr(node, "lhs", None)
    composite = type(column) is ColPairs and list(column.targets) == list(meta.pk_fields)
    is_key = composite or (type(column) is Col and column.target == meta.pk)
    if not is_key or getattr(column, "alias", None) != meta.db_table:
        return None
    if isinstance(node, lookups.Exact):
        values = [node.rhs]
    elif isinstance(node, lookups.In) and isinstance(node.rhs, list | tuple | set):
        values = list(node.rhs)
    else:
        return None
    if not all(map(_is_plain, values)):
        return None
    return [prepare(meta.pk, value) for value in values] if composite else values


def _changed_all(pks: list[Any] | None, result: Any) -> bool:
    count = len(result) if isinstance(result, list) else result
    return pks is not None and count == len(set(map(text_of, pks)))


def _has_one_condition(query: Any) -> bool:
    return len(list(query.where.leaves())) == 1


def _update(statement: Any, execute: Callable[[], Any], result_type: Any, concerned: list[Told]) -> Any:
    query = statement.query
    if not query.values:  # Only its parents' fields, which get statements of their own.
        return execute()
    pks, meta = _named_rows(query), query.get_meta()  # Before it runs: that may rewrite the clause.
    only_by_key = _has_one_condition(query)
    values = {field.column: [value] for field, _, value in query.values}
    moves_rows = any(field.column in values for field in meta.pk_fields)

    def describe(result: Any) -> Write | None:
        changed_nothing = (result == 0 and result_type == ROW_COUNT) or result == []
        if changed_nothing and pks is None:
            return None
        return Write(
            statement.connection,
            meta.model,
            None if moves_rows else pks,
            values,
            creates=moves_rows,
            done=result is not _FAILED and not changed_nothing,
            changed_nothing=changed_nothing,
            exact=only_by_key or _changed_all(pks, result),
        )

    return _run(execute, describe, concerned)


def _update_returning(statement: Any, execute: Callable[[], Any], fields: Any, concerned: list[Told]) -> Any:
    returns = fields and statement.connection.features.can_return_rows_from_update
    return _update(statement, execute, None, concerned) if returns else execute()  # Otherwise it calls `execute_sql`.


def _delete(statement: Any, execute: Callable[[], Any], result_type: Any, concerned: list[Told]) -> Any:
    pks, model = _named_rows(statement.query), statement.query.get_meta().model

    def describe(result: Any) -> Write | None:
        changed_nothing = result == 0 and result_type == ROW_COUNT
        if changed_nothing and pks is None:
            return None
        exact = _has_one_condition(statement.query) or _changed_all(pks, result)
        return Write(
            statement.connection,
            model,
            pks,
            {},
            deletes=True,
            done=result is not _FAILED,
            exact=exact,
            changed_nothing=changed_nothing,
        )

    return _run(execute, describe, concerned)


def _insert(statement: Any, execute: Callable[[], Any], returning: Any, concerned: list[Told]) -> Any:
    query, meta = statement.query, statement.query.get_meta()

    def describe(result: Any) -> Write:
        values = {field.column: [getattr(obj, field.attname) for obj in query.objs] for field in query.fields}
        pks = [obj.pk for obj in query.objs]
        if result is not _FAILED and meta.pk in (returning or ()) and len(result) == len(pks):
            pks = [row[list(returning).index(meta.pk)] for row in result]
        elif query.update_fields:  # The row that it updates instead may have another primary key.
            pks = [None]
        known = [prepare(meta.pk, pk) for pk in pks if pk is not None and _is_plain(pk)]
        complete = len(known) == len(pks) or (result is _FAILED and not query.update_fields)
        return Write(
            statement.connection,
            meta.model,
            known if complete else None,
            values,
            creates=result is not _FAILED,
            inserts=True,
            upserts=tuple(field.column for field in query.update_fields or ()),
            exact=bool(query.update_fields),
            raw=query.raw,
            done=result is not _FAILED,
        )

    return _run(execute, describe, concerned)
