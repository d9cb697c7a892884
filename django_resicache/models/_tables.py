"""The cached models: their keys, their shapes, and which database writes concern them."""

import datetime
import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, models

from django_resicache._core.digests import digest
from django_resicache._runtime.calls import Calls
from django_resicache._store.behind import Queue
from django_resicache._store.names import BEHIND

from . import _settings
from ._settings import Settings

_READABLE = re.compile(r"[\w.-]{1,64}", re.ASCII)


def text_of(prepared: Any) -> str:
    """One spelling for a key's value, given as the field prepares it for a query."""
    if type(prepared) in (int, str):
        return str(prepared)
    if isinstance(prepared, tuple):
        return repr([text_of(part) for part in prepared])
    if isinstance(prepared, Decimal):
        return f"{prepared:f}".rstrip("0").rstrip(".") if "." in f"{prepared:f}" else f"{prepared:f}"
    if isinstance(prepared, datetime.datetime) and prepared.tzinfo:
        return str(prepared.astimezone(datetime.timezone.utc))
    return bytes(prepared).hex() if isinstance(prepared, bytes | memoryview) else str(prepared)


def prepare(field: Any, value: Any) -> Any:
    if hasattr(value, "resolve_expression"):
        raise TypeError(f"{field.model._meta.label}.{field.name}: a cached row is found by a value, not an expression.")
    if field.column is None:  # A composite primary key.
        return tuple(prepare(part, item) for part, item in zip(field.fields, value, strict=True))
    return field.get_prep_value(value)


def _column_of(field: Any) -> Any:
    return _column_of(field.target_field) if field.is_relation else field


@functools.cache
def _ignores_case(field: Any, database: str) -> bool:
    column, connection = _column_of(field), connections[database]
    if not isinstance(column, models.CharField | models.TextField):
        return False
    return connection.vendor == "mysql" or bool(column.db_collation) or column.db_type(connection) == "citext"


def folded(field: Any, database: str, text: str) -> str:
    """Spellings that the database may take as equal get one key, so that a write to one invalidates them all."""
    if not _ignores_case(field, database):
        return text
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter)).rstrip()


def twins(database: str) -> list[str]:
    """The aliases that may reach the same data, as a direct and a pooled connection do."""
    entries = connections.settings
    name = entries[database]["NAME"]
    return [alias for alias, entry in entries.items() if alias == database or (name and entry["NAME"] == name)]


class Table:
    """One concrete model in one cache. Its managers, and its proxies' managers, all share the entries."""

    def __init__(self, model: Any, alias: str, all_settings: Sequence[Settings]) -> None:
        meta = model._meta
        self.model, self.alias, self.name = model, alias, meta.db_table
        self.attnames = [field.attname for field in meta.concrete_fields]
        known = {name: field for field in meta.concrete_fields for name in (field.name, field.attname)}
        self.lookups = {known[name] for s in all_settings for name in s.lookups if name in known} - {meta.pk}
        self.behind = {known[name].name: known[name] for s in all_settings for name in s.write_behind if name in known}
        names = {
            name: field
            for name, field in known.items()
            if field in self.lookups or (field.primary_key and self.shares_pk(field.model))
        }
        self.findable = {name: field if field in self.lookups else meta.pk for name, field in names.items()} | {
            "pk": meta.pk
        }
        self.bloom = next((s.bloom for s in all_settings if s.bloom), None)
        self.write_through = next((s for s in all_settings if s.strategy == "write-through"), None)
        self.problems = [problem for s in all_settings for problem in _settings.problems(model, s)]
        shapes = [(f.attname, f.column, type(f).__name__, f.null, f.max_length) for f in meta.concrete_fields]
        precision = [getattr(field, "decimal_places", None) for field in meta.concrete_fields]
        self.fingerprint = digest(repr((shapes, precision, bool(self.behind))))[:12]
        # A parent and its child must share the queue for the parent's fields.
        owners = {field.model._meta.concrete_model for field in self.behind.values()}
        self.queue_model = owners.pop() if len(owners) == 1 and self.shares_pk(next(iter(owners))) else model

    def require_valid(self) -> None:
        if self.problems:
            raise ImproperlyConfigured(self.problems[0].msg)

    def shares_pk(self, model: Any) -> bool:
        """Whether a row of that model, which is this one or a parent, has the same primary key."""
        field = self.model._meta.pk
        while field.model._meta.db_table != model._meta.db_table:
            if not (field.is_relation and field.remote_field.parent_link):
                return False
            field = field.target_field
        return bool(field.primary_key)

    def key(self, database: str, field: Any, text: str) -> str:
        if field is self.model._meta.pk and text.isascii() and text.isdigit() and len(text) <= 64:
            return f"resicache.row.{database}.{self.name}:{text}"  # Nearly every key, and nothing below changes it.
        text = folded(field, database, text)
        column = f".{field.column}" if field in self.lookups else ""
        return (
            f"resicache.row.{database}.{self.name}{column}:{text if _READABLE.fullmatch(text) else '#' + digest(text)}"
        )

    def tag(self, database: str) -> str:
        return f"resicache.table.{database}.{self.name}"

    def lookups_tag(self, database: str) -> str:
        return f"resicache.lookups.{database}.{self.name}"

    def bloom_key(self, calls: Calls, database: str) -> bytes:
        # Named as a tag, so that `clear()` and the journal delete it. A filter that is missing answers "maybe".
        return calls.tags(f"resicache.bloom.{database}.{self.name}")[0]

    def queue(self, calls: Calls, database: str) -> Queue:
        name = f"{database}.{self.queue_model._meta.db_table}"
        return Queue(calls.runtime.link, calls.names.shared() + BEHIND + name.encode())

    def ledger_name(self, calls: Calls, database: str) -> str:
        return digest(self.queue(calls, database).key.decode())


class Registry:
    def __init__(self) -> None:
        self._declared: dict[tuple[Any, str], list[Settings]] = defaultdict(list)

    def declare(self, model: Any, manager: Settings) -> None:
        self._declared[model._meta.concrete_model, manager.alias].append(manager)
        self.forget()

    def forget(self) -> None:
        """A new model may point to a cached one."""
        for name in ("tables", "written", "cascaded"):
            vars(self).pop(name, None)

    @functools.cached_property
    def tables(self) -> dict[tuple[Any, str], Table]:
        return {(model, alias): Table(model, alias, found) for (model, alias), found in self._declared.items()}

    @functools.cached_property
    def written(self) -> dict[str, list[Table]]:
        """By database table, so that a write through any model of it is seen, even a migration's."""
        found = defaultdict(list)
        for table in self.tables.values():
            for name in {model._meta.db_table for model in (table.model, *table.model._meta.all_parents)}:
                found[name].append(table)
        return dict(found)

    @functools.cached_property
    def cascaded(self) -> dict[str, list[Table]]:
        """Those whose rows the database itself may change when a row of that table is deleted."""
        found = defaultdict(list)
        for table in self.tables.values():
            for name in set(_cascade_sources(table.model, set())):
                found[name].append(table)
        return dict(found)


def _cascade_sources(model: Any, seen: set[Any]) -> Iterator[str]:
    seen.add(model)
    for field in model._meta.concrete_fields:
        if not field.is_relation or isinstance(field.related_model, str):
            continue
        # DO_NOTHING is how a site says that the database has a rule of its own.
        rule = field.remote_field.on_delete
        if rule is models.DO_NOTHING or type(rule).__name__ == "DatabaseOnDelete":
            yield field.related_model._meta.db_table
            if field.related_model not in seen:
                yield from _cascade_sources(field.related_model, seen)


registry = Registry()


def is_replica(database: str) -> bool:
    return bool(settings.DATABASES[database].get("TEST", {}).get("MIRROR"))
