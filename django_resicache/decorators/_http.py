"""HTTP's own rules: what may be stored and for how long, and what a response says about its freshness."""

import functools
import time
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.utils.cache import get_conditional_response, has_vary_header
from django.utils.http import http_date, parse_http_date_safe

from django_resicache._core.envelope import Entry

CONDITIONS = frozenset(("HTTP_IF_NONE_MATCH", "HTTP_IF_MODIFIED_SINCE", "HTTP_IF_MATCH", "HTTP_IF_UNMODIFIED_SINCE"))
_date = functools.lru_cache(maxsize=256)(http_date)


class Page(NamedTuple):
    """The first four fields are stored, as a plain tuple."""

    vary: tuple[str, ...]
    variant: str  # A digest of those headers, in the request that it answered.
    max_age: int | None  # None if the view set its own `Expires`.
    response: Any
    age: int  # ms
    ttl: int  # ms; negative if not known.
    timeout: int


def as_page(entry: Entry) -> bool:
    """Accepts a stored page, and adds what Redis's clock says about it."""
    if type(entry.value) is not tuple or len(entry.value) != 4:
        return False
    # An entry with a timeout but no TTL is a stale copy.
    entry.value = Page(*entry.value, entry.age if entry.ttl >= 0 else entry.timeout, entry.ttl, entry.timeout)
    return True


def plain(response: Any) -> Any:
    """A stored `TemplateResponse` has no context, but template-response middleware would still be handed it."""
    if not hasattr(response, "render"):
        return response
    copy: Any = HttpResponse(response.content)
    copy.headers = response.headers
    if hasattr(response, "data"):  # REST framework's, which middleware and tests read.
        copy.data = response.data
    return copy


def directives(response: Any) -> dict[str, str]:
    parts = (part.partition("=") for part in response.get("Cache-Control", "").split(","))
    return {name.strip().lower(): value.strip(' "') for name, _, value in parts}


def refusal(response: Any) -> str | None:
    if response.streaming:
        return "streaming"
    if response.status_code != 200:
        return "status"
    if directives(response).keys() & {"private", "no-cache", "no-store"}:
        return "cache-control"
    return "vary" if has_vary_header(response, "*") else None


def allowed_lifetime(response: Any) -> int | None:
    """In ms, if the view said."""
    found = directives(response)
    seconds = found.get("s-maxage", found.get("max-age", ""))
    return int(seconds) * 1000 if seconds.isdecimal() else None


def stamp(response: Any, max_age: int | None, age: int) -> None:
    if max_age is not None:
        response.headers["Expires"] = _date(int(time.time()) + max_age - age)


def report(response: Any, status: str) -> Any:
    """RFC 9211. A cache nearer the origin comes first."""
    earlier = response.headers.get("Cache-Status")
    response.headers["Cache-Status"] = f"{earlier}, resicache; {status}" if earlier else f"resicache; {status}"
    return response


def conditional(request: HttpRequest, response: Any) -> Any:
    if request.META.keys().isdisjoint(CONDITIONS):
        return response
    modified = parse_http_date_safe(response.get("Last-Modified", ""))
    return get_conditional_response(request, response.get("ETag"), modified, response)


def serve(request: HttpRequest, page: Page) -> Any:
    age = page.age // 1000
    stamp(page.response, page.max_age, age)
    response = conditional(request, page.response)
    response.headers["Age"] = str(age)
    if page.ttl >= 0:
        return report(response, f"hit; ttl={page.ttl // 1000}")
    return report(response, "fwd=stale; detail=stale-if-error" if page.timeout else "fwd=miss; collapsed")
