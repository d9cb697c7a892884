"""The cached models: what their managers declare, and where their filters and queues are."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db.models.expressions import Col

from django_resicache._backend.engine import Engine
from django_resicache._core.digests import digest
from django_resicache._store.names import BEHIND
from django_resicache._tracking.cached_tables import CachedTable
from django_resicache._tracking.writes import followed

from . import manager_options
from .bloom.bitmap import FilterShape
from .manager_options import Settings
from .write_behind.queue import Queue


class Table(CachedTable):
    """One concrete model in one cache. Its managers, and its proxies' managers, all share the entries."""

    bloom: FilterShape | None

    def __init__(self, model: Any, alias: str, all_settings: Sequence[Settings]) -> None:
        super().__init__(model, alias)
        meta = model._meta
        self.label, self.fields = meta.label, tuple(meta.concrete_fields)
        # Such a column may be decrypted by the query itself, and then the database sends the secret.
        self.computed = [f.name for f in self.fields if not f.is_relation and type(f.get_col(self.name)) is not Col]
        self.secured_in: set[str] = set()  # The databases in which a load has met row-level security.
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
        self.problems = [problem for s in all_settings for problem in manager_options.problems(model, s)]
        shapes = [(f.attname, f.column, type(f).__name__, f.null, f.max_length) for f in meta.concrete_fields]
        precision = [getattr(field, "decimal_places", None) for field in meta.concrete_fields]
        self.fingerprint = digest(repr((shapes, precision, bool(self.behind))))[:12]
        # A parent and its child must share the queue for the parent's fields.
        owners = {field.model._meta.concrete_model for field in self.behind.values()}
        self.queue_model = owners.pop() if len(owners) == 1 and self.shares_pk(next(iter(owners))) else model

    def require_valid(self) -> None:
        if self.problems:
            raise ImproperlyConfigured(self.problems[0].msg)

    def bloom_key_in(self, engine: Engine, alias: str, name: str, schema: str) -> bytes:
        # Named as a tag, so that `clear()` and the journal delete it. A filter that is missing answers "maybe".
        # The schema is the table's own, so tenants that share a table share its filter.
        return engine.names.data_tag(f"bloom:{alias}:{name}:{schema}:{self.name}")

    def queue(self, engine: Engine, database: str) -> Queue:
        name = f"{database}.{self.queue_model._meta.db_table}"
        return Queue(engine.runtime.executor, engine.names.shared() + BEHIND + name.encode())

    def ledger_name(self, engine: Engine, database: str) -> str:
        return digest(self.queue(engine, database).key.decode())


class Registry:
    def __init__(self) -> None:
        self._declared: dict[tuple[Any, str], list[Settings]] = defaultdict(list)

    def declare(self, model: Any, manager: Settings) -> None:
        self._declared[model._meta.concrete_model, manager.alias].append(manager)
        self.forget()

    def forget(self) -> None:
        """A new model may point to a cached one."""
        for name in ("tables", "aliases", "written"):
            vars(self).pop(name, None)
        followed.forget()

    @functools.cached_property
    def tables(self) -> dict[tuple[Any, str], Table]:
        return {(model, alias): Table(model, alias, found) for (model, alias), found in self._declared.items()}

    @functools.cached_property
    def written(self) -> dict[str, list[Table]]:
        """By database table, so that a write through any model of it is seen, even a migration's."""
        found = defaultdict(list)
        for table in self.tables.values():
            for name in table.family:
                found[name].append(table)
        return dict(found)

    @functools.cached_property
    def aliases(self) -> set[str]:
        """Of the caches that the managers use."""
        return {alias for _, alias in self._declared}


registry = Registry()


def is_replica(database: str) -> bool:
    return bool(settings.DATABASES[database].get("TEST", {}).get("MIRROR"))
