"""The attributes that a view sets on its request, such as `request.robots`, for later middleware to read.

A hit restores those that are plain data. Views also leave models and other objects there, mostly for their own
templates. Those can't be restored, so the page is refused if, and only if, code after the view reads one.

Private attributes are treated as objects are. Most are a helper's memo, which may hold a secret or differ each time.
"""

import copy
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from django.http import HttpRequest, HttpResponseBase

from django_resicache._core import patches
from django_resicache._core.load.reasons import Reason
from django_resicache._core.patches import Feature

from . import privacy
from .bookkeeping import is_bookkeeping

MOST_PARTS = 200  # In one attribute.
LONGEST_TEXT = 10_000
SHORTEST_ID = 8  # A shorter text in a cookie, such as a language, is not taken for a visitor's id.

# By name: whether the value is to be added to the list or dict that middleware has put there, and the value.
Stored = Mapping[str, tuple[bool, Any]]

# `privacy.py` follows who is asking. The others are parsed from the request, by Django or by an API framework.
_FOLLOWED_ELSEWHERE = frozenset(("user", "auser", "auth", "session", "META", "environ", "GET", "POST", "FILES"))
_ABSENT = object()
_READ = "_resicache_attributes_read"


class ViewAttributes:
    """Make it before the view runs."""

    def __init__(self, request: HttpRequest) -> None:
        self._request = request
        self._before = {name: (value, _contents(value)) for name, value in _watched(request).items()}
        self._plain: dict[str, tuple[bool, Any]] = {}
        self._others: set[str] = set()
        self._own_class: type | None = None  # While the request has a class that watches `_others`.

    def take(self) -> Stored:
        """Call it when the render ends. Gives what a hit is to restore."""
        now = _watched(self._request)
        for name in sorted(now.keys() | self._before.keys()):
            value, (earlier, contents) = now.get(name, _ABSENT), self._before.get(name, (_ABSENT, None))
            if value is earlier and _contents(value) == contents:
                continue
            if name.startswith("_") or not _is_plain(value):
                self._others.add(name)
            elif value is not earlier:
                self._plain[name] = False, copy.deepcopy(value)
            elif (added := _added(contents, value)) is not None:
                # Only the view's part, since the rest may be this visitor's, such as a request's id.
                self._plain[name] = True, copy.deepcopy(added)
            else:
                self._others.add(name)
        return self._plain

    def are_unchanged(self) -> bool:
        return not (self.take() or self._others)

    def watch_the_others(self) -> None:
        """From here until `refusals`, a read of an attribute that a hit would lack is noted."""
        if self._others:
            own_class: type = type(self._request)
            self._own_class = own_class
            vars(self._request).setdefault(_READ, set())
            self._request.__class__ = _watching_class(own_class, frozenset(self._others))

    def refusals(self, sent: HttpResponseBase | None) -> list[Reason]:
        """Call it once all middleware has had the response."""
        if self._own_class:
            self._request.__class__, self._own_class = self._own_class, None
        reasons = [Reason("request-attribute", name) for name in sorted(vars(self._request).pop(_READ, ()))]
        # The view may have made up an id for middleware to issue. Every hit would issue the same one.
        texts = [part for _, value in self._plain.values() for part in _parts(value) if type(part) in (str, int)]
        ids = [text for text in map(str, texts) if len(text) >= SHORTEST_ID]
        cookies = privacy.cookies_set(sent) if ids and sent is not None else {}
        return reasons + [Reason("cookie", name) for name, value in cookies.items() if any(i in value for i in ids)]


def restore(request: HttpRequest, stored: Stored) -> None:
    attributes = vars(request)
    for name, (is_added, value) in stored.items():
        present: Any = attributes.get(name)
        if not is_added or type(present) is not type(value):
            attributes[name] = value
        elif type(value) is dict:
            present.update(value)
        else:
            present.extend(value)


def _watched(request: HttpRequest) -> dict[str, Any]:
    """A cached property is left out, since it is computed again for whoever asks."""
    return {
        name: value
        for name, value in vars(request).copy().items()
        if not (is_bookkeeping(name) or name in _FOLLOWED_ELSEWHERE or _is_computed(type(request), name))
    }


def _is_computed(request_class: type, name: str) -> bool:
    return hasattr(getattr(request_class, name, None), "__get__")


def _parts(value: object) -> Iterator[object]:
    """The value and all that it holds. It asks only for types, so that no lazy object is evaluated."""
    waiting: list[Any] = [value]
    while waiting:
        yield (part := waiting.pop())
        if type(part) is dict:
            waiting += (*part, *part.values())
        elif type(part) in (list, tuple):
            waiting += part


def _is_plain(value: object) -> bool:
    for count, part in enumerate(_parts(value)):
        if count >= MOST_PARTS or type(part) not in (str, int, float, bool, type(None), list, tuple, dict):
            return False
        if type(part) is str and len(part) > LONGEST_TEXT:
            return False
    return True


def _contents(value: Any) -> object:
    """What shows that a collection has been changed in place."""
    if type(value) not in (list, dict, set):
        return None
    return copy.deepcopy(value) if _is_plain(value) else len(value)


def _added(before: object, after: object) -> object:
    """What a list or a dict has gained. None if it has lost something too."""
    if isinstance(before, list) and isinstance(after, list) and after[: len(before)] == before:
        return after[len(before) :]
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() <= after.keys():
        return {key: value for key, value in after.items() if before.get(key, _ABSENT) != value}
    return None


@functools.lru_cache(maxsize=256)
def _watching_class(request_class: type, names: frozenset[str]) -> type[HttpRequest]:
    patches.note(Feature.PAGES, "the class of each request on which a cached view leaves an object")
    return type(request_class.__name__, (request_class,), {name: _Watched(name) for name in names})


class _Watched:
    """Notes the reads of one attribute, whose value stays where it was."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, request: object, owner: type | None = None) -> Any:
        if request is None:
            return self
        vars(request).setdefault(_READ, set()).add(self._name)
        try:
            return vars(request)[self._name]
        except KeyError:
            raise AttributeError(self._name) from None

    def __set__(self, request: object, value: object) -> None:
        vars(request)[self._name] = value

    def __delete__(self, request: object) -> None:
        if vars(request).pop(self._name, _ABSENT) is _ABSENT:
            raise AttributeError(self._name)
