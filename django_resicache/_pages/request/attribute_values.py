"""A digest of a request's attribute that is the same in every process. Making it runs no query.

It covers all that the value holds. That goes for a saved row too, since middleware may change one and never save it.
"""

import datetime
import ipaddress
import json
import marshal
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from itertools import islice
from types import FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple
from uuid import UUID

from django.db import DJANGO_VERSION_PICKLE_KEY
from django.db.models import Model
from django.db.models.fields.files import FieldFile
from django.http import HttpRequest
from django.utils.functional import LazyObject, empty

from django_resicache._core import extensions
from django_resicache._core.digests import digest

MOST_PARTS = 2000  # In one attribute.
DEEPEST_OBJECT = 4  # Objects further down tend to be clients and registries, so such a value counts as too large.
TOO_LARGE = "too large"

_SPELLED_BY_REPR = (
    *(str, bytes, int, float, type(None), Decimal, UUID, Enum),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, ipaddress.IPv4Address, ipaddress.IPv6Address),
)


class _Place(NamedTuple):
    """Where a part is within the attribute."""

    ignored_fields: Collection[Any]  # Of any row. The site has said that a change to one doesn't count.
    depth: int = 0
    holders: tuple[int, ...] = ()  # The ids of the rows and objects that lead to it.

    def inside(self, holder: object, *, levels: int) -> "_Place":
        return _Place(self.ignored_fields, self.depth + levels, (*self.holders, id(holder)))


def digest_of_value(value: object, ignored_fields: Collection[Any] = ()) -> str:
    try:
        parts = list(islice(_spelled(value, _Place(ignored_fields)), MOST_PARTS + 1))
    except Exception:  # It is too deep, it holds itself, another thread is changing it, or its own code has raised.
        return TOO_LARGE
    return TOO_LARGE if len(parts) > MOST_PARTS else digest(repr(parts))


def _spelled(value: Any, place: _Place) -> Iterator[str]:
    """Its parts, in words. It asks for types, so no lazy object is evaluated."""
    value = _unwrapped(value)
    kind = type(value)
    if issubclass(kind, _SPELLED_BY_REPR):
        yield _word(value)
    elif id(value) in place.holders:  # Related rows point at each other.
        yield f"holder {place.holders.index(id(value))}"
    elif issubclass(kind, LazyObject):  # One that the view evaluates is part of the render, and so are its reads.
        yield from ["lazy"] if value._wrapped is empty else _spelled(value._wrapped, place)
    elif issubclass(kind, dict):
        yield f"dict of {dict.__len__(value)}"
        for key, part in dict.items(value):
            yield from _spelled(key, place)
            yield from _spelled(part, place)
    elif issubclass(kind, (list, tuple, deque)):
        yield f"list of {len(value)}"
        for part in value:
            yield from _spelled(part, place)
    elif issubclass(kind, (set, frozenset)):
        yield f"set of {len(value)}"
        members = (_spelled(part, place) for part in islice(value, MOST_PARTS))
        yield from sorted(" ".join(islice(member, MOST_PARTS)) for member in members)
    elif issubclass(kind, Model):
        yield from _spelled_row(value, place.inside(value, levels=0))
    elif issubclass(kind, (type, ModuleType)):
        yield value.__name__
    else:
        yield f"{value.__module__}.{value.__qualname__}" if kind is FunctionType else kind.__qualname__
        is_request = issubclass(kind, HttpRequest) or hasattr(kind, "query_params")  # Django's or REST framework's.
        if not is_request and (fields := _fields(value)):
            if place.depth >= DEEPEST_OBJECT:
                raise RecursionError
            yield from _spelled(fields, place.inside(value, levels=1))


def _word(value: object) -> str:
    """With its type, since a template escapes a `str` and not an equal `SafeString`."""
    return f"{type(value).__name__} {value!r}"


def _unwrapped(value: Any) -> object:
    """The data of a value whose own attributes don't show it, or lead to much else."""
    kind = type(value)
    if kind is MappingProxyType:
        return dict(value)
    if kind is memoryview or kind is bytearray:
        return bytes(value)
    if kind is MethodType:
        return value.__func__, value.__self__
    unwrap = extensions.field_wrappers.get((kind.__module__, kind.__name__))
    return unwrap(value) if unwrap else value


def _spelled_row(row: Model, place: _Place) -> Iterator[str]:
    """Its plain values make one part, so that a wide row, or one with much JSON, is not too large."""
    ignored = {field.attname for field in place.ignored_fields if isinstance(row, field.model)}
    plain, others = [], {}
    for name, value in sorted(_held_by(row).items()):
        if name in ignored:
            continue
        if issubclass(type(value), _SPELLED_BY_REPR) or _is_json(value):
            plain.append((name, _word(value)))
        else:
            others[name] = value
    yield f"{row._meta.label} {row._state.db} {plain} {list(others)}"
    for value in others.values():
        yield from _spelled(value, place)


def _is_json(value: Any) -> bool:
    """If so, its `repr` is exact, and the same in every process."""
    try:
        marshal.dumps(value)  # It refuses a subclass or a lazy object, whose code `json` would run.
        json.dumps(value)  # It refuses a set, a buffer, and a collection that holds itself.
    except (TypeError, ValueError):
        return False
    return True


def _held_by(row: Model) -> dict[str, Any]:
    """Its loaded fields, whatever else has been set on it, and the related rows that it has fetched."""
    held = dict(object.__getattribute__(row, "__dict__"))  # To a re-check, `vars` is a read of every watched column.
    held.pop(DJANGO_VERSION_PICKLE_KEY, None)  # Only a row that came from a cache has it.
    held |= {f"related {name}": related for name, related in held.pop("_state").fields_cache.items()}
    for name, rows in held.pop("_prefetched_objects_cache", {}).items():
        held[f"prefetched {name}"] = getattr(rows, "_result_cache", rows)
    return {name: one.name if issubclass(type(one), FieldFile) else _unwrapped(one) for name, one in held.items()}


def _fields(value: Any) -> Mapping[str, object]:
    """With its private ones, which a property may give out, and those in slots."""
    fields = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):  # It is unset.
                    fields[name] = slot.__get__(value)
    return fields
