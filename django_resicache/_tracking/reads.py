"""Turns each statement of a tracked load into tags, and takes their tokens before the statement runs."""

import functools
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, cast

from django.db import DatabaseError

from django_resicache._core.load.scope import Scope, alias_prefix, lose_track, running_scopes
from django_resicache._database import identity, reach
from django_resicache._database.statements import UNKNOWN
from django_resicache._database.watching import Watcher
from django_resicache._runtime import dependencies
from django_resicache._runtime.drivers import run
from django_resicache._runtime.process import Runtime
from django_resicache._store.data_tags import TableTags, column_id, database_tag

from . import compiled, replicas
from .selects import Occurrence
from .tables import Tracked, TrackedTable, tracked_by

_INSERT_TARGET = re.compile(r"\AINSERT INTO \S+ (?=\([^()]*\) VALUES (?!.*\bON (?:CONFLICT|DUPLICATE)\b))", re.S)

Rows = dict[str, set[str]]  # Spelled values, by column.


def before_statement(watcher: Watcher, sql: str, params: Any) -> None:
    running = running_scopes()
    # The innermost load decides: one with `track=False` keeps its queries from the loads around it too.
    if not (running and running[-1].tracked and (loads := [scope for scope in running if scope.complete])):
        return
    if identity.is_own_question(sql):  # It names no table, and on MySQL we need its answer to tell.
        return
    if sql == UNKNOWN:
        lose_track(loads)
        return
    runtime, connection = cast(Runtime, running[-1].owner), watcher.connection
    if not (read := _rows_read(tracked_by(runtime.options), connection, sql, params)):
        return

    try:
        sources = {table: replicas.sources_of(watcher, table, sql) for table in read}
    except DatabaseError:  # Such as a primary that is down, which must not fail a read of its replica.
        lose_track(loads)
        return
    # Only now, since our own questions may have begun the snapshot.
    read_at, tags = watcher.fitness.snapshot_moment(), _Tags(runtime, loads)
    if any(source.may_lag for source in sources.values()):
        read_at = (read_at or time.monotonic()) - runtime.options.replica_lag
    for table, rows in read.items():
        for database in sources[table].databases:
            tags.add(database, table, rows, read_at)
    if tags.missing:
        run(dependencies.take(runtime, loads, tags.missing, read_at))
        run(dependencies.keep_bounded(loads))


def _rows_read(tracked: Tracked, connection: Any, sql: str, params: Any) -> dict[TrackedTable, Rows | None]:
    """None stands for any row."""
    reading = compiled.reading_of(connection, sql, params)
    read: dict[TrackedTable, Rows | None] = {}
    for name in tracked.table_set.read_by(connection, _INSERT_TARGET.sub("", sql)):  # A plain insert reads no row.
        table = tracked.tables[name]
        own = [occurrence for occurrence in reading.occurrences if occurrence.table == name]
        is_explained = bool(own) and _is_only_seen(connection, name, reading, sql)
        read[table] = _rows_of(table, own, connection.alias) if is_explained else None
    return read


def _is_only_seen(connection: Any, name: str, reading: compiled.Reading, sql: str) -> bool:
    """Whether the compiled occurrences are all: no raw text, view or other spelling of the name reads it too."""
    bare = reach.bare_name(name)
    spellings = {one.table for one in reading.occurrences if reach.bare_name(one.table) == bare}
    return bare in reading.explained and spellings == {name} and not reach.is_read_indirectly(connection, sql, name)


def _rows_of(table: TrackedTable, occurrences: Sequence[Occurrence], database: str) -> Rows | None:
    keyed, rows = table.keyed_columns(database), Rows()
    for occurrence in occurrences:
        choices = [
            (column, values) for column, values in occurrence.confined.items() if keyed.get(column) is values.kind
        ]
        if not choices:
            return None
        column, values = min(choices, key=lambda choice: len(choice[1].spelled))
        rows.setdefault(column, set()).update(values.spelled)
    return rows


class _Tags:
    """Collects the tags that a statement needs, and that one of the loads lacks."""

    def __init__(self, runtime: Runtime, loads: Sequence[Scope]) -> None:
        self._names, self._prefix, self._loads = runtime.names, alias_prefix(runtime), loads
        self.missing: dict[bytes, str] = {}

    def add(self, database: str, table: TrackedTable, rows: Rows | None, read_at: float | None) -> None:
        tags = _table_tags(self._names, database, table.name)
        self._need(database_tag(self._names, database), read_at)
        if all(self._holds(scope, tags.any, read_at) for scope in self._loads):
            return
        if rows is None:
            self._need(tags.any, read_at)
            return
        self._need(tags.bulk, read_at)
        if columns := [column for column in rows if not self._has_told(tags.bulk, column)]:
            self.missing[tags.bulk] = ",".join(map(column_id, columns))
        for tag in _row_tags(tags, rows):
            self._need(tag, read_at)

    def _need(self, tag: bytes, read_at: float | None) -> None:
        if not all(self._holds(scope, tag, read_at) for scope in self._loads):
            self.missing.setdefault(tag, "")

    def _holds(self, scope: Scope, tag: bytes, read_at: float | None) -> bool:
        name = self._prefix + tag
        if read_at is None:
            return name in scope.tokens
        return name in scope.tokens and scope.stood_at.get(name, float("inf")) <= read_at

    def _has_told(self, bulk: bytes, column: str) -> bool:
        """If not, it is about to."""
        told = all((bulk, column) in scope.columns for scope in self._loads)
        for scope in self._loads:
            scope.columns.add((bulk, column))
        return told


_table_tags = functools.lru_cache(maxsize=4096)(TableTags)


def _row_tags(tags: TableTags, rows: Rows) -> Iterator[bytes]:
    return (tags.row(column, value) for column, values in rows.items() for value in values)
