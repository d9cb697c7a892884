"""The attributes that middleware leaves on a request, such as `request.country`, for the view to read.

Their values may come from a service, the clock or anywhere else. That middleware runs on hits too, so we need not know
from where: an attribute that a render reads is compared, as a header is. One that no render reads costs a hit nothing.
"""

import functools
import logging
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from django.http import HttpRequest
from django.utils.functional import cached_property

from django_resicache._core import patches
from django_resicache._core.load.reasons import Reason
from django_resicache._core.patches import Feature

from .attribute_values import TOO_LARGE, digest_of_value
from .bookkeeping import is_bookkeeping
from .reads import Reads, is_uncounted

ATTRIBUTE = "attribute:"  # With an attribute's name, it makes an item.

# Django sets these from what is compared already: the URL, the host, the language, the session and the user.
_COMPARED_ELSEWHERE = frozenset(
    (
        *("META", "environ", "scope", "GET", "POST", "FILES", "COOKIES", "method", "path", "path_info", "script_name"),
        *("content_type", "content_params", "resolver_match", "urlconf", "current_app", "LANGUAGE_CODE"),
        *("user", "auser", "auth", "session", "csrf_processing_done"),
    )
)
_ABSENT = object()
_WATCHERS = "_resicache_attribute_watchers"  # An attribute of a request, so that a copy of it is watched too.
_IS_WATCHING = "_resicache_is_watching"  # An attribute of each class that reports to them.


class EarlierAttributes:
    """One request's, as they were when its page or fragment was looked up.

    `view_request` is what an API framework gives the view in its place. A permission may set attributes on that too.
    """

    def __init__(
        self, request: HttpRequest, reads: Reads, *, view_request: object = None, ignored_fields: Collection[Any] = ()
    ) -> None:
        self._requests = (request,) if view_request is None or view_request is request else (view_request, request)
        self._reads, self._ignored_fields = reads, ignored_fields
        self._digests: dict[str, str | None] = {}
        self._before_view: dict[str, object] | None = None

    def digest_of(self, name: str) -> str | None:
        """None if the request lacks it."""
        if name not in self._digests:
            value = self._current(name) if self._before_view is None else self._before_view.get(name, _ABSENT)
            self._digests[name] = None if value is _ABSENT else digest_of_value(value, self._ignored_fields)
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
            for request in self._requests:
                stack.enter_context(_reporting_to(self, request))
            yield

    def too_large(self) -> Iterator[Reason]:
        """A reason for each attribute that a render has read, and that can't be compared."""
        for item in sorted(self._reads.rendered):
            if item.startswith(ATTRIBUTE) and self.digest_of(name := item.removeprefix(ATTRIBUTE)) == TOO_LARGE:
                yield Reason("too-many", f"parts of request.{name}")

    def note_read(self, name: str, frame: FrameType) -> None:
        is_the_views_own = self._current(name) is not (self._before_view or {}).get(name, _ABSENT)
        if is_the_views_own or ATTRIBUTE + name in self._reads.rendered:
            return
        reader = frame.f_globals.get("__name__") or "unknown"
        if reader.startswith("django_resicache.") or is_uncounted(reader) or self._is_frameworks_own(name, reader):
            return
        is_for_logging = any(caller.f_globals is vars(logging) for caller, _ in traceback.walk_stack(frame))
        if not is_for_logging:
            self._reads.note(ATTRIBUTE + name, None, reader)

    def _is_frameworks_own(self, name: str, reader: str) -> bool:
        """An API framework keeps its parsers and its choice of format on its request. Those follow from the headers."""
        if len(self._requests) == 1 or name not in vars(wrapper := self._requests[0]):
            return False
        return reader.partition(".")[0] == type(wrapper).__mro__[-2].__module__.partition(".")[0]


@contextmanager
def _reporting_to(watcher: EarlierAttributes, request: object) -> Iterator[None]:
    """Renders that run side by side, as tasks do, may end in any order."""
    own_class: type = type(request)
    attributes = vars(request)
    attributes[_WATCHERS] = (*attributes.get(_WATCHERS, ()), watcher)
    if not hasattr(own_class, _IS_WATCHING):
        request.__class__ = _watching_class(own_class)
    try:
        yield
    finally:
        others = list(attributes[_WATCHERS])
        others.remove(watcher)
        attributes[_WATCHERS] = tuple(others)
        if not others and _IS_WATCHING in vars(type(request)):
            request.__class__ = type(request).__mro__[1]


def _watched_names(request: object) -> list[str]:
    own_class: type = type(request)
    return [name for name in vars(request).copy() if not (name in _skipped_names(own_class) or is_bookkeeping(name))]


@functools.lru_cache(maxsize=256)
def _skipped_names(request_class: type) -> frozenset[str]:
    """With the class's methods and properties, whose own reads are seen."""
    computed = (name for name in dir(request_class) if _follows_from_reads(getattr(request_class, name, None)))
    return _COMPARED_ELSEWHERE.union(computed)


def _follows_from_reads(member: object) -> bool:
    """A site's cached property doesn't: middleware may have asked for it first, and so left a value."""
    if isinstance(member, cached_property | functools.cached_property):
        return str(getattr(member.func, "__module__", "")).startswith(("django.", "django_resicache."))
    return hasattr(member, "__get__")


@functools.lru_cache(maxsize=256)
def _watching_class(request_class: Any) -> type:
    skipped, get = _skipped_names(request_class), request_class.__getattribute__

    def read(request: object, name: str) -> Any:
        if not (name in skipped or is_bookkeeping(name)):
            for watcher in get(request, "__dict__").get(_WATCHERS, ()):
                watcher.note_read(name, sys._getframe(1))
        return get(request, name)

    patches.note(Feature.PAGES, "the class of a request, while a cached page or fragment is rendered")
    members = {"__getattribute__": read, "__module__": request_class.__module__, _IS_WATCHING: True}
    return type(request_class.__name__, (request_class,), members)
