"""A digest of a request's attribute that is the same in every process. Making it runs no query.

It covers all that the value holds. That goes for a saved row too, since middleware may change one and never save it.
"""

import datetime
import ipaddress
import marshal
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from itertools import islice
from types import MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any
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
_MARSHAL_VERSION = 2  # Later ones also write which objects are shared or interned, and that differs between processes.

Holders = tuple[int, ...]  # The ids of the rows and objects that lead to a part.


def digest_of_value(value: object) -> str:
    try:
        parts = list(islice(_spelled(value, depth=0, holders=()), MOST_PARTS + 1))
    except RuntimeError:  # It is too deep, a collection holds itself, or another thread is changing it.
        return TOO_LARGE
    return TOO_LARGE if len(parts) > MOST_PARTS else digest(repr(parts))


def _spelled(value: Any, depth: int, holders: Holders) -> Iterator[str]:
    """Its parts, in words. It asks for types, so no lazy object is evaluated."""
    kind = type(value)
    if issubclass(kind, _SPELLED_BY_REPR):
        yield repr(value)
    elif id(value) in holders:  # Related rows point at each other.
        yield f"holder {holders.index(id(value))}"
    elif issubclass(kind, LazyObject):  # One that the view evaluates is part of the render, and so are its reads.
        yield from ["lazy"] if value._wrapped is empty else _spelled(value._wrapped, depth, holders)
    elif kind is MappingProxyType:
        yield from _spelled(dict(value), depth, holders)
    elif issubclass(kind, dict):
        yield f"dict of {dict.__len__(value)}"
        for key, part in dict.items(value):
            yield from _spelled(key, depth, holders)
            yield from _spelled(part, depth, holders)
    elif issubclass(kind, (list, tuple, deque)):
        yield f"list of {len(value)}"
        for part in value:
            yield from _spelled(part, depth, holders)
    elif issubclass(kind, (set, frozenset)):
        yield f"set of {len(value)}"
        members = (_spelled(part, depth, holders) for part in islice(value, MOST_PARTS))
        yield from sorted(" ".join(islice(member, MOST_PARTS)) for member in members)
    elif issubclass(kind, Model):
        yield from _spelled_row(value, depth, (*holders, id(value)))
    elif issubclass(kind, (type, ModuleType)):
        yield value.__name__
    else:
        yield kind.__qualname__
        is_request = issubclass(kind, HttpRequest) or hasattr(kind, "query_params")  # Django's or REST framework's.
        if not is_request and (fields := _fields(value)):
            if depth >= DEEPEST_OBJECT:
                raise RecursionError
            yield from _spelled(fields, depth + 1, (*holders, id(value)))


def _spelled_row(row: Model, depth: int, holders: Holders) -> Iterator[str]:
    """Its plain values make one part, so that a wide row, or one with much JSON, is not too large."""
    plain: dict[str, object] = {}
    others = []
    for name, value in sorted(_held_by(row).items()):
        if issubclass(type(value), _SPELLED_BY_REPR):
            plain[name] = value
            continue
        try:
            plain[name] = [marshal.dumps(value, _MARSHAL_VERSION)]
        except ValueError:  # It holds more than built-in types.
            others.append((name, value))
    yield f"{row._meta.label} {row._state.db} {plain!r} {[name for name, _ in others]}"
    for _, value in others:
        yield from _spelled(value, depth, holders)


def _held_by(row: Model) -> dict[str, Any]:
    """Its loaded fields, whatever else has been set on it, and the related rows that it has fetched."""
    held = dict(object.__getattribute__(row, "__dict__"))  # To a re-check, `vars` is a read of every watched column.
    held.pop(DJANGO_VERSION_PICKLE_KEY, None)  # Only a row that came from a cache has it.
    held |= {f"related {name}": related for name, related in held.pop("_state").fields_cache.items()}
    for name, rows in held.pop("_prefetched_objects_cache", {}).items():
        held[f"prefetched {name}"] = getattr(rows, "_result_cache", rows)
    return {name: _as_in_column(value) for name, value in held.items()}


def _as_in_column(value: Any) -> object:
    """Some fields wrap their data in an object that also leads to a storage, or to the field's whole definition."""
    kind = type(value)
    if issubclass(kind, FieldFile):
        return value.name
    unwrap = extensions.field_wrappers.get((kind.__module__, kind.__name__))
    return unwrap(value) if unwrap else value


def _fields(value: Any) -> Mapping[str, object]:
    """With its private ones, which a property may give out, and those in slots."""
    fields = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):  # It is unset.
                    fields[name] = slot.__get__(value)
    return fields
