"""`get_cached` and `in_bulk_cached`."""

import functools
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from django.core.cache.backends.base import default_key_func
from django.core.exceptions import ValidationError
from django.db import connections, models, router
from redis.exceptions import RedisError

from django_resicache._aliases import engine_for_feature
from django_resicache._backend import loads
from django_resicache._backend.engine import Engine
from django_resicache._backend.loader import Private, Timed
from django_resicache._backend.requests import LoadRequest, Outcome
from django_resicache._core.events import logger
from django_resicache._core.steps import Steps
from django_resicache._database import identity, watching
from django_resicache._redis.executor import PROTECTED_READ, Command, batches
from django_resicache._runtime.drivers import run
from django_resicache.models._bloom import upkeep
from django_resicache.models._settings import Settings
from django_resicache.models._tables import Place, Table, is_replica, prepare, text_of
from django_resicache.models._write_behind import overlay
from django_resicache.models._write_behind.overlay import LAST_BATCH, Committed, Found

from . import equality, filters, first_names, raw_rows
from .equality import is_custom, is_exact
from .raw_rows import Row

MOST_NAMES = 4096

# The keys and tags of recently read rows. Spelling them out again would add a fifth to a hit.
_names: dict[tuple[object, ...], tuple[str, tuple[bytes, ...]]] = {}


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
    return None


@functools.lru_cache(maxsize=1024)
def _report_once(label: str, reason: str) -> None:
    logger.warning("A CachedManager of %s reads from the database, not the cache, because %s.", label, reason)


class Reader:
    """One call's view of a table. With no queryset, every row is in it.

    An entry holds a row as the database sent it, or an empty tuple if there is none.
    """

    def __init__(
        self, table: Table, settings: Settings, model: Any, queryset: Any, database: str, cacheable: bool
    ) -> None:
        self._table, self._settings, self._model, self._database = table, settings, model, database
        self._queryset, self._pk = queryset, table.pk
        engine: Any = engine_for_feature(table.alias)
        self._engine: Engine = engine
        self._first_texts: dict[str, str] = {}  # How the first release spelled the values of custom fields.
        self._test: filters.Test | None = None
        # A transaction that has written must see its own rows.
        self._direct = not (cacheable and engine) or watching.has_written(database) or not self._can_cache()
        if engine and not self._direct:
            self._connection = connections[database]
            self._place = Place.of(self._connection)

    def _can_cache(self) -> bool:
        reason = table_obstacle(self._table)
        if not self._engine.config.codec.faithful:
            reason = "the cache's serializer changes types"  # JSON would hand a date back as text.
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
            self._direct, pks = True, list(found)
        asked = {text_of(prepare(self._pk, pk)): pk for pk in pks}
        instances = {instance.pk: instance for instance in self._rows(asked).values()} if asked else {}
        self._set_fetch_mode(instances.values())
        return instances

    def warm(self, pks: Iterable[Any]) -> None:
        if not self._direct and self._engine.protects:
            self._committed({text_of(pk): pk for pk in pks}, None)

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
        if not is_custom(field) or hasattr(value, "resolve_expression"):
            return text_of(prepare(field, value))
        question = None if self._direct else equality.question(self._table.model, field, value, self._database)
        if question is None:
            self._direct = True
            return ""
        with suppress(TypeError, ValueError, ValidationError):
            if question.reveals(first_text := text_of(prepare(field, value))):
                self._first_texts[question.digest] = first_text
        if field is self._pk and question.digest not in self._first_texts:
            self._direct = True  # The first release's writes couldn't end its entry.
        return question.digest

    def _table_tags(self) -> tuple[bytes, ...]:
        table, engine = self._table, self._engine
        return table.bulk_tag(engine, self._place), first_names.tag(engine, "table", table, self._database)

    def _value_tags(self, field: Any, text: str) -> tuple[bytes, ...]:
        table, engine, database = self._table, self._engine, self._database
        if is_exact(field, database):
            first = first_names.row_tag(engine, table, database, field, text)
            return first, table.value_tag(engine, self._place, field, text)
        first_text = self._first_texts.get(text) if is_custom(field) else text
        return () if first_text is None else (first_names.row_tag(engine, table, database, field, first_text),)

    def _one(self, pk: Any) -> Any:
        text = self._text(self._pk, pk)
        if self._direct or self._table.behind:
            return self._rows({text: pk}).get(text)
        return self._cached_one(text, pk, None).found.get(text)

    def _row_names(self, text: str) -> tuple[str, tuple[bytes, ...]]:
        """The row's key, and its tags: the table's two, and then its own."""
        cache = self._engine.cache
        identity = self._table, self._place, text, cache.key_prefix, cache.version, type(self._engine.runtime.topology)
        fixed = cache.key_func is default_key_func  # A site's function may give another key at each call.
        if fixed and (known := _names.get(identity)):
            return known
        names = (
            self._table.entry_key(self._place, self._pk, text),
            self._table_tags() + self._value_tags(self._pk, text),
        )
        if len(_names) >= MOST_NAMES:
            _names.clear()
        if fixed and len(text) <= 100:
            _names[identity] = names
        return names

    def _fetch(self, request: LoadRequest) -> Outcome:
        request.timeout, request.policy = self._settings.timeout, self._settings.policy
        return loads.load(self._engine, request)

    def _cached_one(self, text: str, pk: Any, read_queue: Command | None) -> Committed:
        key, tags = self._row_names(text)
        request = LoadRequest(
            [key],
            functools.partial(self._load, {key: text}, {text: pk}),
            data_tags={key: tags},
            may_exist=functools.partial(self._may_exist, {key: text}, {key: tags[2:]}),
            extra_read=read_queue,
        )
        outcome = self._fetch(request)
        found = {text: self._instance(row)} if (row := outcome.values[key]) else {}
        return Committed(self._inside_filter(found), outcome.extra_reply)

    def _by_lookup(self, field: Any, value: Any) -> Any:
        """A lookup's entry only points to a row, so that a write has one copy of the row to invalidate."""
        text = self._text(field, value)
        if not self._direct:
            key = self._table.entry_key(self._place, field, text)
            pointer = self._pointer(key, field, text, value)
            if not pointer:
                return None
            *pk, held = raw_rows.converter((*self._pk_fields(), field), self._database)(pointer, self._connection)
            test, self._test = self._test, None
            instance = self._one(pk[0] if self._pk.column else tuple(pk))
            if instance is not None and getattr(instance, field.attname) == held:
                return instance if test is None or test(instance) else None
            # The row has gone or been renamed, which no write could tell this entry.
            run(self._engine.invalidate([key, f"{key}:absent"]))
            self._direct = True
        found = list(self._own_queryset().filter(**{field.attname: value}).order_by()[:1])
        return self._one(found[0].pk) if found and self._table.behind else next(iter(found), None)

    def _pk_fields(self) -> Sequence[Any]:
        fields: Sequence[Any] = self._table.model._meta.pk_fields
        return fields

    def _pointer(self, key: str, field: Any, text: str, value: Any) -> Row:
        """The primary key of the row that the value finds, and what its column holds."""

        def find() -> Row:
            matching = self._everything().filter(**{field.attname: value})[:1]
            columns = [column.attname for column in (*self._pk_fields(), field)]
            # A lookup may be the key's own column, which a query selects only once.
            distinct = list(dict.fromkeys(columns))
            rows = raw_rows.fetch(matching, distinct)
            return tuple(rows[0][distinct.index(name)] for name in columns) if rows else ()

        def load() -> Any:
            return self._entry(find(), fit=self._is_still_in_place())

        def read(key: str, tags: tuple[bytes, ...]) -> Row:
            may_exist = functools.partial(self._may_exist, {}, {key: own_tags})
            pointer: Row = self._fetch(
                LoadRequest([key], load, data_tags={key: tags + own_tags}, may_exist=may_exist)
            ).value
            return pointer

        table, engine, own_tags = self._table, self._engine, self._value_tags(field, text)
        any_value = table.lookups_tag(engine, self._place), first_names.tag(engine, "lookups", table, self._database)
        if is_exact(field, self._database):
            return read(key, self._table_tags() + any_value)
        # Any write to the column may make a row that this value finds. That ends only the news that there is none:
        # a pointer to a row is checked against the row.
        if pointer := read(key, self._table_tags()):
            return pointer
        # A secret value has no tag that the first release's writes would end.
        pointer = read(f"{key}:absent", self._table_tags() + any_value) if own_tags else find()
        if pointer:
            run(self._engine.invalidate([key]))
        return pointer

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

        if len(asked) == 1:
            ((text, pk),) = asked.items()
            return self._cached_one(text, pk, read_queue)

        texts, tags = {}, {}
        for text in asked:
            key, key_tags = self._row_names(text)
            texts[key], tags[key] = text, key_tags
        request = LoadRequest(
            list(texts),
            functools.partial(self._load, texts, asked),
            bulk=True,
            data_tags=tags,
            may_exist=functools.partial(self._may_exist, texts, {key: own[2:] for key, own in tags.items()}),
            extra_read=read_queue,
        )
        outcome = self._fetch(request)
        rows = outcome.values
        found = self._inside_filter({texts[key]: self._instance(row) for key, row in rows.items() if row})
        if not is_exact(self._pk, self._database):
            found = self._from_database({text: asked[text] for key, text in texts.items() if rows[key] is None}) | found
        return Committed(found, outcome.extra_reply)

    def _load(self, texts: Mapping[str, str], asked: Mapping[str, Any], keys: Sequence[str] | None = None) -> Any:
        """`texts` is by key. For one key it gets no `keys`, and gives just that entry, as `get_or_set` expects."""
        table = self._table
        queryset, columns = (
            overlay.with_last_batch(self._everything(), table, self._engine, self._database),
            table.attnames,
        )
        if table.behind:
            columns = [*columns, LAST_BATCH]
        if keys is None:
            (pk,) = asked.values()
            row = next(iter(raw_rows.fetch(queryset.filter(pk=pk), columns)), ())
            # A column can have a collation that the model doesn't declare. Writers name the row's own spelling.
            misspelled = row and is_exact(self._pk, self._database) and self._pk_text(row) not in asked
            return self._entry(row, fit=not misspelled and self._is_still_in_place())

        rows: dict[str, Row] = {}
        for pks in self._batches([asked[texts[key]] for key in keys]):
            rows |= {self._pk_text(row): row for row in raw_rows.fetch(queryset.filter(pk__in=pks), columns)}
        fit, exact = self._is_still_in_place(), is_exact(self._pk, self._database)
        # Where spellings may be equal, we can't tell which of them found a row. None leaves those to the caller.
        return {
            key: self._entry(rows.get(texts[key], ()), fit=fit) if exact or texts[key] in rows else Private(None)
            for key in keys
        }

    def _is_still_in_place(self) -> bool:
        """The key was made without asking the server. A reload in the background has another connection, too."""
        connection = connections[self._database]
        identity.confirm(connection)
        return Place.of(connection) == self._place

    def _may_exist(
        self, texts: Mapping[str, str], tags: Mapping[str, tuple[bytes, ...]], keys: Sequence[bytes]
    ) -> Steps[list[bool]]:
        """Runs on a miss, before the load. False for a key that the Bloom filter denies."""
        engine = self._engine
        by_final = {engine.names.key(key): key for key in tags}
        missing = [by_final[key] for key in keys]
        if engine.runtime.policy.replace(self._settings.policy).stale_if_error:
            with suppress(RedisError):
                yield from first_names.make_room(engine, [tag for key in missing for tag in tags[key][:1]])
        if not (texts and self._table.bloom):
            return [True] * len(keys)
        return (yield from upkeep.may_exist(self._table, engine, self._place, [texts[key] for key in missing]))

    def _entry(self, row: Row, *, fit: bool) -> Any:
        if not fit:
            return Private(row)
        if row:
            return row
        rules = self._engine.runtime.policy.replace(self._settings.policy)
        return Timed((), rules.cap_null(int(self._settings.timeout * 1000)))

    def _pk_text(self, row: Row) -> str:
        fields = tuple(self._pk_fields())
        columns = tuple(row[self._table.fields.index(field)] for field in fields)
        values = raw_rows.converter(fields, self._database)(columns, self._connection)
        return text_of(prepare(self._pk, values[0] if self._pk.column else values))

    def _instance(self, row: Row) -> Any:
        table = self._table
        values = raw_rows.converter(table.fields, self._database)(row, self._connection)
        instance = self._model.from_db(self._database, table.attnames, values)
        if table.behind:
            setattr(instance, LAST_BATCH, row[-1])
        return instance

    def _everything(self) -> Any:
        return models.QuerySet(self._table.model, using=self._database).order_by()

    def _own_queryset(self) -> Any:
        return (models.QuerySet(self._model) if self._queryset is None else self._queryset).using(self._database)

    def _batches(self, pks: Sequence[Any]) -> Iterator[Sequence[Any]]:
        most_params = connections[self._database].features.max_query_params or 30_000
        return batches(pks, max(1, most_params // len(self._pk_fields()) - 10))

    def _from_database(self, asked: Mapping[str, Any]) -> Found:
        queryset = overlay.with_last_batch(self._own_queryset(), self._table, self._engine, self._database)
        if len(asked) == 1:
            ((text, pk),) = asked.items()
            return dict(zip([text], queryset.filter(pk=pk), strict=False))
        instances = (row for pks in self._batches(list(asked.values())) for row in queryset.filter(pk__in=pks))
        return {text_of(prepare(self._pk, instance.pk)): instance for instance in instances}
