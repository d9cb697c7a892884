"""The attributes that middleware leaves on a request, such as `request.country`, for the view to read.

Their values may come from a service, the clock or anywhere else. That middleware runs on hits too, so we need not know
from where: an attribute that a render reads is compared, as a header is. One that no render reads costs a hit nothing.
"""

import dataclasses
import datetime
import functools
import ipaddress
import logging
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from enum import Enum
from itertools import islice
from types import FrameType, ModuleType
from typing import Any
from uuid import UUID

from django.db.models import Model
from django.http import HttpRequest
from django.utils.functional import LazyObject, empty

from django_resicache._core import patches
from django_resicache._core.digests import digest
from django_resicache._core.patches import Feature

from .reads import Reads, is_uncounted

ATTRIBUTE = "attribute:"  # With an attribute's name, it makes an item.
MOST_PARTS = 2000  # In one attribute.
DEEPEST_OBJECT = 2  # So `request.geo.country.code` is compared. Objects further down tend to be clients and registries.
TOO_LARGE = "too large"

# Django sets these from what is compared already: the URL, the host, the language, the session and the user.
_COMPARED_ELSEWHERE = frozenset(
    (
        *("META", "environ", "scope", "GET", "POST", "FILES", "COOKIES", "method", "path", "path_info", "script_name"),
        *("content_type", "content_params", "resolver_match", "urlconf", "current_app", "LANGUAGE_CODE"),
        *("user", "auser", "auth", "session", "csrf_processing_done"),
    )
)
_SPELLED_BY_REPR = (
    *(str, bytes, int, float, type(None), Decimal, UUID, Enum),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, ipaddress.IPv4Address, ipaddress.IPv6Address),
)
_ABSENT = object()
_WATCHERS = "_resicache_attribute_watchers"  # An attribute of a request, so that a copy of it is watched too.


class EarlierAttributes:
    """One request's, as they were when its page was looked up.

    `view_request` is what an API framework gives the view in its place. A permission may set attributes on that too.
    """

    def __init__(self, request: HttpRequest, reads: Reads, *, view_request: object = None) -> None:
        self._requests = (request,) if view_request is None or view_request is request else (view_request, request)
        self._reads = reads
        self._digests: dict[str, str | None] = {}
        self._before_view: dict[str, object] | None = None

    def digest_of(self, name: str) -> str | None:
        """None if the request lacks it."""
        if name not in self._digests:
            value = self._current(name) if self._before_view is None else self._before_view.get(name, _ABSENT)
            self._digests[name] = None if value is _ABSENT else _digest(value)
        return self._digests[name]

    def _current(self, name: str) -> object:
        for request in self._requests:
            if name in (attributes := vars(request)):
                return attributes[name]
        return _ABSENT

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Surrounds the view, and later its template."""
        if self._before_view is None:  # The view may change any of them.
            self._before_view = {name: self._current(name) for one in self._requests for name in _watched_names(one)}
            for name in self._before_view:
                self.digest_of(name)
        with ExitStack() as stack:
            stack.callback(self._forget_those_added_to, self._before_view)
            for request in self._requests:
                stack.enter_context(_reporting_to(self, request))
            yield

    def _forget_those_added_to(self, before_view: Mapping[str, object]) -> None:
        """A view fetches a list or a dict in order to add to it, as with a log's fields beside the request's id.

        A hit repeats the addition (`view_attributes.py`). Comparing the rest would give each request a page of its own.
        """
        for name, value in before_view.items():
            is_read_collection = type(value) in (list, dict) and ATTRIBUTE + name in self._reads.rendered
            if is_read_collection and _digest(value) != self._digests[name]:
                self._reads.rendered.discard(ATTRIBUTE + name)

    def note_read(self, name: str, frame: FrameType) -> None:
        is_the_views_own = self._current(name) is not (self._before_view or {}).get(name, _ABSENT)
        if is_the_views_own or ATTRIBUTE + name in self._reads.rendered:
            return
        reader = frame.f_globals.get("__name__") or "unknown"
        is_for_logging = any(caller.f_globals is vars(logging) for caller, _ in traceback.walk_stack(frame))
        is_ours = reader.startswith("django_resicache.")
        if not (is_for_logging or is_ours or is_uncounted(reader) or self._is_frameworks_own(name, reader)):
            self._reads.note(ATTRIBUTE + name, None, reader)

    def _is_frameworks_own(self, name: str, reader: str) -> bool:
        """An API framework keeps its parsers and its choice of format on its request. Those follow from the headers."""
        if len(self._requests) == 1 or name not in vars(wrapper := self._requests[0]):
            return False
        return reader.partition(".")[0] == type(wrapper).__mro__[-2].__module__.partition(".")[0]


@contextmanager
def _reporting_to(watcher: EarlierAttributes, request: object) -> Iterator[None]:
    own_class: type = type(request)
    attributes = vars(request)
    outer = attributes.get(_WATCHERS, ())
    attributes[_WATCHERS] = (*outer, watcher)
    if not outer:
        request.__class__ = _watching_class(own_class)
    try:
        yield
    finally:
        attributes[_WATCHERS] = outer
        if not outer and type(request) is _watching_class(own_class):
            request.__class__ = own_class


def _watched_names(request: object) -> list[str]:
    own_class: type = type(request)
    return [name for name in vars(request).copy() if name[:1] != "_" and name not in _skipped_names(own_class)]


@functools.lru_cache(maxsize=256)
def _skipped_names(request_class: type) -> frozenset[str]:
    """With the class's methods and properties, whose own reads are seen."""
    computed = (name for name in dir(request_class) if hasattr(getattr(request_class, name, None), "__get__"))
    return _COMPARED_ELSEWHERE.union(computed)


@functools.lru_cache(maxsize=256)
def _watching_class(request_class: Any) -> type:
    skipped, get = _skipped_names(request_class), request_class.__getattribute__

    def read(request: object, name: str) -> Any:
        if name not in skipped and name[:1] != "_":
            for watcher in get(request, "__dict__").get(_WATCHERS, ()):
                watcher.note_read(name, sys._getframe(1))
        return get(request, name)

    patches.note(Feature.PAGES, "the class of a request, while the middleware's page or a shared one is rendered")
    return type(request_class.__name__, (request_class,), {"__getattribute__": read})


def _digest(value: Any) -> str:
    # A lazy object that the view evaluates is part of the render, and so are its reads.
    if issubclass(type(value), LazyObject) and value._wrapped is not empty:
        value = value._wrapped
    try:
        parts = list(islice(_spelled(value, depth=0), MOST_PARTS + 1))
    except RuntimeError:  # It holds itself, or another thread is changing it.
        return TOO_LARGE
    return TOO_LARGE if len(parts) > MOST_PARTS else digest(repr(parts))


def _spelled(value: Any, depth: int) -> Iterator[str]:
    """Its parts, in words that are the same in every process. It asks for types, so no lazy object is evaluated."""
    kind = type(value)
    if issubclass(kind, _SPELLED_BY_REPR):
        yield repr(value)
    elif issubclass(kind, dict):
        yield f"dict of {dict.__len__(value)}"
        for key, part in dict.items(value):
            yield from _spelled(key, depth)
            yield from _spelled(part, depth)
    elif issubclass(kind, (list, tuple)):
        yield f"list of {len(value)}"
        for part in value:
            yield from _spelled(part, depth)
    elif issubclass(kind, (set, frozenset)):
        yield f"set of {len(value)}"
        yield from sorted(" ".join(islice(_spelled(part, depth), MOST_PARTS)) for part in islice(value, MOST_PARTS))
    elif issubclass(kind, Model):  # Tracking follows its fields.
        yield f"{value._meta.label} {value._state.db} {value.pk!r}"
    elif issubclass(kind, (type, ModuleType)):
        yield value.__name__
    else:
        yield kind.__qualname__
        if depth < DEEPEST_OBJECT and not issubclass(kind, (LazyObject, HttpRequest)):
            yield from _spelled(_public_fields(value), depth + 1)


def _public_fields(value: Any) -> Mapping[str, object]:
    if dataclasses.is_dataclass(value):  # It may have slots.
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    else:
        fields = getattr(value, "__dict__", {})
    return {name: part for name, part in fields.items() if not name.startswith("_")}
