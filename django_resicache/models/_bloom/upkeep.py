"""Keeping a model's Bloom filter complete. Whenever that is in doubt, the filter is deleted."""

import functools
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.db import connections, models
from redis.exceptions import RedisError

from django_resicache._backend.engine import Engine
from django_resicache._core.steps import Steps
from django_resicache._database import identity, watching
from django_resicache._database.transactions import Outcome, TransactionState
from django_resicache._runtime.drivers import run
from django_resicache._runtime.invalidation import Invalidation, deliver
from django_resicache._runtime.process import Runtime
from django_resicache.models._rows import first_names
from django_resicache.models._rows.equality import is_exact
from django_resicache.models._tables import Place, Table, prepare, text_of
from django_resicache.models._write import Write

from . import bitmap

ROWS_PER_QUERY = 5000
SCHEMA_MEMORY_S = 60  # For how long a reader takes a table to stay in its schema.
MOST_REPEATED = 100_000  # Rows that a transaction remembers. One that creates more drops the filter.


@dataclass(frozen=True, slots=True)
class _Add:
    """Adds rows to one filter. None among them stands for rows that are not known."""

    runtime: Runtime
    key: bytes
    shape: bitmap.Shape
    first_key: bytes  # The first release's filter, which won't get these rows.

    def steps(self, rows: list[Any]) -> Steps[None]:
        failure = None
        if None not in rows:
            try:
                yield from bitmap.add(self.runtime.executor, self.key, self.shape, rows)
                yield from bitmap.doubt(self.runtime.executor, self.first_key)
                return
            except RedisError as error:
                failure = error
        self.runtime.events.emit("bloom_dropped", error=failure)
        with suppress(RedisError):
            yield from deliver(self.runtime, Invalidation.of(tags=[self.key, self.first_key]))


class _NewRows(TransactionState):
    """The rows that a transaction has created, to add again when it commits."""

    def __init__(self) -> None:
        self.by_filter: dict[_Add, set[str | None]] = {}

    def ended(self, outcome: Outcome) -> None:
        if outcome is not Outcome.ROLLED_BACK:
            for add, rows in self.by_filter.items():
                run(add.steps(list(rows)))


def _first_key(table: Table, engine: Engine, database: str) -> bytes:
    """The first release's writers add rows only to this filter. So while it exists, ours may be incomplete."""
    return first_names.tag(engine, "bloom", table, database)


@functools.lru_cache(maxsize=4096)
def _schema_holding(table: Table, place: Place, period: int) -> str:
    return identity.schema_holding(connections[place.alias], table.name)


def forget_schemas() -> None:
    _schema_holding.cache_clear()


def may_exist(table: Table, engine: Engine, place: Place, texts: Sequence[str]) -> Steps[list[bool]]:
    if is_exact(table.pk, place.alias):  # Otherwise a row may be found by a spelling that the filter never saw.
        schema = _schema_holding(table, place, int(time.monotonic() // SCHEMA_MEMORY_S))
        key, source = table.bloom_key_in(engine, place.alias, place.name, schema), _source(place.alias)
        with suppress(RedisError):
            first_key = _first_key(table, engine, place.alias)
            return (yield from bitmap.may_exist(engine.runtime.executor, key, texts, source, unless=first_key))
    return [True] * len(texts)


def is_ready(table: Table, engine: Engine, database: str) -> Steps[bool]:
    """Whether readers on this connection get answers from the filter."""
    executor, key, first_key = (
        engine.runtime.executor,
        table.bloom_key(engine, database),
        _first_key(table, engine, database),
    )
    return is_exact(table.pk, database) and (yield from bitmap.is_trusted(executor, key, _source(database), first_key))


def _source(database: str) -> str:
    return identity.database_of(connections[database])


def note_write(table: Table, engine: Engine, write: Write) -> None:
    if table.bloom and write.creates and write.model._meta.db_table == table.name:
        run(note_new_rows(table, engine, write.connection.alias, write.pks))


def note_new_rows(table: Table, engine: Engine, database: str, pks: list[Any] | None) -> Steps[None]:
    """Before their transaction commits."""
    assert table.bloom
    connection = connections[database]
    name, schema = identity.name_of(connection), identity.schema_holding(connection, table.name)
    rows = [None] if pks is None else [text_of(pk) for pk in pks]
    for alias in first_names.twins(database):
        key = table.bloom_key_in(engine, alias, name, schema)
        add = _Add(engine.runtime, key, table.bloom, _first_key(table, engine, alias))
        yield from add.steps(rows)
        # Again at the commit, in case the filter was lost and rebuilt while the rows could not be seen.
        if transaction := watching.open_transaction(database):
            repeated = transaction.state(_NewRows).by_filter.setdefault(add, set())
            repeated.update(rows if len(repeated) < MOST_REPEATED else [None])


def rebuild(table: Table, engine: Engine, database: str, advance: Callable[[int], object]) -> None:
    """It ends early, with no filter ready, if the filter is dropped or taken over meanwhile."""
    assert table.bloom
    executor, key, build = (
        engine.runtime.executor,
        table.bloom_key(engine, database),
        bitmap.new_build(_source(database)),
    )
    run(bitmap.begin(executor, key, table.bloom, build))
    run(deliver(engine.runtime, Invalidation.of(tags=[_first_key(table, engine, database)])))
    queryset: Any = (
        models.QuerySet(table.model, using=database)
        .order_by(*(f.attname for f in table.model._meta.pk_fields))
        .values_list("pk", flat=True)
    )
    page = queryset
    while found := list(page[:ROWS_PER_QUERY]):
        rows = [text_of(prepare(table.pk, value)) for value in found]
        if not run(bitmap.add(executor, key, table.bloom, rows, build)):
            return
        page = queryset.filter(pk__gt=found[-1])
        advance(len(found))
    run(bitmap.finish(executor, key, build))
