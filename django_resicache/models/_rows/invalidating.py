"""What a database write means for the cache. All of it waits for the commit, except a Bloom filter's bits."""

import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.core import mail
from django.core.exceptions import ValidationError
from django.db import connections
from django.db.migrations import RunPython, RunSQL
from django.db.models.expressions import Col
from redis.exceptions import RedisError

from django_resicache._aliases import engine_for_feature
from django_resicache._backend.engine import Engine
from django_resicache._database import watching
from django_resicache._database.commits import deliver_quietly
from django_resicache._runtime.drivers import run
from django_resicache._runtime.invalidation import Invalidation
from django_resicache.models._bloom import upkeep
from django_resicache.models._tables import Place, Table, prepare, registry, text_of
from django_resicache.models._write_behind import field_changes
from django_resicache.models._write_behind.deferring import applying
from django_resicache.models._write_behind.owners import Owner, forget_schemas
from django_resicache.models._write_behind.superseded import Superseded

from . import first_names
from .equality import is_custom, is_exact
from .reading import Reader

MOST_ROWS = 5000  # In one transaction. Beyond that, whole models are invalidated, which takes constant time.
KEYS_PER_ROW = 3  # Its tag, its entry, and the first release's entry.
MOST_REREAD = 500  # Rows of one statement that write-through loads again.


@dataclass(frozen=True, slots=True)
class Write:
    connection: Any
    model: Any
    pks: list[Any] | None  # Prepared. None: any row.
    values: Mapping[str, list[Any]]  # By column.
    done: bool  # It is known to have changed rows.
    creates: bool = False  # Primary keys that are new.
    exact: bool = False  # No other condition spared any of `pks`.
    inserts: bool = False
    upserts: tuple[str, ...] = ()  # The columns that an insert updates in rows that exist.
    raw: bool = False  # As `loaddata` saves: a child's row, without its parents'.
    deletes: bool = False


def written(write: Write, place: Place) -> None:
    name = write.model._meta.db_table
    for table in registry.cascaded.get(name, ()) if write.deletes else ():
        if engine := engine_for_feature(table.alias):
            _invalidate(table, engine, place, dataclasses.replace(write, pks=None))
    for table in registry.written.get(name, ()):
        if engine := engine_for_feature(table.alias):
            own = write if table.shares_pk(write.model) else dataclasses.replace(write, pks=None)
            if write.inserts and not write.upserts and name != table.name and own.pks is None:
                own = dataclasses.replace(write, pks=[])  # A parent's new row is not yet a row of its child.
            _invalidate(table, engine, place, own)
            if table.bloom and write.creates and name == table.name:
                run(upkeep.note_new_rows(table, engine, write.connection.alias, own.pks))
            if write.done and own.pks:
                _discard_superseded(table, engine, own)
                _reread(table, engine, own)


def invalidation_for(
    table: Table, engine: Engine, place: Place, pks: Iterable[Any] | None, lookups: Mapping[Any, list[Any]] | None
) -> Invalidation:
    """The entries and tags to invalidate. None stands for any row, or any value of the lookups."""
    if pks is None:
        first = first_names.invalidation_for(table, engine, place.alias, None, any_lookup=True)
        return first | Invalidation.of(tags=[table.bulk_tag(engine, place)])
    # Only a new value: its entry may say that there is no such row. An old value's is found out when it is read.
    texts = {field: [text_of(prepare(field, value)) for value in values] for field, values in (lookups or {}).items()}
    texts[table.pk] = [text_of(pk) for pk in pks]
    any_lookup = lookups is None and bool(table.lookups)
    first = first_names.invalidation_for(table, engine, place.alias, texts, any_lookup=any_lookup)
    keys: list[bytes] = []
    tags = [table.lookups_tag(engine, place)] if any_lookup else []
    for field, spellings in texts.items():
        if is_exact(field, place.alias):
            tags += [table.value_tag(engine, place, field, text) for text in spellings]
            # The tag is enough. But this frees the writer's own copy, and spares its readers a wait for a dead load.
            keys += [engine.names.key(table.entry_key(place, field, text)) for text in spellings]
        elif spellings:  # Readers may know the row by other spellings.
            tags.append(table.bulk_tag(engine, place) if field is table.pk else table.lookups_tag(engine, place))
    return first | Invalidation.of(keys=keys, tags=tags)


def _new_lookup_values(table: Table, write: Write) -> dict[Any, list[Any]] | None:
    found = {}
    for field in () if write.deletes else table.lookups:
        if field.model._meta.db_table == write.model._meta.db_table:
            values = [value for value in write.values.get(field.column, ()) if value is not None]
            if field.generated or any(hasattr(value, "resolve_expression") for value in values):
                return None
            found[field] = [
                v.prepare_database_save(field) if hasattr(v, "prepare_database_save") else v for v in values
            ]
        elif write.raw and write.model._meta.db_table == table.name:
            return None  # The new child is found by whatever its parent's row holds.
    return found


def _invalidate(table: Table, engine: Engine, place: Place, write: Write) -> None:
    commits = watching.watcher_of(write.connection).commits
    pks = write.pks
    if pks and len(pks) + commits.count_waiting(engine.runtime) // KEYS_PER_ROW > MOST_ROWS:
        pks = None
    try:
        invalidation = invalidation_for(table, engine, place, pks, _new_lookup_values(table, write))
    except (TypeError, ValueError, ValidationError):  # The statement has failed on this value; let that error be seen.
        invalidation = invalidation_for(table, engine, place, None, None)
    commits.invalidate_after_write(engine.runtime, invalidation)


def _discard_superseded(table: Table, engine: Engine, write: Write) -> None:
    """A value that was written directly is newer than the changes that wait for the same field."""
    if not table.behind or not write.exact or applying.get():
        return
    name = write.model._meta.db_table
    fields = [
        field.name
        for field in table.behind.values()
        if field.model._meta.db_table == name
        and (not write.upserts or field.column in write.upserts)
        and any(not _builds_on(value, field) for value in write.values.get(field.column, ()))
    ]
    if fields or (write.deletes and name == table.queue_model._meta.db_table):
        queue = table.queue(engine, write.connection.alias)
        owner = Owner.of(table, write.connection.alias).name
        rows = {field_changes.name_prepared(pk): fields for pk in write.pks or ()}
        if transaction := watching.open_transaction(write.connection.alias):
            transaction.state(Superseded).fields.update(
                (queue.key, owner, row, field) for row in rows for field in fields
            )

        def discard() -> None:
            with suppress(RedisError):  # Then the older changes are still written, as the docs say.
                run(queue.discard(rows, owner))

        if not watching.on_commit(write.connection.alias, discard):
            discard()


def _builds_on(value: Any, field: Any) -> bool:
    parts = value.flatten() if hasattr(value, "flatten") else ()
    return any(type(part) is Col and part.target.column == field.column for part in parts)


def _reread(table: Table, engine: Engine, write: Write) -> None:
    """Write-through. The entries are deleted by now, so whoever claims them next reads what was committed."""
    settings, database = table.write_through, write.connection.alias
    if not settings or write.deletes or len(write.pks or ()) > MOST_REREAD:
        return
    if write.inserts and write.model._meta.db_table != table.name:
        return
    if is_custom(table.pk):
        return  # We have its keys only as they were prepared, and a reader may spell them otherwise.
    if watching.watcher_of(write.connection).tracker.is_manual:
        return  # The read would begin a transaction that the site doesn't know of.
    # If somebody else is loading, their row is as new as ours would be, but a save should not wait for it.
    eager = dataclasses.replace(settings, policy={**settings.policy, "wait_timeout": 0})

    def load() -> None:
        try:
            Reader(table, eager, table.model, None, database, cacheable=True).warm(write.pks or ())
        except Exception as error:  # The commit stands, and the next read loads the row.
            engine.runtime.events.emit("fill_failed", error=error)

    if not watching.on_commit(database, load):
        load()


def migrated(app_config: Any, using: str, plan: Any = None, **kwargs: Any) -> None:
    """A migration may have run raw SQL, and `manage.py flush`, which has no plan, has emptied the tables."""
    ran_code = any(isinstance(step, RunSQL | RunPython) for migration, _ in plan or () for step in migration.operations)
    upkeep.forget_schemas()
    forget_schemas()
    for table in registry.tables.values() if plan != [] else ():
        if table.model._meta.app_label == app_config.label and (engine := engine_for_feature(table.alias)):
            # A test database is no reason to touch the site's Redis, unless these tests have been reading from it.
            if hasattr(mail, "outbox") and not engine.runtime.events.counts["miss"]:
                continue
            deliver_quietly(engine.runtime, invalidation_for(table, engine, Place.of(connections[using]), None, None))
            if table.bloom and ran_code:
                run(upkeep.note_new_rows(table, engine, using, None))
