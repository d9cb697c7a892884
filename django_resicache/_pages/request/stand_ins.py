"""Gives each request, as it is built, stand-ins for `META`, `COOKIES`, `headers` and `scope` that report reads."""

import functools
import sys
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any

from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest
from django.http.request import HttpHeaders
from django.utils.functional import cached_property

from django_resicache._core import patches
from django_resicache._core.memo import Memo
from django_resicache._core.patches import Feature
from django_resicache._pages import final_response, neighbours
from django_resicache._pages.holes import markers
from django_resicache._pages.inputs import counting

from . import csrf_subclasses, session_reads
from .reads import COOKIE, Reads, is_uncounted

_IN_THE_KEY = frozenset(("QUERY_STRING", "PATH_INFO", "SCRIPT_NAME", "REQUEST_METHOD", "wsgi.url_scheme"))
_URL_IN_SCOPE = frozenset(("type", "method", "scheme", "path", "root_path"))
# These read for whoever called them.
_GO_BETWEENS = (
    *("django.http.", "django.utils.", "django.core.handlers.wsgi", "django.core.handlers.asgi"),
    *("collections.abc", __name__),
)
# Each kind of browser sends the same names every time. They are known by their hash, since they may be very long.
_are_usual: Memo[int, bool] = Memo(1000)


def _counted_reader(reads: Reads) -> str | None:
    """The module whose code made the read, or None if its read doesn't count. Call it only from a stand-in."""
    frame: FrameType | None = sys._getframe(2)
    while frame:
        module: str = frame.f_globals.get("__name__") or "unknown"
        is_go_between, always_counts = _role_of(module)
        if not is_go_between:
            return module if always_counts or reads.renders else None
        frame = frame.f_back
    return "unknown"


@functools.lru_cache(maxsize=1024)  # Django's middleware makes a dozen reads of each request.
def _role_of(module: str) -> tuple[bool, bool]:
    return module.startswith(_GO_BETWEENS), not is_uncounted(module)


class _Watched(dict[str, Any]):
    """A copy of a dict. Writes reach the original too, since a server may log from its `environ`."""

    __slots__ = ("original", "reads")
    original: dict[str, Any]
    reads: Reads
    item_prefix = ""
    unnoted = _IN_THE_KEY

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Code that rebuilds a dict by calling its type gets a plain one."""
        return dict(*args, **kwargs)

    def note(self, key: str, reader: str) -> None:
        self.reads.note(f"{self.item_prefix}{key}", dict.get(self, key), reader)

    def __setitem__(self, key: str, value: Any) -> None:
        dict.__setitem__(self, key, value)
        self.original[key] = value

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (self.copy(),)


class _WatchedCookies(_Watched):
    __slots__ = ()
    item_prefix = COOKIE
    unnoted = frozenset()


class _WatchedScope(_Watched):
    __slots__ = ()
    unnoted = _URL_IN_SCOPE

    def note(self, key: str, reader: str) -> None:
        """It may be the list of all headers, or what ASGI middleware has added."""
        self.reads.note_everything(reader)


def _reading_one(method: Callable[..., Any]) -> Callable[..., Any]:
    def read(watched: _Watched, key: str, /, *default: Any) -> Any:
        if key not in watched.unnoted and (reader := _counted_reader(watched.reads)):
            watched.note(key, reader)
        return method(watched, key, *default)

    return read


def _reading_all(method: Callable[..., Any]) -> Callable[..., Any]:
    def read(watched: _Watched, /, *args: Any) -> Any:
        if reader := _counted_reader(watched.reads):
            watched.reads.note_everything(reader)
        return method(watched, *args)

    return read


def _writing(method: Callable[..., Any]) -> Callable[..., Any]:
    def write(watched: _Watched, /, *args: Any, **kwargs: Any) -> Any:
        before = set(dict.keys(watched))
        result = method(watched, *args, **kwargs)
        for key in before.difference(dict.keys(watched)):
            watched.original.pop(key, None)
        watched.original.update(dict.items(watched))
        return result

    return write


for _name in ("__delitem__", "__ior__", "clear", "pop", "popitem", "setdefault", "update"):
    setattr(_Watched, _name, _writing(getattr(dict, _name)))
for _name in ("__getitem__", "__contains__", "__delitem__", "get", "pop", "setdefault"):
    setattr(_Watched, _name, _reading_one(getattr(_Watched, _name)))
for _name in (
    *("__iter__", "__reversed__", "__len__", "__repr__", "__eq__", "__ne__", "__or__", "__ror__"),
    *("keys", "values", "items", "copy", "popitem"),
):
    setattr(_Watched, _name, _reading_all(getattr(_Watched, _name)))


def _watch(kind: type[_Watched], original: dict[str, Any], reads: Reads) -> _Watched:
    watched = dict.__new__(kind)
    dict.update(watched, original)
    watched.original, watched.reads = original, reads
    return watched


class _LazyHeaders(HttpHeaders):
    """Django's class copies all of `META`. This one does so only for a reader who wants all the headers."""

    def __init__(self, meta: _Watched) -> None:
        self._variables = meta

    def __getattr__(self, name: str) -> Any:
        if name != "_store":
            raise AttributeError(name)
        meta = self._variables
        store = vars(HttpHeaders(meta))[name]
        # Reads of a kept copy go unseen. That is safe only if this one has counted, and a tracer's doesn't.
        if meta.reads.wholesale_reader:
            vars(self)[name] = store
        return store

    def __getitem__(self, key: str) -> Any:
        if "_store" in vars(self):
            return super().__getitem__(key)
        try:
            return self._variables[self.to_wsgi_name(key)]
        except KeyError:
            raise KeyError(key) from None

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """A copy is Django's own, without the rest of `META`, which holds sockets and perhaps the environment."""
        return HttpHeaders, ({},), {"_store": self._store}


def _headers(request: HttpRequest) -> HttpHeaders:
    meta = request.META
    if isinstance(meta, _Watched) and _has_usual_names(meta):
        return _LazyHeaders(meta)
    return HttpHeaders(meta)


def _has_usual_names(meta: _Watched) -> bool:
    """Tests and middleware write names such as "HTTP_X-Api-Key", which only Django's `HttpHeaders` finds."""
    names = tuple(dict.keys(meta))
    if (verdict := _are_usual.get(hash(names))) is None:
        verdict = all("-" not in name and name == name.upper() for name in names if name[:5] == "HTTP_")
        _are_usual[hash(names)] = verdict
    return verdict


def reads_of(request: HttpRequest) -> Reads | None:
    """None if some could go unseen: it was built before `start`, or by hand, or a stand-in has been replaced."""
    meta: object = request.META
    if not isinstance(meta, _Watched):
        return None
    reads: Reads = meta.reads
    behind_cookies: object = getattr(request.COOKIES, "reads", None)
    if behind_cookies is not reads:
        return None
    if type(request) in (WSGIRequest, ASGIRequest) and "headers" not in vars(request) and _has_usual_names(meta):
        return reads  # Whoever asks for the headers will get their stand-in.
    behind_headers: object = getattr(getattr(request.headers, "_variables", None), "reads", None)
    return reads if behind_headers is reads else None


def unwatched(watched: dict[str, Any]) -> dict[str, Any]:
    """A copy that doesn't count as a read."""
    return dict(dict.items(watched))


@functools.cache
def start() -> None:
    """Apply the patches that pages and fragments need. Requests that were built before this pass the cache by."""
    markers.watch()
    session_reads.watch()
    csrf_subclasses.watch()
    counting.watch()
    final_response.watch()
    neighbours.start()
    # Last, since other threads may be serving: a request that has stand-ins must find every other patch in place.
    _watch_requests(WSGIRequest)
    _watch_requests(ASGIRequest)


def _watch_requests(request_class: Any) -> None:
    def named(name: str, function: Callable[[Any], Any]) -> object:
        attribute = cached_property(function)
        attribute.__set_name__(request_class, name)
        return attribute

    patches.wrap(Feature.PAGES, request_class, "COOKIES", lambda original: named("COOKIES", _cookies(original.func)))
    patches.wrap(Feature.PAGES, request_class, "headers", lambda original: named("headers", _headers))
    patches.wrap(Feature.PAGES, request_class, "__init__", functools.partial(_building_watched, request_class))


def _building_watched(request_class: type, build: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(build)
    def build_watched(request: Any, *args: Any, **kwargs: Any) -> None:
        build(request, *args, **kwargs)
        reads = Reads()
        request.META = _watch(_Watched, request.META, reads)
        if request_class is WSGIRequest:
            request.environ = request.META
        else:
            request.scope = _watch(_WatchedScope, request.scope, reads)

    return build_watched


def _cookies(parse_cookies: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def cookies(request: Any) -> Any:
        meta = request.META
        if not isinstance(meta, _Watched):
            return parse_cookies(request)
        header = {"HTTP_COOKIE": dict.get(meta, "HTTP_COOKIE", "")}  # Parsing it is no read of every cookie.
        return _watch(_WatchedCookies, parse_cookies(SimpleNamespace(META=header, environ=header)), meta.reads)

    return cookies
