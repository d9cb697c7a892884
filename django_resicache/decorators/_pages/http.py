"""A page as it is stored, and the response that a request gets from it.

A request's conditions are hidden from the view and answered here, also for a response that is not stored. An `Age` from
the view counts towards the page's age, and so does a stale copy's time since it expired.
"""

import copy
import functools
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.cache import get_conditional_response
from django.utils.http import http_date, parse_http_date_safe

from django_resicache._backend.differences import first_difference, line_of_difference
from django_resicache._core.envelope import Entry
from django_resicache._core.steps import Steps

from . import attributes, freshness, hole_filling
from .holes import ENCODED_MARKER, Hole
from .reads import CONDITIONS
from .status import report

_BODY_HEADERS = frozenset(("content-type", "content-length", "content-encoding", "content-range", "transfer-encoding"))
_DIFFERENT_EACH_TIME = frozenset(("age", "cache-control", "cache-status", "date", "etag", "expires", "last-modified"))
# An attribute of the stored response, since earlier releases read only a tuple of four. Their own pages lack it.
_INITIAL_AGE = "_resicache_initial_age_ms"
_BROWSER_SECONDS = "_resicache_browser_s"
_date = functools.lru_cache(maxsize=256)(http_date)


class Page(NamedTuple):
    """The first four fields are stored, as a plain tuple. Any holes come fifth, so earlier releases pass it over."""

    vary: tuple[str, ...]  # The items of the request that it depends on.
    variant: str  # A digest of their values, in the request that it answered.
    max_age_s: int | None  # None if the view set its own `Expires`.
    response: Any
    age_ms: int
    ttl_ms: int  # Negative if not known.
    timeout_ms: int
    holes: Mapping[str, Hole]  # By the markers that stand for them in the body.


def to_store(
    vary: tuple[str, ...],
    variant: str,
    max_age_s: int | None,
    response: HttpResponse,
    browser_s: int | None,
    holes: Mapping[str, Hole],
) -> tuple[object, ...]:
    """What `as_page` reads back."""
    stored = attributes.storable(response)
    setattr(stored, _INITIAL_AGE, freshness.initial_age_seconds(response) * 1000)
    if browser_s is not None:
        setattr(stored, _BROWSER_SECONDS, browser_s)
    if holes:
        return vary, variant, max_age_s, stored, {marker: tuple(hole) for marker, hole in holes.items()}
    return vary, variant, max_age_s, stored


def as_page(entry: Entry) -> bool:
    """Accepts a stored page that may be served, and adds what Redis's clock says about it."""
    if type(entry.value) is not tuple or len(entry.value) not in (4, 5):
        return False
    vary, variant, max_age_s, response = entry.value[:4]
    age_ms = getattr(response, _INITIAL_AGE, None)
    if age_ms is None:  # An earlier release stored it, and may have dropped attributes such as the view's CSP.
        return False
    if entry.ttl_ms >= 0:
        age_ms += entry.age_ms
    elif entry.timeout_ms:  # An entry with a timeout but no TTL is a stale copy.
        if not freshness.may_be_served_stale(response, entry.stale_ms):
            return False
        age_ms += entry.timeout_ms + entry.stale_ms
    holes = {marker: Hole(*hole) for marker, hole in entry.value[4].items()} if len(entry.value) == 5 else {}
    entry.value = Page(vary, variant, max_age_s, response, age_ms, entry.ttl_ms, entry.timeout_ms, holes)
    return True


def difference(old: tuple[Any, ...], new: tuple[Any, ...]) -> str | None:
    """Where two stored pages differ. Nowhere, if they are for different visitors."""
    if old[:2] != new[:2]:
        return None
    old_body, new_body = (ENCODED_MARKER.sub(b"", page[3].content) for page in (old, new))
    if old_body != new_body:
        return f"{line_of_difference(old_body, new_body)} of its body"
    for name in sorted({name.lower() for page in (old, new) for name in page[3].headers} - _DIFFERENT_EACH_TIME):
        if old[3].get(name) != new[3].get(name):
            return f"its header {name.title()}"
    old_holes, new_holes = (list(page[4].values()) if len(page) > 4 else [] for page in (old, new))
    return first_difference(old_holes, new_holes, name="holes")


def stamp(response: Any, max_age_s: int | None, age_s: int) -> None:
    if max_age_s is not None:
        response.headers["Expires"] = _date(int(time.time()) + max_age_s - age_s)


def limit_for_browsers(response: Any, max_age_s: int | None, browser_s: int | None, age_s: int) -> None:
    """Let a browser keep it for at most `browser_s` from now. It takes the page's age off `max-age`."""
    if browser_s is not None:
        limit_s = freshness.limit_max_age(response, age_s + browser_s if browser_s else 0)
        stamp(response, None if max_age_s is None else limit_s, age_s)


def conditional(request: HttpRequest, response: Any, *, has_holes: bool = False) -> Any:
    """The response, or the 304 or 412 that the request's conditions make of it."""
    if dict.keys(request.META).isdisjoint(CONDITIONS):
        return response
    if has_holes and not response.has_header("ETag"):  # It has a nonce, so not even `If-None-Match: *` may match.
        return response
    modified = parse_http_date_safe(response.get("Last-Modified", ""))
    if modified is None and "HTTP_IF_UNMODIFIED_SINCE" in request.META:
        # With no date to compare, it must be ignored (RFC 9110, 13.1.4). Django would answer 412.
        request = copy.copy(request)
        request.META = {name: value for name, value in dict.items(request.META) if name != "HTTP_IF_UNMODIFIED_SINCE"}
    answer: Any = get_conditional_response(request, response.get("ETag"), modified, response)
    if answer is response:
        return response
    if answer.status_code == 304:
        # A browser updates its copy's headers from a 304, so middleware must not fill in its defaults there either.
        try:
            vars(answer).update(attributes.added_to(response))
        except Exception:  # One of its properties raised. The whole response is always a right answer.
            return response
        for name, value in response.items():
            if name.lower() not in _BODY_HEADERS:
                answer.headers[name] = value
    # The server closes only the response that it gets, and a stream may hold a file.
    if type(response).close is HttpResponseBase.close:
        answer._resource_closers += response._resource_closers  # `close` would also send `request_finished`.
    else:
        answer._resource_closers.append(response.close)
    return answer


def serve(request: HttpRequest, page: Page) -> Steps[Any]:
    if page.holes:
        yield from hole_filling.fill(request, page.response, page.holes)
    age_s = page.age_ms // 1000
    if (browser_s := getattr(page.response, _BROWSER_SECONDS, None)) is None:
        stamp(page.response, page.max_age_s, age_s)
    else:
        limit_for_browsers(page.response, page.max_age_s, browser_s, age_s)
    response = conditional(request, page.response, has_holes=bool(page.holes))
    response.headers["Age"] = str(age_s)
    if page.ttl_ms >= 0:
        return report(response, f"hit; ttl={page.ttl_ms // 1000}")
    return report(response, "fwd=stale; detail=stale-if-error" if page.timeout_ms else "fwd=miss; collapsed")
