"""Sees every INSERT, UPDATE and DELETE that the ORM sends, and works out which rows it concerns.

Signals miss `update`, the bulk calls, `SET_NULL` and related managers, but all of them go through a compiler.
"""

import functools
from collections.abc import Callable
from typing import Any

from django.db.backends.signals import connection_created
from django.db.models.sql import compiler
from django.db.models.sql.constants import ROW_COUNT

from django_resicache._core import patches
from django_resicache._core.patches import Feature
from django_resicache._database import hooks, location, raw_writes, reach, vendors
from django_resicache._database.sql import Change
from django_resicache._delivery import own_writes
from django_resicache._tracking.values import prepare, text_of

from . import marking_first, probes, sources
from .named_rows import has_one_condition, is_plain, named_rows
from .probes import Probe
from .sending import Sender
from .write import Write

# Each is called after a write that concerns a cache, even a failed one, once its tags are waiting for the commit.
after_write: list[Callable[[Write], None]] = []

Describe = Callable[[Any], Write | None]  # Takes the statement's result.

_FAILED: Any = object()


@functools.cache
def install() -> None:
    """Start to follow writes, for `TRACK` or for a manager."""
    raw_writes.listeners.append(sources.raw_written)
    connection_created.connect(location.learn_name_on_connecting)
    _wrap(compiler.SQLInsertCompiler, "execute_sql", _insert, probes.InsertProbe)
    _wrap(compiler.SQLUpdateCompiler, "execute_sql", _update, probes.ChangeProbe)
    _wrap(compiler.SQLDeleteCompiler, "execute_sql", _delete, probes.ChangeProbe)
    if hasattr(compiler.SQLUpdateCompiler, "execute_returning_sql"):  # From Django 6.0.
        _wrap(compiler.SQLUpdateCompiler, "execute_returning_sql", _update_returning, probes.ChangeProbe)


def _wrap(cls: Any, name: str, describer: Callable[[Any, Any], Describe | None], probe_class: type[Probe]) -> None:
    """`describer` takes the compiler and the method's argument, before it runs: that may rewrite the query."""
    inherited, original = name not in vars(cls), getattr(cls, name)

    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        # An inherited method is looked up each time, since query caches such as cachalot patch the base class.
        execute = functools.partial(
            getattr(super(cls, self), name) if inherited else original.__get__(self), *args, **kwargs
        )
        argument = next(iter((*args, *kwargs.values())), None)
        if name == "execute_returning_sql" and not (argument and self.connection.features.can_return_rows_from_update):
            return execute()  # It only calls `execute_sql`.
        if not vendors.is_tested(self.connection):
            return execute()
        meta, watcher = self.query.get_meta(), hooks.watcher_of(self.connection)
        own_writes.note_write(meta.model)
        concern = sources.before_orm_write(self.connection, watcher.commits, meta.model, probes.assigned_by(self))
        describe = describer(self, argument) if concern else None
        if concern is None or describe is None:
            with watcher.raw_writes.compiling(meta.db_table, before=lambda context: None):
                return execute()
        probe = probe_class(self, concern.columns)
        may_mark_first = cls is compiler.SQLUpdateCompiler and marking_first.is_possible(self.connection, concern)
        attempt = marking_first.Attempt.of(watcher, concern, describe(1)) if may_mark_first else None
        return _run(watcher, execute, describe, probe, concern, attempt=attempt)

    patches.wrap(Feature.WRITES, cls, name, lambda _: method)


def _run(
    watcher: hooks.Watcher,
    execute: Callable[[], Any],
    describe: Describe,
    probe: Probe,
    concern: sources.Concern,
    *,
    attempt: marking_first.Attempt | None,
) -> Any:
    sender, result = Sender(watcher, probe, attempt), _FAILED
    with sender.transaction:
        try:
            with probe.watching():
                result = sender.run(execute, probe.meta.db_table)
        finally:  # A statement whose reply was lost may have been committed.
            if not sender.was_marked_first and (write := describe(result)):
                write.rows = probe.rows(None if result is _FAILED else result)
                write.changed_nothing = probe.changed_nothing
                for runtime, invalidation in concern.ended_by(write).items():
                    watcher.commits.invalidate_after_write(runtime, invalidation)
                if attempt:
                    attempt.learn(write)
                for listener in after_write:
                    listener(write)
            sender.keep_write()
    return result


def _changed_all(pks: list[Any] | None, result: Any) -> bool:
    count = len(result) if isinstance(result, list) else result
    return pks is not None and count == len(set(map(text_of, pks)))


def _is_counted(statement: Any) -> bool:
    return reach.is_counted(statement.connection, statement.query.get_meta().db_table, Change.ROWS)


def _update(statement: Any, result_type: Any) -> Describe | None:
    query = statement.query
    if not query.values:  # Only its parents' fields, which get statements of their own.
        return None
    pks, meta = named_rows(query), query.get_meta()
    only_by_key = has_one_condition(query)
    values = {field.column: [value] for field, _, value in query.values}
    moves_rows = any(field.column in values for field in meta.pk_fields)

    def describe(result: Any) -> Write | None:
        changed_nothing = (result == 0 and result_type == ROW_COUNT) or result == []
        if changed_nothing and pks is None and _is_counted(statement):
            return None
        return Write(
            statement.connection,
            meta.model,
            None if moves_rows else pks,
            values,
            creates=moves_rows,
            done=result is not _FAILED and not changed_nothing,
            exact=only_by_key or _changed_all(pks, result),
        )

    return describe


def _update_returning(statement: Any, fields: Any) -> Describe | None:
    return _update(statement, result_type=None)


def _delete(statement: Any, result_type: Any) -> Describe | None:
    pks, model = named_rows(statement.query), statement.query.get_meta().model

    def describe(result: Any) -> Write | None:
        counts_none = result == 0 and result_type == ROW_COUNT
        may_be_soft = counts_none and not _is_counted(statement)  # Then its rows may have changed, and still be there.
        if counts_none and pks is None and not may_be_soft:
            return None
        exact = has_one_condition(statement.query) or _changed_all(pks, result)
        return Write(
            statement.connection,
            model,
            pks,
            {},
            deletes=True,
            done=result is not _FAILED and not may_be_soft,
            exact=exact,
        )

    return describe


def _prepared_keys(meta: Any, pks: list[Any]) -> list[Any]:
    """Those that are known. The ORM doesn't prepare a key that the database gave, and its field may be unable to."""
    try:
        return [prepare(meta.pk, pk) for pk in pks if pk is not None and is_plain(pk)]
    except Exception:
        return []


def _insert(statement: Any, returning: Any) -> Describe | None:
    query, meta = statement.query, statement.query.get_meta()

    def describe(result: Any) -> Write:
        values = {field.column: [getattr(obj, field.attname) for obj in query.objs] for field in query.fields}
        pks = [obj.pk for obj in query.objs]
        if result is not _FAILED and meta.pk in (returning or ()) and len(result) == len(pks):
            pks = [row[list(returning).index(meta.pk)] for row in result]
        elif query.update_fields:  # The row that it updates instead may have another primary key.
            pks = [None]
        known = _prepared_keys(meta, pks)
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

    return describe
