"""Which tables an alias tracks, and by which columns their rows are known."""

import functools
import uuid
from collections.abc import Collection, Iterator
from typing import Any

from django.apps import apps
from django.db import models

from django_resicache._core.digests import digest
from django_resicache._database.reach import NO_MODEL, TableSet
from django_resicache._runtime.options import ALL_MODELS, Options

from .equality import columns_of, is_exact

# They change on most requests, and no page is built from them.
NEVER_TRACKED = ("sessions", "migrations", "django_resicache")
MIGRATIONS_TABLE = "django_migrations"  # Django keeps its model out of the app registry.

# Fields of these names count as listed in `TRACK_IGNORE`, on every model. Each login would otherwise end pages.
ALWAYS_IGNORED_FIELDS = ("last_login",)


def is_named(model: type[models.Model], names: Collection[str]) -> bool:
    """Whether the names, which are in lower case, include the model. Its many-to-many tables go with it."""
    meta = model._meta
    if ALL_MODELS in names or meta.app_label.lower() in names or meta.label_lower.lower() in names:
        return True
    return isinstance(meta.auto_created, type) and is_named(meta.auto_created, names)


@functools.cache
def kind_of(field: Any, database: str) -> type | None:
    """The type of the column's values, if we know when the database takes two of them as equal."""
    if field.column is None or field.generated or not is_exact(field, database):
        return None
    (stored_as,) = columns_of(field)
    if isinstance(stored_as, models.IntegerField):
        return int
    if isinstance(stored_as, models.UUIDField):
        return uuid.UUID
    return str if isinstance(stored_as, models.CharField | models.TextField) else None


def spell(kind: type, value: object) -> str | None:
    """A value of a keyed column, as it stands in a tag. None if we can't be sure which rows have it.

    It takes the value from a lookup, or as the database sent it.
    """
    if kind is int:
        return str(int(value)) if isinstance(value, int) else None
    if kind is uuid.UUID:
        return digest(str(value).replace("-", "").lower()) if isinstance(value, uuid.UUID | str) else None
    # A digest, since a unique text may be a secret. Folded, in case the column has a collation that its model lacks.
    return digest(str.casefold(value).rstrip()) if isinstance(value, str) else None


class TrackedTable:
    """One table, with all the models that use it."""

    def __init__(self, name: str, its_models: Collection[type[models.Model]], ignored: Collection[Any]) -> None:
        self.name, self.models = name, its_models
        self._fields = [(model, field) for model in its_models for field in model._meta.local_concrete_fields]
        # A write of nothing but these invalidates nothing.
        self.ignored_columns = {field.column for _, field in self._fields if field in ignored}
        self.keyed_columns = functools.cache(self._keyed_columns)

    def ignores(self, assigned: Collection[str] | None) -> bool:
        """Whether an UPDATE of these columns invalidates nothing. None stands for any other write."""
        return assigned is not None and self.ignored_columns.issuperset(assigned)

    def _keyed_columns(self, database: str) -> dict[str, type]:
        """The primary key, unique columns, foreign keys and slugs, each with its `kind_of`, on this database alias."""
        kinds: dict[str, type | None] = {}
        for model, field in self._fields:
            is_unique = field.unique or field.name in _unique_names(model)
            if field.column and (is_unique or field.is_relation or isinstance(field, models.SlugField)):
                kind = kind_of(field, database)
                kinds[field.column] = (
                    kind if kinds.get(field.column, kind) is kind else None
                )  # Two models may disagree.
        return {column: kind for column, kind in kinds.items() if kind and column not in self.ignored_columns}


def _unique_names(model: type[models.Model]) -> set[str]:
    meta: Any = model._meta
    together = [*meta.unique_together, *(constraint.fields for constraint in meta.total_unique_constraints)]
    return {field.name for field in meta.pk_fields} | {names[0] for names in together if len(names) == 1}


def _ignored_fields(everything: Collection[type[models.Model]], ignore: Collection[str]) -> set[Any]:
    """The fields whose writes invalidate nothing. A child or a proxy may name one, since it has the same object."""
    return {
        field
        for model in everything
        for field in model._meta.concrete_fields
        if field.name in ALWAYS_IGNORED_FIELDS or f"{model._meta.label}.{field.name}".lower() in ignore
    }


class Tracked:
    """The tables that some settings track."""

    def __init__(self, track: Collection[str], ignore: Collection[str]) -> None:
        everything = apps.get_models(include_auto_created=True)
        wanted = {table for model in everything if is_named(model, track) for table in _tables_of(model)}
        ignored = {model._meta.db_table for model in everything if is_named(model, [*ignore, *NEVER_TRACKED])}
        by_table: dict[str, list[type[models.Model]]] = {}
        for model in everything:
            if model._meta.db_table in wanted and model._meta.db_table not in ignored:
                by_table.setdefault(model._meta.db_table, []).append(model)
        self.ignored_fields = fields = _ignored_fields(everything, ignore)
        self.tables = {name: TrackedTable(name, its_models, fields) for name, its_models in by_table.items()}
        with_models = [model._meta.db_table for model in everything] + [MIGRATIONS_TABLE]
        self.of_all_models = with_models if ALL_MODELS in track else None  # With these, the rest are tracked too.
        self.table_set = TableSet(self.tables, of_all_models=self.of_all_models)
        self.names = frozenset([*self.tables, NO_MODEL] if self.of_all_models else self.tables)
        self._without_models = TrackedTable(NO_MODEL, (), set())

    def table(self, name: str) -> TrackedTable:
        """The table for a name that `table_set` has given."""
        return self._without_models if name == NO_MODEL else self.tables[name]


def _tables_of(model: type[models.Model]) -> Iterator[str]:
    """A child's rows are partly in its parents' tables."""
    concrete: Any = model._meta.concrete_model
    for one in (concrete, *concrete._meta.all_parents):
        yield one._meta.db_table


def tracked_by(options: Options) -> Tracked:
    return _tracked(options.track, options.track_ignore)


def named_in(names: tuple[str, ...]) -> Tracked:
    """The tables of another option that takes the same forms as `TRACK`."""
    return _tracked(names, ())


@functools.cache
def _tracked(track: tuple[str, ...], ignore: tuple[str, ...]) -> Tracked:
    return Tracked(track, ignore)


def forget() -> None:
    _tracked.cache_clear()
