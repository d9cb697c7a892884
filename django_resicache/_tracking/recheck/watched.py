"""Watched columns: the few that an integration names, which are left out of a digest unless the render read them.

Every Wagtail menu selects its pages' `latest_revision_id` and shows none, so with whole rows one draft would make each
page render again. A column is left out only where its values go nowhere but into model instances whose reads we see,
as `watched_reads.py` does. In `values()`, an annotation, raw SQL or another table, it counts like any other column.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from django.apps import apps
from django.db.models.query import ModelIterable
from django.db.models.sql.compiler import SQLCompiler

from django_resicache._core import extensions, patches
from django_resicache._core.extensions import WatchedColumns
from django_resicache._core.patches import Feature

from .watched_reads import ColumnReads, list_names, noting_reads, running_reads, watch

MOST_MODELS = 2000

Places = dict[int, Any]  # The watched columns of a result: by position, the field.
# By position: the columns to leave out of a digest, and those of which it counts only whether they are zero.
Unread = tuple[list[int], list[int]]


@dataclass(slots=True)
class _InstanceQuery:
    """A query whose rows are about to become instances."""

    query: Any
    sql: str | None = None  # From when it is compiled until it is sent.
    places: Places = field(default_factory=dict)


_instance_query: ContextVar[_InstanceQuery | None] = ContextVar("resicache_instance_query", default=None)
_models: dict[type, WatchedColumns] = {}


def install() -> None:
    for watched in extensions.watched_columns:
        if apps.is_installed(watched.app):
            _watch(apps.get_model(watched.model), watched)


def _watch(model: Any, watched: WatchedColumns) -> None:
    _models[model] = watched
    patches.wrap(Feature.MIDDLEWARE, model, "__init__", _watching_instances)
    patches.wrap(Feature.MIDDLEWARE, model, "__getattribute__", functools.partial(noting_reads, model, watched))
    patches.wrap(Feature.MIDDLEWARE, model, "__dir__", lambda _: list_names)
    patches.wrap(Feature.MIDDLEWARE, ModelIterable, "__iter__", _noting_instance_query)
    patches.wrap(Feature.MIDDLEWARE, SQLCompiler, "as_sql", _noting_places)


def places_in(sql: str) -> Places:
    """Of the statement that is being sent, the columns whose every use the running render will be told of."""
    current = _instance_query.get()
    if current is None or current.sql != sql:
        return {}
    current.sql = None
    return current.places


def unread(places: Places, reads: ColumnReads) -> Unread:
    """Ask once the render is over."""
    partly = {place: one in reads.zero_or_not for place, one in places.items() if one not in reads.whole}
    return [place for place in partly if not partly[place]], [place for place in partly if partly[place]]


def _watching_instances(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def method(instance: Any, *args: Any, **kwargs: Any) -> None:
        if (reads := running_reads()) is not None:
            model = instance.__class__
            if not _are_reads_seen_in(model):
                reads.whole.update(reads.being_copied)
            reads.being_copied.clear()
            # Before the fields are set, since a receiver of `post_init` may read them.
            watch(instance, _watched_fields(model), reads)
        init(instance, *args, **kwargs)

    return method


def _noting_instance_query(iterate: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
    def noted(iterable: Any) -> Iterator[Any]:
        instances = iterate(iterable)
        token = _instance_query.set(_InstanceQuery(iterable.queryset.query))
        try:
            first = next(instances, None)  # This sends the statement.
        finally:
            _instance_query.reset(token)
        if first is not None:
            yield first
            yield from instances

    @functools.wraps(iterate)
    def method(iterable: Any) -> Iterator[Any]:
        # The rows of `iterator()` may become instances after the render.
        return iterate(iterable) if running_reads() is None or iterable.chunked_fetch else noted(iterable)

    return method


def _noting_places(as_sql: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(as_sql)
    def method(compiler: Any, *args: Any, **kwargs: Any) -> Any:
        sql, params = as_sql(compiler, *args, **kwargs)
        if (current := _instance_query.get()) and current.query is compiler.query:
            current.sql, current.places = sql, _places_of(compiler)
        return sql, params

    return method


def _places_of(compiler: Any) -> Places:
    places, unseen = {}, set()
    for built in _models_built(compiler.klass_info):
        # With `select_related` from a parent to its child, one column goes into two instances.
        if not _are_reads_seen_in(built["model"]):
            unseen.update(built["select_fields"])
            continue
        fields = _watched_fields(built["model"])
        for place in built["select_fields"]:
            if (name := compiler.select[place][0].target.attname) in fields:
                places[place] = fields[name]
    return {place: one for place, one in places.items() if place not in unseen}


def _models_built(klass_info: Any) -> Iterator[Any]:
    """Django's description of the query's model, and of each that `select_related` adds."""
    if klass_info:
        yield klass_info
        for related in klass_info.get("related_klass_infos", ()):
            yield from _models_built(related)


@functools.lru_cache(maxsize=MOST_MODELS)
def _watched_fields(model: Any) -> dict[str, Any]:
    """By attribute. A child model has the very same fields as its parent."""
    return {
        one.attname: one
        for base, watched in _models.items()
        if issubclass(model, base)
        for one in model._meta.concrete_fields
        if one.attname in watched.attributes or (type(one).__module__, type(one).__name__) in watched.field_classes
    }


@functools.lru_cache(maxsize=MOST_MODELS)
def _are_reads_seen_in(model: Any) -> bool:
    """False for a model that is not watched, and for a subclass whose own code is handed the values."""
    for base, watched in _models.items():
        if issubclass(model, base):
            handed_values = {"__new__", "__init__", "__setattr__", "__getattribute__", "from_db", *watched.attributes}
            added = [own for own in model.__mro__ if own not in base.__mro__]
            setters = {
                (type(inspect.getattr_static(model, name)).__module__, "__set__") for name in _watched_fields(model)
            }
            has_known_setters = all(one in watched.setters or one[0].startswith("django.") for one in setters)
            return has_known_setters and all(handed_values.isdisjoint(vars(own)) for own in added)
    return False
