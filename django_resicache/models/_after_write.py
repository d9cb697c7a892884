"""Tells each feature about a write. All of them wait for the commit, except a Bloom filter."""

import dataclasses

from django_resicache._aliases import engine_for_feature
from django_resicache._database import watching
from django_resicache._database.commits import Invalidations
from django_resicache.models._bloom import upkeep
from django_resicache.models._rows import write_through
from django_resicache.models._rows.invalidating import invalidation_of_write
from django_resicache.models._tables import Place, Table, registry
from django_resicache.models._write import Write
from django_resicache.models._write_behind import superseded


def written(write: Write, place: Place) -> None:
    name = write.model._meta.db_table
    concerned = [(table, _as_write_to(table, write)) for table in registry.written.get(name, ())]
    cascaded = registry.cascaded.get(name, ()) if write.deletes else ()
    _invalidate(write, place, concerned + [(table, dataclasses.replace(write, pks=None)) for table in cascaded])
    for table, own in concerned:
        if engine := engine_for_feature(table.alias):
            upkeep.note_write(table, engine, own)
            if own.done and own.pks:
                superseded.discard_older_changes(table, engine, own)
                write_through.reread(table, engine, own)


def _as_write_to(table: Table, write: Write) -> Write:
    """With the table's own primary keys. The statement may have been on a parent's table."""
    if write.pks is not None and table.shares_pk(write.model):
        return write
    if write.inserts and not write.upserts and write.model._meta.db_table != table.name:
        return dataclasses.replace(write, pks=[])  # A parent's new row is not yet a row of its child.
    return dataclasses.replace(write, pks=None)


def _invalidate(write: Write, place: Place, concerned: list[tuple[Table, Write]]) -> None:
    """One invalidation for each cache, however many of its tables the statement concerns."""
    collected = Invalidations()
    for table, own in concerned:
        if engine := engine_for_feature(table.alias):
            collected.add(engine.runtime, invalidation_of_write(table, engine, place, own))
    commits = watching.watcher_of(write.connection).commits
    for runtime, invalidation in collected.by_runtime().items():
        commits.invalidate_after_write(runtime, invalidation)
