"""Holes: the parts of a cached page or fragment that are made anew for each response.

While it renders, a hole is a random marker. No visitor sees one, so no text of theirs can pass for one, and a copy
that we fail to find gives nothing away. Where a marker might not be filled, the template gets the real text instead.
That counts as a read by the page, which is then kept apart or not stored.
"""

import pickle
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from django.core.exceptions import SynchronousOnlyOperation
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token
from django.template import Context, context_processors
from django.utils import translation
from django.utils.functional import lazy

from django_resicache._core import extensions, patches
from django_resicache._core.load.scope import running_scopes
from django_resicache._core.patches import Feature

from . import places, texts

MOST_HOLES = 1000  # In one page or fragment.
MARKER = re.compile(r"(resicachehole[0-9a-f]{32})")  # No kind of escaping changes it.
ENCODED_MARKER = re.compile(MARKER.pattern.encode())


class Hole(NamedTuple):
    """It is stored as a plain sequence, so a new field goes last and has a default."""

    kind: str
    template: str = ""
    values: dict[str, Any] | None = None
    language: str | None = None
    time_zone: texts.Zone | None = None
    use_l10n: bool | None = None  # As `{% localize %}` had set it.
    use_tz: bool | None = None  # As `{% localtime %}` had set it.
    time_format: str | None = None  # That of `{% now %}`.

    @property
    def is_personal(self) -> bool:
        """Whether its text may be for one visitor alone."""
        return self.time_format is None


CSRF_TOKEN, CSP_NONCE = Hole("csrf"), Hole("nonce")


class Holes:
    """Those of one render."""

    def __init__(self, request: HttpRequest | None, *, takes_csrf: bool = True, is_open: bool = True) -> None:
        self.request, self.takes_csrf, self.is_open = request, takes_csrf, is_open
        self.by_marker: dict[str, Hole] = {}
        self._loads: list[object] = []

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Enter it inside the load's scope."""
        self._loads = [*running_scopes()]
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def accepts(self, hole: Hole, request: Any) -> bool:
        return (
            self.is_open
            and unwrapped(request) is self.request
            and (self.takes_csrf or hole != CSRF_TOKEN)
            and len(self.by_marker) < MOST_HOLES
            and running_scopes() == self._loads  # A load further in would keep the marker.
            and places.leads_to_output()
        )

    def marker_for(self, hole: Hole) -> str:
        if not hole.template:
            for marker, earlier in self.by_marker.items():
                if earlier == hole:
                    return marker
        marker = f"resicachehole{secrets.token_hex(16)}"
        self.by_marker[marker] = hole
        return marker


class PageHoles(Holes):
    filled_early = False
    was_read = False  # The view has seen content with markers, whether or not they could be filled.

    def fill_early(self, response: HttpResponse, content: bytes) -> bytes:
        """The view is reading a response's content, perhaps to compress, send or keep it. So it gets the real text."""
        found = markers_in(content.decode("latin-1"), self.by_marker)
        self.was_read = self.was_read or bool(found)
        with suppress(SynchronousOnlyOperation):  # On an event loop. The hole is then lost, and `Render` sees that.
            if made := {marker: text_of(self.by_marker[marker], self.request) for marker in found}:
                response.content = content = filled(content, made, response.charset)
                self.filled_early = True
        return content

    def accepts(self, hole: Hole, request: Any) -> bool:
        # Django's own `cache_page`, further in, would keep the response with its markers.
        return not getattr(self.request, "_cache_update_cache", False) and super().accepts(hole, request)


_current: ContextVar[Holes | None] = ContextVar("resicache_holes", default=None)


def unwrapped(request: Any) -> Any:
    """REST framework wraps Django's request."""
    return getattr(request, "__dict__", {}).get("_request", request)


def uncached(template: str, values: dict[str, Any], request: Any, context: Context | None = None) -> str:
    hole = Hole("template", template, values, translation.get_language(), texts.current_zone())
    if context is not None:
        hole = hole._replace(use_l10n=context.use_l10n, use_tz=context.use_tz)
    return place(hole, request) if hole.time_zone else text_of(hole, request)


def now(time_format: str) -> str | None:
    """The marker for a `{% now %}`, if it can be a hole here."""
    hole = Hole("now", language=translation.get_language(), time_zone=texts.current_zone(), time_format=time_format)
    holes = _current.get()
    return holes.marker_for(hole) if hole.time_zone and holes and holes.accepts(hole, holes.request) else None


def marker_of_kind(kind: str, values: dict[str, Any], request: Any) -> str | None:
    """The marker for one of `extensions.hole_fillers`, if it can be a hole here. It is treated as a template's."""
    hole, holes = Hole(kind, kind, values, translation.get_language()), _current.get()
    return place(hole, request) if holes and holes.accepts(hole, request) else None


def place(hole: Hole, request: Any) -> str:
    """What a template puts out for it: a marker if that will be filled, or else the real text."""
    holes = _current.get()
    if holes is None or not holes.accepts(hole, request):
        return text_of(hole, request)
    try:
        # This evaluates a lazy value, such as the user, while the read still counts against the page.
        values = pickle.loads(pickle.dumps(hole.values))
    except Exception:
        return text_of(hole, request)
    return holes.marker_for(hole._replace(values=values))


def text_of(hole: Hole, request: Any) -> str:
    if hole.template:
        token = _current.set(None)  # A hole has no holes.
        try:
            if fill := extensions.hole_fillers.get(hole.kind):
                return fill(request, hole.values or {}, hole.language)
            with texts.localized(hole.language, hole.time_zone):
                return texts.of_template(
                    hole.template, hole.values, request, use_l10n=hole.use_l10n, use_tz=hole.use_tz
                )
        finally:
            _current.reset(token)
    if hole.time_format is not None:
        return texts.of_time(hole.time_format, hole.language, hole.time_zone)
    if hole == CSRF_TOKEN:
        return get_token(request)
    nonce = getattr(request, "_csp_nonce", None)
    return "" if nonce is None else str(nonce)


def markers_in(text: str, by_marker: Mapping[str, Hole]) -> list[str]:
    return [marker for marker in dict.fromkeys(MARKER.findall(text)) if marker in by_marker]


def filled(content: bytes, text_by_marker: Mapping[str, str], charset: str) -> bytes:
    """In one pass, so that nothing in a hole's text is taken for a marker."""
    encoded = {marker.encode(): text.encode(charset) for marker, text in text_by_marker.items()}
    return ENCODED_MARKER.sub(lambda found: encoded.get(found[0], found[0]), content)


def csrf_token(request: Any) -> Any:
    """For a template's context. Each use decides anew whether it is a hole."""
    return _lazily_placed(CSRF_TOKEN, request)


_lazily_placed = lazy(place, str)


class Nonce:
    """Likewise. As Django's is, it is false until it has been used."""

    def __init__(self, request: Any) -> None:
        self._request, self._is_used = request, False

    def __str__(self) -> str:
        self._is_used = True
        return place(CSP_NONCE, self._request)

    def __bool__(self) -> bool:
        return self._is_used or bool(getattr(self._request, "_csp_nonce", None))


def watch() -> None:
    patches.wrap(Feature.PAGES, HttpResponse, "content", _filling_content)
    patches.wrap(Feature.PAGES, HttpResponse, "__reduce_ex__", _filling_before_pickling)
    patches.wrap(Feature.PAGES, context_processors, "get_token", _token_as_hole)
    if hasattr(context_processors, "get_nonce"):  # Since Django 6.
        patches.wrap(Feature.PAGES, context_processors, "get_nonce", _nonce_as_hole)


def _filling_content(original: Any) -> object:
    def content(response: HttpResponse) -> bytes:
        found: bytes = original.fget(response)
        holes = _current.get()
        return holes.fill_early(response, found) if isinstance(holes, PageHoles) and holes.by_marker else found

    return original.getter(content)


def _filling_before_pickling(inherited: object) -> Callable[..., object]:
    def reduce(response: HttpResponse, protocol: int) -> object:
        if _current.get():
            vars(HttpResponse)["content"].fget(response)  # Reading it fills the holes.
        return super(HttpResponse, response).__reduce_ex__(protocol)

    return reduce


def _token_as_hole(real_token: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def token(request: Any) -> Any:
        return csrf_token(request) if _current.get() else real_token(request)

    return token


def _nonce_as_hole(real_nonce: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def nonce(request: Any) -> Any:
        real = real_nonce(request)
        return Nonce(request) if real is not None and _current.get() else real

    return nonce
