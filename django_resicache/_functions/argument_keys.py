"""Names for values and functions that are the same in every process, and differ whenever the thing does."""

import dataclasses
import datetime
import functools
import inspect
import os
import pathlib
import sys
import uuid
import zoneinfo
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from types import CodeType, EllipsisType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from django.db import models, router
from django.utils.datastructures import MultiValueDict
from django.utils.functional import LazyObject, Promise, cached_property, empty

from django_resicache._core.digests import digest


class NoIdentity(Exception):
    """Nothing about this value is the same in every process. The message says what kind of value it is."""


_local_classes: WeakKeyDictionary[type, str] = WeakKeyDictionary()


def _dotted(thing: Any) -> str:
    module = thing.__module__
    if module in ("__main__", "__mp_main__"):  # Every script has that name.
        module = pathlib.PurePath(getattr(sys.modules[module], "__file__", module)).stem
    return f"{module}.{thing.__qualname__}"


def _joined(items: Iterable[Any]) -> str:
    return "".join(map(_describe, items))


def _unordered(items: Iterable[Any]) -> str:
    return "".join(sorted(map(_describe, items)))


def _time_with_zone(value: datetime.datetime | datetime.time) -> str:
    return f"{value.isoformat()} {value.fold} {getattr(value.tzinfo, 'key', '')}"


def _row(instance: models.Model) -> str:
    if not instance._is_pk_set():
        raise NoIdentity(f"an unsaved {type(instance).__name__}")
    # The database for writes: a replica has the same row, and another tenant's database does not.
    return _joined((router.db_for_write(type(instance), instance=instance), instance.pk))


def _definition(thing: Any) -> str:
    if isinstance(thing, FunctionType) and "<" in thing.__qualname__:
        raise NoIdentity("a lambda or a nested function")
    if "<" in thing.__qualname__:  # Its factory may make another of the same name.
        return _dotted(thing) + _local_classes.setdefault(thing, os.urandom(16).hex())
    return _dotted(thing)


def _dataclass_fields(value: Any) -> str:
    state = getattr(value, "__dict__", {}) | {
        field.name: getattr(value, field.name) for field in dataclasses.fields(value)
    }
    computed = functools.cached_property, cached_property
    return _unordered(item for item in state.items() if not isinstance(getattr(type(value), item[0], None), computed))


# Each type's contents. A subclass is taken too, unless it has attributes of its own.
_CONTENTS: dict[type, Callable[[Any], str]] = {
    str: str.__str__,
    int: hex,
    float: float.hex,
    bytes: bytes.hex,
    bytearray: bytearray.hex,
    type(None): str,
    EllipsisType: str,
    tuple: _joined,
    list: _joined,
    set: _unordered,
    frozenset: _unordered,
    OrderedDict: lambda mapping: _joined(mapping.items()),
    dict: lambda mapping: _unordered(mapping.items()),
    datetime.datetime: _time_with_zone,
    datetime.time: _time_with_zone,
    uuid.UUID: lambda value: value.hex,
    **dict.fromkeys((range, slice), lambda value: _joined((value.start, value.stop, value.step))),
    **dict.fromkeys((bool, complex, Decimal, Fraction, datetime.date, datetime.timedelta, pathlib.PurePath), str),
    zoneinfo.ZoneInfo: str,
    datetime.timezone: lambda zone: f"{zone} {zone.utcoffset(None)}",
}


def _contents(value: Any) -> str:
    if isinstance(value, Enum):
        return value.name or _describe(value.value)
    if isinstance(value, models.Model):
        return _row(value)
    if isinstance(value, type | FunctionType):
        return _definition(value)
    if isinstance(value, ModuleType):
        return value.__name__
    if dataclasses.is_dataclass(value):
        return _dataclass_fields(value)
    if isinstance(value, MultiValueDict):
        return _unordered(value.lists())
    if _dotted(type(value)) == "django.contrib.auth.models.AnonymousUser":  # Importing it needs the auth app.
        return ""
    for base in type(value).__mro__:
        if base in _CONTENTS and not getattr(value, "__dict__", None):
            return _CONTENTS[base](value)
    raise NoIdentity(f"a {type(value).__name__}")


def _describe(value: Any) -> str:
    if contents := _CONTENTS.get(type(value)):
        name, text = type(value).__name__, contents(value)
    elif issubclass(type(value), LazyObject):  # Such as `request.user`.
        if value._wrapped is empty:
            value._setup()
        return _describe(value._wrapped)
    elif isinstance(value, Promise):
        return _describe(str(value))
    else:
        name, text = _dotted(type(value)), _contents(value)
    return f"{name}:{len(text)}:{text}"  # The length keeps ("a:b", "c") apart from ("a", "b:c").


def describe(value: Any) -> str:
    """Text that stands for the value in a key. Raises `NoIdentity` if there is none."""
    try:
        return _describe(value)
    except RecursionError:
        raise NoIdentity("a container that holds itself, or is nested too deeply") from None


_first_with_name: dict[str, str] = {}


def function_name(function: Callable[..., Any]) -> tuple[str, bool]:
    """Its dotted name, with more where that alone could be another function's, and whether that is enough."""
    name, inner = _dotted(function), inspect.unwrap(function)
    code = _code(inner.__code__) if hasattr(inner, "__code__") else ""
    parts = [code] if "<" in name or _first_with_name.setdefault(name, code) != code else []
    try:
        if inspect.ismethod(function):
            parts.append(describe(function.__self__))
        if "<locals>" in name:
            parts += map(describe, _captured(inner))
    except NoIdentity:
        return f"{name}-{digest(code)[:16]}", False  # Nothing tells it from the next closure that its factory makes.
    return (f"{name}-{digest(''.join(parts))[:16]}" if parts else name), True


def _captured(function: Any) -> Iterator[Any]:
    defaults = (
        *(getattr(function, "__defaults__", None) or ()),
        *(getattr(function, "__kwdefaults__", None) or {}).values(),
    )
    yield from (default for default in defaults if type(default) is not object)
    for index, cell in enumerate(getattr(function, "__closure__", None) or ()):
        variable = function.__code__.co_freevars[index]
        try:
            yield cell.cell_contents
        except ValueError:  # Not assigned yet. Only its own name, and its class for `super()`, can be foreseen.
            if variable not in (function.__name__, "__class__"):
                raise NoIdentity("a variable that has no value yet") from None


def _code(code: CodeType) -> str:
    constants = [_code(c) if isinstance(c, CodeType) else describe(c) for c in code.co_consts]
    return digest(f"{code.co_firstlineno}{code.co_code!r}{code.co_names}{constants}")


def describe_arguments(arguments: Mapping[str, Any], signature: inspect.Signature, owner: str) -> str:
    parts = []
    for name, value in arguments.items():
        try:
            parts.append(describe(value))
        except NoIdentity as problem:
            if value is not signature.parameters[name].default:  # A sentinel.
                raise TypeError(
                    f'{owner}: the argument "{name}" is or holds {problem}, which has no identity that is the same in '
                    "every process. Pass key=, a function of the same arguments that returns what identifies the call."
                ) from None
            parts.append("default")
        parts.append(f"={name},")
    return "".join(parts)
