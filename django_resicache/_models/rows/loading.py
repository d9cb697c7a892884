"""Gets rows through the cache, and loads the missing ones from the database."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from django.db import connections, models

from django_resicache._backend import fast_path, loads, profilers
from django_resicache._backend.differences import first_difference
from django_resicache._backend.engine import Engine
from django_resicache._backend.fast_path import Handover
from django_resicache._backend.loader import Private, Timed, Verification
from django_resicache._backend.requests import LoadRequest, Mirror, Outcome
from django_resicache._core.load.scope import running_scopes
from django_resicache._core.load.tally import Tally
from django_resicache._core.steps import Steps
from django_resicache._database import location, row_security, schema
from django_resicache._database.sql import classify
from django_resicache._database.vendors import vendor_of
from django_resicache._dependencies import tokens
from django_resicache._models.bloom import upkeep
from django_resicache._models.cached_models import Table
from django_resicache._models.manager_options import Settings
from django_resicache._models.write_behind import overlay
from django_resicache._models.write_behind.overlay import LAST_BATCH
from django_resicache._redis.executor import Command, batches
from django_resicache._tracking.cached_tables import Place
from django_resicache._tracking.equality import is_exact
from django_resicache._tracking.values import prepare, text_of

from . import raw_rows
from .names import RowNames, Tags
from .raw_rows import Row


def in_batches(table: Table, database: str, pks: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """As many primary keys as one query can take."""
    most_params = connections[database].features.max_query_params or 30_000
    return batches(pks, max(1, most_params // len(table.model._meta.pk_fields) - 10))


class Entries:
    """A table's entries, for one call. Each holds a row as the database sent it, or an empty tuple if there is none."""

    def __init__(self, table: Table, settings: Settings, engine: Engine, database: str) -> None:
        self.table, self.engine, self.database, self._settings = table, engine, database, settings
        self.connection = connections[database]
        self._place = Place.of(self.connection)
        self.names = RowNames(table, engine, self._place)
        self.loaded = 0  # How many rows its bulk loads have asked the database for.
        self.is_read = True  # False while rows are only being cached, which counts as neither hits nor misses.
        self.offline = False  # Redis has failed `rows`, and the call should not wait for it again.

    def row(self, text: str, pk: Any) -> Row | None:
        """None if the Bloom filter denies it. A plain hit is answered before a request is built."""
        engine, found = self.engine, None
        if not profilers.is_watching(engine.cache):
            key, tags = self.names.of_row(text)
            found = fast_path.take(fast_path.protected_read(engine, key, version=None, tag_names=(), data_tags=tags))
        if found is None or type(found) is Handover:
            found = loads.load(engine, self._request_for_one(text, pk, extra_read=None), tried=found).value
        else:
            self._count(1)
        row: Row | None = found
        return row

    def _request(self, keys: Sequence[str], loader: Callable[..., Any], mirror: Mirror, **more: Any) -> LoadRequest:
        # A row's own tags are all that it depends on, and all that a load around it needs.
        timeout, policy = self._settings.timeout, self._settings.policy
        if not self.is_read:
            mirror = mirror._replace(is_read=False)
        return LoadRequest(keys, loader, timeout, policy=policy, track=False, mirror=mirror, **more)

    def _request_for_one(self, text: str, pk: Any, extra_read: Command | None) -> LoadRequest:
        key, tags = self.names.of_row(text)
        return self._request(
            [key],
            lambda: self._load_one(text, pk),
            data_tags={key: tags},
            mirror=Mirror(lambda keys: self._may_exist({key: text}, keys), extra_read, bool(self.table.write_through)),
            tally=self._count(1),
            verification=Verification(self._difference),
        )

    def rows(self, asked: Mapping[str, Any], extra_read: Command | None = None) -> Outcome:
        """`asked` and the outcome's values are by text."""
        if len(asked) == 1:
            ((text, pk),) = asked.items()
            outcome = loads.load(self.engine, self._request_for_one(text, pk, extra_read))
            outcome.values = {text: outcome.value}
        else:
            outcome = self._many(asked, extra_read)
        self.offline |= outcome.offline
        return outcome

    def _many(self, asked: Mapping[str, Any], extra_read: Command | None) -> Outcome:
        names = {text: self.names.of_row(text) for text in asked}
        texts = {entry.key: text for text, entry in names.items()}
        request = self._request(
            list(texts),
            functools.partial(self._load_many, texts, asked),
            bulk=True,
            data_tags={entry.key: entry.tags for entry in names.values()},
            mirror=Mirror(functools.partial(self._may_exist, texts), extra_read),
            tally=self._count(len(texts)),
            verification=Verification(self._difference),
        )
        outcome = loads.load(self.engine, request)
        outcome.values = {texts[key]: row for key, row in outcome.values.items()}
        return outcome

    def columns(self, key: str, find: Callable[[], Row], tags: Tags) -> Row:
        """An entry that holds whichever columns `find` gives."""
        request = self._request(
            [key],
            lambda: self._entry(find(), fit=self._is_still_in_place()),
            data_tags={key: tags},
            mirror=Mirror(),
            tally=self._count(1),
        )
        row: Row = loads.load(self.engine, request).value
        return row

    def _count(self, entries: int) -> Tally:
        return self.engine.count_call("model", self.table.label, entries if self.is_read else 0)

    def _difference(self, old: Row | None, new: Row | None) -> str | None:
        """A write-behind row ends with its batch's number, which moves with any row's flush. That is left out."""
        if not (old and new):
            return "whether the row exists" if old or new else None
        columns = zip(self.table.attnames, old, new, strict=False)
        return next((f"the field {name}" for name, one, other in columns if first_difference(one, other)), None)

    def all_rows(self) -> Any:
        """A queryset that no manager has filtered, since all managers share the entries."""
        return models.QuerySet(self.table.model, using=self.database).order_by()

    def _select(self, **condition: Any) -> list[Row]:
        table = self.table
        queryset = overlay.with_last_batch(self.all_rows(), table, self.engine, self.database)
        columns = [*table.attnames, LAST_BATCH] if table.behind else table.attnames
        return raw_rows.fetch(queryset.filter(**condition), columns)

    def _load_one(self, text: str, pk: Any) -> Any:
        row = next(iter(self._select(pk=pk)), ())
        # A column can have a collation that the model doesn't declare. Writers name the row's own spelling.
        misspelled = row and is_exact(self.table.pk, self.database) and self._pk_text(row) != text
        return self._entry(row, fit=not misspelled and self._is_still_in_place())

    def _load_many(self, texts: Mapping[str, str], asked: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
        """`texts` is by key."""
        rows: dict[str, Row] = {}
        for pks in in_batches(self.table, self.database, [asked[texts[key]] for key in keys]):
            rows |= {self._pk_text(row): row for row in self._select(pk__in=pks)}
        self.loaded += len(keys)
        fit, exact = self._is_still_in_place(), is_exact(self.table.pk, self.database)
        # Where spellings may be equal, we can't tell which of them found a row. None leaves those to the caller.
        return {
            key: self._entry(rows.get(texts[key], ()), fit=fit) if exact or texts[key] in rows else Private(None)
            for key in keys
        }

    def _is_still_in_place(self) -> bool:
        """The key was made without asking the server. A reload in the background has another connection, too."""
        connection = connections[self.database]
        if not location.confirm(connection) or (
            vendor_of(connection).has_row_security and not schema.links_of(connection)
        ):
            return False  # It may tell next time, so the table is not given up on.
        if any(row_security.applies_to(connection, classify(name)) for name in self.table.family):
            self.table.secured_in.add(self.database)
            return False
        return Place.of(connection) == self._place

    def _may_exist(self, texts: Mapping[str, str], keys: Sequence[bytes]) -> Steps[list[bool]]:
        """Runs on a miss, before the load. False for a key that the Bloom filter denies. `texts` is by key."""
        if not self.table.bloom:
            return [True] * len(keys)
        engine = self.engine
        by_final_key = {engine.names.key(key): text for key, text in texts.items()}
        missing = [by_final_key[key] for key in keys]
        # A denial is stored nowhere, so a load around this one takes the tokens that the row's creation would end.
        if loads_around := [scope for scope in running_scopes() if scope.has_all_tokens]:
            wanted = {tag: "" for text in missing for tag in self.names.of_row(text).tags}
            if len(wanted) > tokens.MOST_ROW_TAGS:
                wanted = {tags.any: "" for tags in self.table.tags_to_read(engine, self._place)}
            yield from tokens.take(engine.runtime, loads_around, wanted)
        return (yield from upkeep.may_exist(self.table, engine, self._place, missing))

    def _entry(self, row: Row, *, fit: bool) -> Any:
        if not fit:
            return Private(row)
        if row:
            return row
        rules = self.engine.runtime.policy.replace(self._settings.policy)
        return Timed((), rules.cap_null(int(self._settings.timeout * 1000)))

    def _pk_text(self, row: Row) -> str:
        fields = tuple(self.table.model._meta.pk_fields)
        columns = tuple(row[self.table.fields.index(field)] for field in fields)
        values = raw_rows.converter(fields, self.database)(columns, self.connection)
        return text_of(prepare(self.table.pk, values[0] if self.table.pk.column else values))
