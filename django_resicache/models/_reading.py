"""`get_cached` and `in_bulk_cached`, as steps."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from asgiref.sync import sync_to_async
from django.db import connections, models, router
from django.db.models import Subquery
from redis.exceptions import RedisError

from django_resicache._aliases import protected_cache
from django_resicache._core.envelope import Entry
from django_resicache._core.steps import Either, Steps
from django_resicache._runtime import transactions
from django_resicache._runtime.drivers import run
from django_resicache._runtime.loading import Recipe, Timed
from django_resicache._store import bloom
from django_resicache._store.link import PROTECTED_READ, Ahead, batches

from . import _changes, _filters
from ._ledger import Ledger
from ._settings import Settings
from ._tables import Table, folded, is_replica, prepare, text_of

LAST_BATCH = "resicache_last_batch"
MOST_READS = 4

Found = dict[str, Any]  # Instances, by the text of the primary key that was asked for.


def orm(function: Callable[[], Any]) -> Either:
    return Either(function, lambda: sync_to_async(function)())


def primary_for(model: Any, chosen: str | None, hints: Mapping[str, Any]) -> tuple[str, bool]:
    """The database to read, and whether what it gives may be cached. A replica may lag, so its rows may not."""
    if chosen is None:
        return router.db_for_write(model, **hints), True
    if router.routers:
        instance = model.from_db(chosen, (), ())
        if router.db_for_write(model, instance=instance) != chosen:
            return chosen, False
    return chosen, not is_replica(chosen)


class Reader:
    """One call's view of a table. With no queryset, every row is in it."""

    def __init__(
        self, table: Table, settings: Settings, model: Any, queryset: Any, database: str, cacheable: bool
    ) -> None:
        self._table, self._settings, self._model, self._database = table, settings, model, database
        self._queryset, self._pk = queryset, table.model._meta.pk
        self._cache: Any = protected_cache(table.alias)
        # A transaction that has written must see its own rows; and JSON would hand a date back as text.
        self._direct = not (
            cacheable and self._cache and self._cache._calls.config.codec.faithful
        ) or transactions.has_written(database)
        self._test: _filters.Test | None = None
        if queryset is not None and not self._direct:
            try:
                self._test = _filters.test_for(queryset, database)
            except _filters.Unsure:
                self._direct = True

    def get(self, field: Any, value: Any) -> Steps[Any]:
        if isinstance(value, models.Model) and field.is_relation:
            value = getattr(value, field.target_field.attname)
        instance = None
        if value is not None and field is self._pk:
            instance = yield from self._one(value)
        elif value is not None:
            instance = yield from self._by_lookup(field, value)
        if instance is None:
            raise self._missing()
        return instance

    def get_sync(self, field: Any, value: Any) -> Any:
        """`get`, which for a plain row by its key needs just one call, and so no steps."""
        table = self._table
        if self._direct or self._test or table.behind or field is not self._pk or type(value) not in (int, str, UUID):
            return run(self.get(field, value))
        text = text_of(prepare(field, value))
        key = table.key(self._database, field, text)
        recipe = self._recipe({key: text}, {text: value}, None)
        entry = self._cache.get_or_set(key, recipe, self._settings.timeout, tags=table.tag(self._database))
        if not (entry and entry[2]):
            raise self._missing()
        return self._model.from_db(self._database, table.attnames, entry[2])

    def _missing(self) -> Any:
        return self._model.DoesNotExist(f"{self._model._meta.object_name} matching query does not exist.")

    def in_bulk(self, pks: Iterable[Any]) -> Steps[dict[Any, Any]]:
        asked = {text_of(prepare(self._pk, pk)): pk for pk in pks if pk is not None}
        if len({folded(self._pk, self._database, text) for text in asked}) < len(asked):
            self._direct = True  # Two spellings share a key.
        return {instance.pk: instance for instance in (yield from self._rows(asked)).values()} if asked else {}

    def warm(self, pks: Iterable[Any]) -> Steps[None]:
        if not self._direct and self._cache._calls.runtime.protect:
            yield from self._committed({text_of(pk): pk for pk in pks}, None)

    def _one(self, pk: Any) -> Steps[Any]:
        text = text_of(prepare(self._pk, pk))
        return (yield from self._rows({text: pk})).get(text)

    def _by_lookup(self, field: Any, value: Any) -> Steps[Any]:
        """A lookup's entry only points to a row, so that a write has one copy of the row to invalidate."""
        text = text_of(prepare(field, value))
        if not self._direct:
            key = self._table.key(self._database, field, text)
            pointer = yield from self._pointer(key, field, value, text)
            if not pointer:
                return None
            test, self._test = self._test, None
            instance = yield from self._one(pointer[0])
            held = None if instance is None else text_of(prepare(field, getattr(instance, field.attname)))
            if held == text or (held is not None and held == pointer[1]):
                return instance if test is None or test(instance) else None
            # The row has gone or been renamed, which no write could tell this entry.
            yield Either(lambda: self._cache.invalidate(key), lambda: self._cache.ainvalidate(key))
            self._direct = True
        matching = self._own_queryset().filter(**{field.attname: value})
        found = yield orm(lambda: list(matching.order_by()[:1]))
        return (yield from self._one(found[0].pk)) if found and self._table.behind else next(iter(found), None)

    def _pointer(self, key: str, field: Any, value: Any, text: str) -> Steps[tuple[Any, str] | None]:
        def load() -> Any:
            rows = self._everything().filter(**{field.attname: value}).values_list("pk", field.attname)[:1]
            return self._entry(text, next(((pk, text_of(prepare(field, held))) for pk, held in rows), None))

        recipe = Recipe(load, self._settings.policy, lambda entry: self._is_ours(entry) and entry.value[1] == text)
        tags = self._table.tag(self._database), self._table.lookups_tag(self._database)
        pointer: tuple[Any, str] | None = (yield self._call("get_or_set", key, recipe, tags))[2]
        return pointer

    def _rows(self, asked: Mapping[str, Any]) -> Steps[Found]:
        """With their pending changes."""
        if not (self._table.behind and self._cache):
            return (yield from self._committed(asked, None))
        queue = self._table.queue(self._cache._calls, self._database)
        rows = [_changes.row_name(self._table, pk) for pk in asked.values()]
        command = queue.overlay_command(rows)
        superseded = transaction.superseded if (transaction := transactions.open_on(self._database)) else ()
        taken = None
        for _ in range(MOST_READS):
            # The queue is read first. A row that includes a batch taken since then would count its changes twice.
            ahead = Ahead(command)
            found = yield from self._committed(asked, ahead)
            lasts = {text: instance.__dict__.pop(LAST_BATCH, None) or 0 for text, instance in found.items()}
            if not isinstance(ahead.reply, list):
                return found
            overlay = queue.overlay(ahead.reply)
            waiting = [
                text for text, *changes in zip(asked, overlay.in_batch, overlay.pending, strict=True) if any(changes)
            ]
            if overlay.taken == taken or all(lasts.get(text, 0) <= overlay.taken for text in waiting):
                for text, row, in_batch, pending in zip(asked, rows, overlay.in_batch, overlay.pending, strict=True):
                    if text in found:
                        changes = [*(in_batch if lasts[text] < overlay.taken else ()), *pending]
                        _changes.show(
                            self._table,
                            found[text],
                            [c for c in changes if (queue.key, row, c.field) not in superseded],
                        )
                break
            taken = overlay.taken
        return self._inside_filter(found)  # A pending change may have taken a row out of it.

    def _inside_filter(self, found: Found) -> Found:
        return found if self._test is None else {text: row for text, row in found.items() if self._test(row)}

    def _committed(self, asked: Mapping[str, Any], ahead: Ahead | None) -> Steps[Found]:
        if self._direct:
            if ahead:
                with suppress(RedisError):
                    (ahead.reply,) = yield from self._cache._calls.runtime.link.send([ahead.command], PROTECTED_READ)
            found: Found = yield orm(lambda: self._query(self._own_queryset(), asked, lambda row: row.pk))
            return found

        tag = self._table.tag(self._database)
        texts = {self._table.key(self._database, self._pk, text): text for text in asked}
        recipe = self._recipe(texts, asked, ahead)
        if len(texts) == 1:
            entries = [(yield self._call("get_or_set", next(iter(texts)), recipe, tag))]
        else:
            entries = (yield self._call("get_or_set_many", list(texts), recipe, tag)).values()
        return self._inside_filter({entry[1]: self._instance(entry[2]) for entry in entries if entry and entry[2]})

    def _recipe(self, texts: Mapping[str, str], asked: Mapping[str, Any], ahead: Ahead | None) -> Recipe:
        """`texts` is by key. For one key the loader takes no argument, as `get_or_set`'s doesn't."""
        table = self._table

        def load(keys: Sequence[str] | None = None) -> Any:
            wanted = {texts[key]: asked[texts[key]] for key in keys or texts}
            columns = ["pk", *table.attnames, *[LAST_BATCH] * bool(table.behind)]
            rows = self._query(self._everything(), wanted, lambda row: row[0], columns)
            entries = {key: self._entry(texts[key], (row := rows.get(texts[key])) and row[1:]) for key in keys or texts}
            return entries if keys else entries.popitem()[1]

        def accept(entry: Entry) -> bool:
            return self._is_ours(entry) and entry.value[1] in asked

        screen = functools.partial(self._screen, texts) if table.bloom and self._cache._calls.runtime.protect else None
        return Recipe(load, self._settings.policy, accept, False, screen, ahead)

    def _screen(self, texts: Mapping[str, str], keys: Sequence[bytes]) -> Steps[list[bool]]:
        calls = self._cache._calls
        by_final = {calls.names.key(key): folded(self._pk, self._database, text) for key, text in texts.items()}
        try:
            filter_key = self._table.bloom_key(calls, self._database)
            return (yield from bloom.may_exist(calls.runtime.link, filter_key, [by_final[key] for key in keys]))
        except RedisError:
            return [True] * len(keys)

    def _call(self, method: str, keys: Any, recipe: Recipe, tags: Any) -> Either:
        cache, timeout = self._cache, self._settings.timeout
        return Either(
            lambda: getattr(cache, method)(keys, recipe, timeout, tags=tags),
            lambda: getattr(cache, f"a{method}")(keys, recipe, timeout, tags=tags),
        )

    def _entry(self, text: str, content: Any) -> Any:
        if content:
            return self._table.fingerprint, text, tuple(bytes(v) if type(v) is memoryview else v for v in content)
        rules = self._cache._calls.runtime.policy.replace(self._settings.policy)
        return Timed((self._table.fingerprint, text, None), rules.cap_null(int(self._settings.timeout * 1000)))

    def _is_ours(self, entry: Entry) -> bool:
        return type(entry.value) is tuple and entry.value[:1] == (self._table.fingerprint,)

    def _instance(self, values: tuple[Any, ...]) -> Any:
        attnames = self._table.attnames
        instance = self._model.from_db(self._database, attnames, values[: len(attnames)])
        if self._table.behind:
            setattr(instance, LAST_BATCH, values[-1])
        return instance

    def _everything(self) -> Any:
        return models.QuerySet(self._table.model, using=self._database).order_by()

    def _own_queryset(self) -> Any:
        return (models.QuerySet(self._model) if self._queryset is None else self._queryset).using(self._database)

    def _query(
        self, queryset: Any, asked: Mapping[str, Any], pk_of: Callable[[Any], Any], columns: Sequence[str] = ()
    ) -> Found:
        table, database = self._table, self._database
        if table.behind and self._cache:  # In the same statement, so that it says which batches this very row includes.
            ledger = Ledger.objects.filter(pk=table.ledger_name(self._cache._calls, database))
            queryset = queryset.annotate(**{LAST_BATCH: Subquery(ledger.values("batch"))})
        if columns:
            queryset = queryset.values_list(*columns)
        if len(asked) == 1:
            ((text, pk),) = asked.items()
            return dict(zip([text], queryset.filter(pk=pk), strict=False))
        size = connections[database].features.max_query_params or 30_000
        spelled = {folded(self._pk, database, text): text for text in asked}
        found = {}
        for pks in batches(list(asked.values()), max(1, size // len(table.model._meta.pk_fields) - 10)):
            for row in queryset.filter(pk__in=pks):
                text = text_of(prepare(self._pk, pk_of(row)))
                found[text if text in asked else spelled.get(folded(self._pk, database, text), text)] = row
        return found
