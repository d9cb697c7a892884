"""Turns each statement of a tracked load into tags, and takes their tokens before the statement runs.

A table's first query also takes the tag that every write ends, as a *witness*. Further rows' tokens come in one
exchange after the load, and count if they are older than their read or the witness still stands. Past a bound, the
witness replaces them.
"""

import functools
import math
import time
from collections.abc import Hashable, Sequence
from typing import Any, cast

from django.db import DatabaseError

from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.scope import Scope, alias_prefix, refuse_all, running_scopes
from django_resicache._core.memo import Memo
from django_resicache._database import location, reach, schema
from django_resicache._database.hooks import Watcher
from django_resicache._database.sql import LONGEST_REMEMBERED_SQL, UNSEEN, Statement
from django_resicache._dependencies import earlier, tokens
from django_resicache._runtime.drivers import run
from django_resicache._runtime.process import Runtime
from django_resicache._store.data_tags import TableTags, column_id, database_tag
from django_resicache._tracking.recheck import recording
from django_resicache._tracking.tables import Tracked, TrackedTable, tracked_by

from . import compiled, expected, origins
from .selects import Occurrence

MOST_STATEMENTS = 2048  # Whose tables are remembered.

Rows = dict[str, set[str]]  # Spelled values, by column.

_tables_by_statement: Memo[Hashable, dict[TrackedTable, bool]] = Memo(MOST_STATEMENTS)


def outside_load(watcher: Watcher, statement: Statement) -> None:
    """Just before a read that no load makes. A page that is rendered later in the request will follow its tables."""
    if earlier.current.get():
        earlier.note(_follow_earlier, watcher, statement, read_at=watcher.fitness.snapshot_moment())


def _follow_earlier(read_at: float, watcher: Watcher, statement: Statement) -> None:
    before_statement(watcher, statement, None, sent_at=read_at)


def before_statement(watcher: Watcher, statement: Statement, params: Any, *, sent_at: float | None = None) -> None:
    """`sent_at` is given for a statement that ran before the load began."""
    running = running_scopes()
    if statement.change:
        expected.note_write(running)
    # The innermost load decides: one with `track=False` keeps its queries from the loads around it too.
    if not (running and running[-1].tracked and (loads := [scope for scope in running if scope.has_all_tokens])):
        return
    if location.is_own_question(statement.text):  # It names no table, and on MySQL we need its answer to tell.
        return
    if statement is UNSEEN:
        refuse_all(loads, Reason("unknown-source", "the text of a statement can't be seen"))
        return
    runtime, connection = cast(Runtime, running[-1].owner), watcher.connection
    if sent_at is None and not statement.change and schema.must_write_first(connection):
        watcher.fitness.note_own_query()  # The site is about to read, so we may read the catalogue too.
    if not (read := _rows_read(tracked_by(runtime.options), connection, statement, params)):
        return

    try:
        sources = {table: origins.sources_of(watcher, table, statement) for table in read}
        may_lag = any(source.may_lag for source in sources.values())
        if any(scope.recording for scope in loads):
            tables = [
                _own_tags(runtime, name, table, read[table]) for table in read for name in sources[table].databases
            ]
            recording.note_tables(loads, connection, statement, params, tables, may_lag=may_lag, has_run=bool(sent_at))
    except DatabaseError:  # Such as a primary that is down, which must not fail a read of its replica.
        refuse_all(loads, Reason("unknown-source", "a database did not say where its rows come from"))
        return
    # Only now, since our own questions may have begun the snapshot.
    read_at, tags = sent_at or watcher.fitness.snapshot_moment(), _Tags(runtime, loads)
    if may_lag:
        read_at = (read_at or time.monotonic()) - runtime.options.replica_lag
    for table, rows in read.items():
        for database in sources[table].databases:
            tags.add(database, table, rows, read_at)
    if tags.missing and any(scope.has_all_tokens for scope in loads):
        run(tokens.take_for_queries(runtime, loads, tags.missing, read_at, tags.witnesses))
        run(tokens.keep_bounded(loads))


def _own_tags(runtime: Runtime, database: str, table: TrackedTable, rows: Rows | None) -> recording.TableRead:
    """What a statement needs for one table, whatever the load holds already."""
    tags = _table_tags(runtime.names, database, table.name)
    return recording.TableRead(tags.any, () if rows is None else (tags.bulk, *_row_tags(tags, rows)))


def _row_tags(tags: TableTags, rows: Rows) -> list[bytes]:
    return [tags.row(column, value) for column, values in rows.items() for value in values]


def _rows_read(tracked: Tracked, connection: Any, statement: Statement, params: Any) -> dict[TrackedTable, Rows | None]:
    """None stands for any row."""
    found = compiled.occurrences_in(connection, statement, params)
    return {
        table: _rows_of(table, found, connection.alias) if is_explained else None
        for table, is_explained in _tables_read(
            tracked, connection, statement, tuple(one.table for one in found)
        ).items()
    }


def _tables_read(
    tracked: Tracked, connection: Any, statement: Statement, seen: tuple[str, ...]
) -> dict[TrackedTable, bool]:
    """For each, whether its compiled occurrences, in `seen`, are all: no raw text or view reads it too."""
    links = schema.links_of(connection)
    key = tracked, links, statement.text, seen
    if (tables := _tables_by_statement.get(key)) is None:
        explained = compiled.explained_by(seen, statement)
        names = tracked.table_set.read_by(connection, statement)
        tables = {
            tracked.table(name): name in explained and not reach.is_read_indirectly(connection, statement, name)
            for name in names
        }
        if links and len(statement.text) <= LONGEST_REMEMBERED_SQL:
            _tables_by_statement[key] = tables
    return tables


def _rows_of(table: TrackedTable, occurrences: Sequence[Occurrence], database: str) -> Rows | None:
    keyed, rows = table.keyed_columns(database), Rows()
    for occurrence in occurrences:
        if occurrence.table != table.name:
            continue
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
        self._runtime, self._loads = runtime, loads
        self._names, self._prefix = runtime.names, alias_prefix(runtime)
        self.missing: dict[bytes, str] = {}
        self.witnesses: list[bytes] = []

    def add(self, database: str, table: TrackedTable, rows: Rows | None, read_at: float | None) -> None:
        tags = _table_tags(self._names, database, table.name)
        # The table's tag is enough to end a page. But with the rows' tags too, a re-check can skip this statement.
        serves_recheck = self._loads[-1].recording is not None and read_at is None
        if not serves_recheck and self._is_held(tags.any, read_at):
            rows = None
        own = [_database_tag(self._names, database), tags.any if rows is None else tags.bulk]
        lacking = {tag: "" for tag in own if not self._is_held(tag, read_at)}
        if columns := [column for column in rows or () if not self._has_told(tags.bulk, column)]:
            lacking[tags.bulk] = ",".join(map(column_id, columns))
        early = expected.tokens_for(self._runtime, self._loads, database) if lacking and read_at is None else None
        if not (early and early.supply(self._loads, table.name, lacking, () if rows is None else [tags.any])):
            for tag, column_ids in lacking.items():
                self.missing[tag] = column_ids or self.missing.get(tag, "")
        if rows is None:
            return
        row_tags = _row_tags(tags, rows)
        if read_at is None:  # A witness says nothing of the time before it was taken.
            if not self.missing and tokens.postpone(self._loads, self._prefix + tags.any, row_tags):
                return
            self.witnesses.append(tags.any)
        for tag in row_tags:
            self._need(tag, read_at)

    def _need(self, tag: bytes, read_at: float | None) -> None:
        if not self._is_held(tag, read_at):
            self.missing.setdefault(tag, "")

    def _is_held(self, tag: bytes, read_at: float | None) -> bool:
        """Whether every load has a token for it that is old enough."""
        name = self._prefix + tag
        for scope in self._loads:
            if name not in scope.tokens or (
                read_at is not None and scope.database.stood_at.get(name, math.inf) > read_at
            ):
                return False
        return True

    def _has_told(self, bulk: bytes, column: str) -> bool:
        """If not, it is about to."""
        told = all((bulk, column) in scope.database.columns for scope in self._loads)
        for scope in self._loads:
            scope.database.columns.add((bulk, column))
        return told


_table_tags = functools.lru_cache(maxsize=4096)(TableTags)
_database_tag = functools.lru_cache(maxsize=256)(database_tag)
