"""Ends the tags of the tracked tables that a write changes."""

import functools
from collections.abc import Sequence
from typing import Any

from django.db import connections

from django_resicache._database import identity, reach, watching
from django_resicache._database.changes import Change
from django_resicache._database.commits import Invalidations, deliver_quietly
from django_resicache._database.raw_writes import RawWrite
from django_resicache._runtime.invalidation import Invalidation
from django_resicache._runtime.process import Config, Runtime
from django_resicache._store.data_tags import TableTags, database_tag

from .statements import Told
from .tables import Tracked, tracked_by
from .unused import is_unused_test_database
from .write import Write


def before_write(configs: Sequence[Config], connection: Any, model: Any) -> Told | None:
    concerned = [config.runtime() for config in configs if _may_concern(tracked_by(config.options), connection, model)]
    return functools.partial(_written, concerned, identity.name_of(connection)) if concerned else None


def _may_concern(tracked: Tracked, connection: Any, model: Any) -> bool:
    name = model._meta.db_table
    if name in tracked.tables:
        return True
    if model._meta.app_label == "django_resicache":
        return False
    return reach.must_write_first(connection) or bool(tracked.table_set.written_through(connection, name, Change.ROWS))


def _written(runtimes: Sequence[Runtime], database: str, write: Write) -> None:
    connection, name = write.connection, write.model._meta.db_table
    if write.changed_nothing and not reach.is_view(connection, name):
        return
    for runtime in runtimes:
        tracked = tracked_by(runtime.options)
        table = tracked.tables.get(name)
        if table and not (write.inserts or write.deletes) and write.values.keys() <= table.ignored_columns:
            continue
        names = tracked.table_set.written_through(connection, name, write.change) | ({name} if table else set())
        tags = [tag for name in names for tag in _whole_table(runtime, database, name)]
        if tags:
            watching.watcher_of(connection).commits.invalidate_after_write(runtime, Invalidation.of(tags=tags))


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
