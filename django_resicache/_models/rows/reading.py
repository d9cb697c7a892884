"""`get_cached` and `in_bulk_cached`: chooses between the cache and the database, and makes the instances."""

import functools
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from django.db import connections, models, router
from redis.exceptions import RedisError

from django_resicache._aliases import engine_for_feature
from django_resicache._backend.engine import Engine
from django_resicache._core.events import logger
from django_resicache._database import hooks, vendors
from django_resicache._models.cached_models import Table, is_replica
from django_resicache._models.manager_options import Settings
from django_resicache._models.write_behind import overlay
from django_resicache._models.write_behind.overlay import LAST_BATCH, Committed, Found
from django_resicache._redis.executor import PROTECTED_READ, Command
from django_resicache._runtime.drivers import run
from django_resicache._tracking.equality import is_custom, is_exact
from django_resicache._tracking.values import prepare, text_of

from . import enclosing, filters, lookups, raw_rows
from .loading import Entries, in_batches
from .raw_rows import Row

ROWS_PER_BATCH = 500  # Their leases are held together, and other readers of those rows wait for that long.
MOST_LOADED = 10_000  # By one `in_bulk_cached`. Storing a row costs several times what querying it does.


def primary_for(model: Any, chosen: str | None, hints: Mapping[str, Any]) -> tuple[str, bool]:
    """The database to read, and whether what it gives may be cached. A replica may lag, so its rows may not."""
    if chosen is None:
        return router.db_for_write(model, **hints), True
    if router.routers:
        instance = model.from_db(chosen, (), ())
        if router.db_for_write(model, instance=instance) != chosen:
            return chosen, False
    return chosen, not is_replica(chosen)


def table_obstacle(table: Table) -> str | None:
    """Why no manager of this model can use the cache."""
    if table.computed:
        return f'the query itself computes the field "{table.computed[0]}", and may be decrypting it'
    if is_custom(table.pk):
        return "its primary key is a custom field, so only the database can tell which row a value finds"
    return None


@functools.lru_cache(maxsize=1024)
def _report_once(label: str, reason: str) -> None:
    logger.warning("A CachedManager of %s reads from the database, not the cache, because %s.", label, reason)


class Reader:
    """One call's view of a table. With no queryset, every row is in it."""

    def __init__(
        self, table: Table, settings: Settings, model: Any, queryset: Any, database: str, cacheable: bool
    ) -> None:
        self._table, self._model, self._database = table, model, database
        self._queryset, self._pk = queryset, table.pk
        engine: Any = engine_for_feature(table.alias)
        self._engine: Engine = engine
        self._test: filters.Test | None = None
        # A transaction that has written must see its own rows.
        self._direct = not (cacheable and engine) or hooks.has_written(database) or not self._can_cache()
        if engine and not self._direct:
            self._entries = Entries(table, settings, engine, database)

    def _can_cache(self) -> bool:
        reason = table_obstacle(self._table)
        if not self._engine.config.codec.faithful:
            reason = "the cache's serializer changes types"  # JSON would hand a date back as text.
        if not vendors.is_tested(connections[self._database]):
            reason = "writes to this kind of database are not followed"
        if self._database in self._table.secured_in:
            reason = "row-level security gives each session other rows"
        if not reason and self._queryset is not None:
            try:
                self._test = filters.test_for(self._queryset, self._database)
            except filters.Unsure as unsure:
                reason = str(unsure)
        if reason:
            _report_once(self._model._meta.label, reason)
        return not reason

    def get(self, field: Any, value: Any) -> Any:
        if field.is_relation and isinstance(value, models.Model):
            value = getattr(value, field.target_field.attname)
        instance = None
        if value is not None:
            instance = self._one(value) if field is self._pk else self._by_lookup(field, value)
        if instance is None:
            raise self._model.DoesNotExist(f"{self._model._meta.object_name} matching query does not exist.")
        if self._queryset is not None:
            self._set_fetch_mode([instance])
        return instance

    def in_bulk(self, pks: Iterable[Any]) -> dict[Any, Any]:
        pks = [pk for pk in pks if pk is not None]
        if is_custom(self._pk):  # Its `in` need not agree with its `exact`, so only the database can answer.
            found: dict[Any, Any] = self._own_queryset().in_bulk(pks)
            if not self._table.behind:
                return found
            pks = list(found)
        remaining = iter({text_of(prepare(self._pk, pk)): pk for pk in pks}.items())
        instances: dict[Any, Any] = {}
        while batch := dict(islice(remaining, None if self._direct else ROWS_PER_BATCH)):
            instances |= {instance.pk: instance for instance in self._rows(batch).values()}
            # The rest is only queried. The next call finds these rows cached, and so gets further.
            self._direct = self._direct or self._entries.offline or self._entries.loaded >= MOST_LOADED
        self._set_fetch_mode(instances.values())
        return instances

    def warm(self, pks: Iterable[Any]) -> None:
        """Cache the rows with these primary keys, which have been prepared."""
        if self._direct or not self._engine.protects:
            return
        self._entries.is_read = False
        remaining = iter({text_of(pk): pk for pk in pks}.items())
        while not self._entries.offline and (batch := dict(islice(remaining, ROWS_PER_BATCH))):
            self._entries.rows(batch)

    def _set_fetch_mode(self, instances: Iterable[Any]) -> None:
        """From Django 6.1, a queryset tells its instances how to fetch what they lack, and who their peers are."""
        if mode := getattr(self._queryset, "_fetch_mode", None):
            peers = [weakref.ref(instance) for instance in instances] if mode.track_peers else ()
            for instance in instances:
                instance._state.fetch_mode = mode
                if mode.track_peers:
                    instance._state.peers = peers

    def _text(self, field: Any, value: Any) -> str:
        """What stands for the value in its entry's key."""
        if is_custom(field) and not hasattr(value, "resolve_expression"):
            self._direct = True  # Its own code decides which row the value finds, and may be keeping the value secret.
            return ""
        return text_of(prepare(field, value))

    def _one(self, pk: Any) -> Any:
        text = self._text(self._pk, pk)
        if self._direct or self._table.behind:
            return self._rows({text: pk}).get(text)
        if not (row := self._entries.row(text, pk)):
            return None
        instance = self._instance(row)
        return instance if self._test is None or self._test(instance) else None

    def _by_lookup(self, field: Any, value: Any) -> Any:
        text = self._text(field, value)
        if not self._direct:
            test, self._test = self._test, None  # A row outside the filter still tells who holds the value.
            for _ in range(2):  # The first try drops an outdated entry, and the second stores the right one.
                with suppress(lookups.Outdated):
                    instance = lookups.find(self._entries, field, text, value, read_row=self._one)
                    return instance if instance is None or test is None or test(instance) else None
            self._direct = True
        found = list(self._own_queryset().filter(**{field.attname: value}).order_by()[:1])
        return self._one(found[0].pk) if found and self._table.behind else next(iter(found), None)

    def _rows(self, asked: Mapping[str, Any]) -> Found:
        """With their pending changes."""
        if not (self._table.behind and self._engine):
            return self._committed(asked, None).found
        read = functools.partial(self._committed, asked)
        found = overlay.with_pending_changes(self._table, self._engine, self._database, asked, read)
        return self._inside_filter(found)  # A pending change may have taken a row out of it.

    def _inside_filter(self, found: Found) -> Found:
        return found if self._test is None else {text: row for text, row in found.items() if self._test(row)}

    def _committed(self, asked: Mapping[str, Any], read_queue: Command | None) -> Committed:
        if self._direct:
            reply = None
            if read_queue:
                with suppress(RedisError):
                    (reply,) = run(self._engine.runtime.executor.send([read_queue], PROTECTED_READ))
            return Committed(self._from_database(asked), reply)

        outcome = self._entries.rows(asked, read_queue)
        rows = outcome.values
        found = self._inside_filter({text: self._instance(row) for text, row in rows.items() if row})
        # For an exact key, None is a Bloom filter's denial. For any other, only a query of its own can tell.
        if None in rows.values() and not is_exact(self._pk, self._database):
            undecided = {text: asked[text] for text, row in rows.items() if row is None}
            found = self._from_database(undecided) | found
        return Committed(found, outcome.extra_reply)

    def _instance(self, row: Row) -> Any:
        table = self._table
        values = raw_rows.row_converter(table, self._database)(row, self._entries.connection)
        instance = self._model.from_db(self._database, table.attnames, values)
        if table.behind:
            setattr(instance, LAST_BATCH, row[-1])
        return instance

    def _own_queryset(self) -> Any:
        """For a query that passes the cache by."""
        if self._engine:
            enclosing.follow_table(self._table, self._engine, self._database)
        return (models.QuerySet(self._model) if self._queryset is None else self._queryset).using(self._database)

    def _from_database(self, asked: Mapping[str, Any]) -> Found:
        queryset = overlay.with_last_batch(self._own_queryset(), self._table, self._engine, self._database)
        if len(asked) == 1:
            ((text, pk),) = asked.items()
            return dict(zip([text], queryset.filter(pk=pk), strict=False))
        batches = in_batches(self._table, self._database, list(asked.values()))
        instances = (row for pks in batches for row in queryset.filter(pk__in=pks))
        return {text_of(prepare(self._pk, instance.pk)): instance for instance in instances}
