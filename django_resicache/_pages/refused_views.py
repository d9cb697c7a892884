"""Lets the middleware pass by what it never stores, with no lease and no exchange with Redis.

One view may serve a whole site, as Wagtail's does. So each URL is judged by itself, and separately for visitors who
have a session. A view is judged as a whole only until one of its pages turns out fit to store.
"""

import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import ResolverMatch
from django.views.decorators.cache import never_cache

from django_resicache._backend.engine import Engine
from django_resicache._core.load.credit import Credit
from django_resicache._core.load.reasons import Reason
from django_resicache._core.memo import Memo

from .http import freshness, status
from .inputs import stability
from .row_names import row_name

REFUSALS_FOR_URL = 4  # In a row.
URLS_FOR_VIEW = 16  # After so many different ones were refused, the view's other URLs are expected to fare alike.
MOST_URLS = 1000  # For one view.
FIT_FOR_S = 600  # A URL that gave a hit is always looked up for this long, whatever other visitors get there.

# These say that the view makes such a page each time. Other reasons are one visitor's, or will pass.
_OF_THE_VIEW = frozenset(
    {"cache-control", "cache-page", "cache-write", "cookie", "csp-nonce", "csrf-token", "database-write", "mail"}
    | {"no-template", "service", "session", "streaming", "task", "too-large", "unstable"}
)
_NEVER_CACHE = Reason("cache-control", "no-cache")
_NEVER_CACHES_WRAPPERS = [constant for constant in never_cache.__code__.co_consts if isinstance(constant, CodeType)]

Url = tuple[int, bool]  # A hash of its host, path and query; and whether the visitor has a session.
# What shows on a response: its status, its `Cache-Control`, whether it streams, and whether it sets a cookie.
Looks = tuple[int, str | None, bool, bool]


@dataclass(slots=True)
class Refusals:
    """The recent renders of a URL or of a view, which were all refused."""

    credit: Credit
    reason: Reason  # The latest one's.
    looks: Looks
    template: str = ""  # The first that the latest render of a URL used. Its row may be named after it.


@dataclass(slots=True)
class ViewRecord:
    """What one process has seen of one view. Threads share it without a lock: a lost count does no harm."""

    view: Callable[..., Any]
    never_cached: Reason | None  # From `why_never_cached`.
    has_cache_page: bool
    _whole: Refusals | None = None
    _has_fit_page: bool = False
    _refused: Memo[Url, Refusals] = field(default_factory=lambda: Memo(MOST_URLS))
    _fit_at: Memo[int, float] = field(default_factory=lambda: Memo(MOST_URLS))

    def refusals_to_heed(self, url: Url) -> Refusals | None:
        """Those that make this request pass by. Ask once for each. Now and then there are none, for another try."""
        found = self._whole if self._whole and self._whole.credit.is_spent else self._refused.get(url)
        return None if found is None or found.credit.allows_try() else found

    def note_fit(self, url: Url) -> None:
        """It was a hit, or its render was stored."""
        self._fit_at[url[0]], self._has_fit_page = time.monotonic(), True
        if self._whole or self._refused:
            for has_session in (False, True):  # Members may share the copy that a guest's request stored.
                self.forget((url[0], has_session))

    def note_render(self, url: Url, looks: Looks, template: str, reason: Reason | None) -> None:
        if reason is None:
            self.note_fit(url)
        elif reason == stability.FIRST_RENDER:  # Nothing is wrong with it so far.
            self.forget(url)
        elif reason.code in _OF_THE_VIEW or (reason.code == "status" and reason.cause < "500"):
            self._note_refusal(url, looks, template, reason)

    def _note_refusal(self, url: Url, looks: Looks, template: str, reason: Reason) -> None:
        address, has_session = url
        if (fit_at := self._fit_at.get(address)) and time.monotonic() < fit_at + FIT_FOR_S:
            return
        earlier = self._refused.get(url)
        # A page that was missing says nothing of the one that has been published there.
        alike = earlier if earlier and earlier.looks == looks else None
        self._refused[url] = _one_more(alike, REFUSALS_FOR_URL, reason, looks, template)
        if not (earlier or has_session or reason.code == "status" or self._has_fit_page):
            self._whole = _one_more(self._whole, URLS_FOR_VIEW, reason, looks)

    def forget(self, url: Url) -> None:
        """The refusals no longer tell what this URL gives."""
        self._whole = None
        self._refused.pop(url, None)


class Passing:
    """A request that passes the cache by. Without `refusals`, its view is never cached."""

    __slots__ = ("_began_s", "_engine", "_match", "_record", "_refusals", "_url")

    def __init__(
        self, engine: Engine, match: ResolverMatch, record: ViewRecord, url: Url, refusals: Refusals | None
    ) -> None:
        self._record, self._url, self._refusals = record, url, refusals
        self._engine, self._match, self._began_s = engine, match, time.perf_counter()

    def finish(self, response: Any) -> Any:
        """Gives the view's response, to be sent."""
        reason = self._refusals.reason if self._refusals else self._record.never_cached
        if self._refusals and self._refusals.looks != looks_of(response):
            self._record.forget(self._url)
            reason = next(freshness.refusals(response), None)
        template = self._refusals.template if self._refusals else ""
        tally = self._engine.count_call("view", row_name(self._match, response, template))
        tally.note_no_hit(reason)
        tally.note_load(time.perf_counter() - self._began_s, reason)
        if reason:
            tally.note_unstored(reason)
        return status.report(response, "fwd=bypass", reason)


def url_of(request: HttpRequest) -> Url:
    """It reads past the stand-ins, since these looks leave nothing in a page."""
    meta = request.META
    address = hash((dict.get(meta, "HTTP_HOST"), request.path, dict.get(meta, "QUERY_STRING")))
    cookies = dict.get(meta, "HTTP_COOKIE", "")
    return address, bool(cookies) and f"{settings.SESSION_COOKIE_NAME}=" in cookies


def looks_of(response: Any) -> Looks:
    return response.status_code, response.headers.get("Cache-Control"), response.streaming, bool(response.cookies)


def why_never_cached(view: Callable[..., Any], match: ResolverMatch) -> Reason | None:
    """What shows without calling the view. A `never_cache` that is hidden deeper shows in its responses.

    The admin hides its own that way. It must not need Redis, since its dashboard tells what is wrong with Redis.
    """
    if "admin" in match.app_names:
        return Reason("admin")
    return _NEVER_CACHE if _is_never_caches_wrapper(inspect.unwrap(view, stop=_is_never_caches_wrapper)) else None


def _is_never_caches_wrapper(function: object) -> bool:
    return getattr(function, "__code__", None) in _NEVER_CACHES_WRAPPERS


def _one_more(earlier: Refusals | None, most: int, reason: Reason, looks: Looks, template: str = "") -> Refusals:
    credit = earlier.credit if earlier else Credit(most, hit_earns=most)
    credit.spend()
    return Refusals(credit, reason, looks, template)
