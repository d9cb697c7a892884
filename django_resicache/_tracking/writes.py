"""Ends the tags of the tracked tables that a write changes."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from django.db import connections

from django_resicache._database import identity, reach, watching
from django_resicache._database.changes import Change
from django_resicache._database.commits import Invalidations, deliver_quietly
from django_resicache._database.raw_writes import RawWrite
from django_resicache._runtime.invalidation import Invalidation
from django_resicache._runtime.process import Config, Runtime
from django_resicache._store.data_tags import TableTags, column_id, database_tag

from .statements import Concern
from .tables import Tracked, TrackedTable, spell, tracked_by
from .unused import is_unused_test_database
from .write import Write

MOST_TAGS = 5000  # In one transaction. Beyond that, whole tables are ended, which takes constant time.


def before_write(
    configs: Sequence[Config], connection: Any, model: Any, assigned: Collection[str] | None
) -> Concern | None:
    runtimes, columns = [], set[str]()
    for config in configs:
        tracked = tracked_by(config.options)
        table = tracked.tables.get(model._meta.db_table)
        if table is None:
            if _may_reach_others(tracked, connection, model):
                runtimes.append(config.runtime())
        elif not table.ignores(assigned):
            runtimes.append(config.runtime())
            columns.update(table.keyed_columns(connection.alias))
    if not runtimes:
        return None
    written = functools.partial(_written, runtimes, identity.name_of(connection))
    # A migration may be changing the very columns that we would ask about.
    return Concern(written, () if model.__module__ == "__fake__" else columns)


def _may_reach_others(tracked: Tracked, connection: Any, model: Any) -> bool:
    name = model._meta.db_table
    if model._meta.app_label == "django_resicache":
        return False
    if tracked.namesakes(name) or reach.must_write_first(connection):
        return True
    return bool(tracked.table_set.written_through(connection, name, Change.ROWS))


def _written(runtimes: Sequence[Runtime], database: str, write: Write) -> None:
    connection, name = write.connection, write.model._meta.db_table
    if write.changed_nothing and not reach.is_view(connection, name):
        return
    commits = watching.watcher_of(connection).commits
    for runtime in runtimes:
        tracked = tracked_by(runtime.options)
        others = tracked.table_set.written_through(connection, name, write.change) | tracked.namesakes(name)
        for one in {database, *reach.other_databases(connection, name, name)}:
            ended = Invalidation.of(tags=[tag for other in others for tag in _whole_table(runtime, one, other)])
            if table := tracked.tables.get(name):
                room = MOST_TAGS - commits.count_waiting(runtime)
                ended |= _rows(TableTags(runtime.names, one, name), table, write, room)
            if ended:
                commits.invalidate_after_write(runtime, ended)


def _rows(tags: TableTags, table: TrackedTable, write: Write, room: int) -> Invalidation:
    """The tags of the columns whose values are known. Redis ends the bulk tag too, if readers use any other."""
    row_tags, supplied = set[bytes](), set[str]()
    for column, kind in table.keyed_columns(write.connection.alias).items():
        if column in write.rows:
            spellings = {spell(kind, value) for value in write.rows[column] if value is not None}
            if None not in spellings:
                supplied.add(column_id(column))
                row_tags.update(tags.row(column, spelled) for spelled in spellings if spelled)
    if not supplied or len(row_tags) > room:
        return Invalidation.of(tags=[tags.any, tags.bulk])
    return Invalidation.of(tags=[tags.any, *row_tags], guards=[(tags.bulk, frozenset(supplied))])


def _whole_table(runtime: Runtime, database: str, table: str) -> tuple[bytes, bytes]:
    tags = TableTags(runtime.names, database, table)
    return tags.any, tags.bulk


def raw_written(configs: Sequence[Config], write: RawWrite, invalidations: Invalidations) -> None:
    connection = write.connection
    if connection.alias not in connections.settings:  # Django's own, for creating and dropping databases.
        return
    for runtime in _in_use(configs, connection):
        own = identity.name_of(connection)
        if write.change & Change.ANY_TABLE:
            invalidations.add(runtime, Invalidation.of(tags=[database_tag(runtime.names, own)]))
            continue
        for name in tracked_by(runtime.options).table_set.written_by(connection, write.sql, write.change):
            for database in {own, *reach.other_databases(connection, write.sql, name)}:
                invalidations.add(runtime, Invalidation.of(tags=_whole_table(runtime, database, name)))


def end_database(configs: Sequence[Config], alias: str) -> None:
    connection = connections[alias]
    for runtime in _in_use(configs, connection):
        deliver_quietly(runtime, Invalidation.of(tags=[database_tag(runtime.names, identity.name_of(connection))]))


def _in_use(configs: Sequence[Config], connection: Any) -> list[Runtime]:
    runtimes = [config.runtime() for config in configs]
    return [runtime for runtime in runtimes if not is_unused_test_database(connection, runtime)]
