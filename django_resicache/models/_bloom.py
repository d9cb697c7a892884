"""Keeping a model's Bloom filter complete. Whenever that is in doubt, the filter is deleted."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.db import models
from redis.exceptions import RedisError

from django_resicache._core.envelope import new_token
from django_resicache._core.steps import Steps
from django_resicache._runtime import transactions
from django_resicache._runtime.calls import Calls
from django_resicache._runtime.drivers import run
from django_resicache._runtime.invalidation import invalidate
from django_resicache._runtime.process import Runtime
from django_resicache._store import bloom

from ._tables import Table, folded, prepare, text_of, twins

ROWS_PER_QUERY = 5000
MOST_REPEATED = 100_000  # Rows that a transaction remembers. One that creates more drops the filter.


@dataclass(frozen=True, slots=True)
class _Add:
    """Adds rows to one filter. None among them stands for rows that are not known."""

    runtime: Runtime
    key: bytes
    shape: bloom.Shape

    def steps(self, rows: list[Any]) -> Steps[None]:
        failure = None
        if None not in rows:
            try:
                yield from bloom.add(self.runtime.link, self.key, self.shape, rows)
                return
            except RedisError as error:
                failure = error
        self.runtime.events.emit("bloom_dropped", error=failure)
        with suppress(RedisError):
            yield from invalidate(self.runtime, [self.key])

    def __call__(self, rows: list[Any]) -> None:
        run(self.steps(rows))


def note_new_rows(table: Table, calls: Calls, database: str, pks: list[Any] | None) -> Steps[None]:
    """Before their transaction commits."""
    assert table.bloom
    for alias in twins(database):
        add = _Add(calls.runtime, table.bloom_key(calls, alias), table.bloom)
        rows = [None] if pks is None else [folded(table.model._meta.pk, alias, text_of(pk)) for pk in pks]
        yield from add.steps(rows)
        # Again at the commit, in case the filter was lost and rebuilt while the rows could not be seen.
        if transaction := transactions.open_on(database):
            repeated = transaction.pending.setdefault(add, set())
            repeated.update(rows if len(repeated) < MOST_REPEATED else [None])


def rebuild(table: Table, calls: Calls, database: str, advance: Callable[[int], object]) -> None:
    """It ends early, with no filter ready, if the filter is dropped or taken over meanwhile."""
    assert table.bloom
    link, key, build, pk = calls.runtime.link, table.bloom_key(calls, database), new_token(), table.model._meta.pk
    run(bloom.begin(link, key, table.bloom, build))
    queryset: Any = (
        models.QuerySet(table.model, using=database)
        .order_by(*(f.attname for f in table.model._meta.pk_fields))
        .values_list("pk", flat=True)
    )
    page = queryset
    while found := list(page[:ROWS_PER_QUERY]):
        rows = [folded(pk, database, text_of(prepare(pk, value))) for value in found]
        if not run(bloom.add(link, key, table.bloom, rows, build)):
            return
        page = queryset.filter(pk__gt=found[-1])
        advance(len(found))
    run(bloom.finish(link, key, build))
