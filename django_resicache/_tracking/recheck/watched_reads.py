"""Sees which watched columns a render reads from the model instances that are made during it.

The model's `__getattribute__` is told of each attribute that is read. Whoever takes the whole `__dict__` counts as
reading them all, since C code such as orjson's can look inside a dict unseen.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, cast

from django_resicache._core.extensions import WatchedColumns
from django_resicache._core.load.scope import scopes


@dataclass(slots=True)
class ColumnReads:
    """The watched fields that one render has read."""

    whole: set[Any] = field(default_factory=set)
    zero_or_not: set[Any] = field(default_factory=set)
    being_copied: set[Any] = field(default_factory=set)  # A copier has yet to make its instance of their values.


def running_reads() -> ColumnReads | None:
    """Those of the innermost page that is being recorded, also from within a fragment or a cached function."""
    for scope in reversed(scopes.get()):
        if reads := getattr(scope.recording, "column_reads", None):
            return cast(ColumnReads, reads)
    return None


def list_names(instance: Any) -> Iterable[str]:
    """The model's `__dir__`, which a template calls for each attribute that is missing. It shows no value."""
    return object.__dir__(instance)


_FIELD_GETTER = ("django.db.models.query_utils", "__get__")
# These take the `__dict__` only for its keys, or for an item of their own.
_BOOKKEEPERS = frozenset(
    {
        (__name__, list_names.__name__),
        ("django.db.models.base", "get_deferred_fields"),
        ("django.db.models.fields.related_descriptors", "__set__"),
        ("django.db.models.fields.files", "__get__"),
        ("django.db.models.fields.files", "__set__"),
        ("django.db.models.query", "has_cached_property"),
        ("django.utils.functional", "__get__"),
        ("functools", "__get__"),
    }
)
_noted_names = {"__dict__"}  # And the attributes that are watched in any model.


class _Values(dict[str, Any]):
    """The `__dict__` of a watched instance. As an item, the link to its render would show in `vars()` and pickles."""

    __slots__ = ("fields", "reads")

    fields: Mapping[str, Any]
    reads: ColumnReads

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (self.copy(),)


def watch(instance: Any, fields: Mapping[str, Any], reads: ColumnReads) -> None:
    """Note in `reads` when one of these fields, which are given by attribute, is read from the instance."""
    _noted_names.update(fields)
    values = instance.__dict__ = _Values(object.__getattribute__(instance, "__dict__"))
    values.fields, values.reads = fields, reads


def noting_reads(model: Any, watched: WatchedColumns, get: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    """Gives the model's `__getattribute__`, in place of `get`."""
    is_inherited = "__getattribute__" not in vars(model)  # Then a subclass's mixin may come before `get`.

    def method(instance: Any, name: str) -> Any:
        if name in _noted_names and type(values := object.__getattribute__(instance, "__dict__")) is _Values:
            _note(values, name, sys._getframe(1), watched)
        return super(model, instance).__getattribute__(name) if is_inherited else get(instance, name)

    return method


def _note(values: _Values, name: str, frame: FrameType, watched: WatchedColumns) -> None:
    """The frame's function is reading this attribute of the instance that has these values."""
    reads, reader = values.reads, _function_in(frame)
    if name == "__dict__" and (reader in _BOOKKEEPERS or reader in watched.setters):
        return
    if name == "__dict__" and (reader == _FIELD_GETTER or reader in watched.getters):
        name = frame.f_locals["self"].field.attname
        while frame.f_back and (_function_in(frame) == reader or frame.f_globals is globals()):
            frame = frame.f_back
        reader = _function_in(frame)
    fields = [field for attribute, field in values.fields.items() if name in (attribute, "__dict__")]
    if reader in watched.copiers and running_reads() is reads:  # Or the copy would not be watched.
        reads.being_copied.update(fields if name != "__dict__" else ())
    elif reader in watched.zero_tests:
        reads.zero_or_not.update(fields)
    else:
        reads.whole.update(fields)


def _function_in(frame: FrameType) -> tuple[str, str]:
    return frame.f_globals.get("__name__", ""), frame.f_code.co_name
