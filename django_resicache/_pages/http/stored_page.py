"""A page as it is stored, and the response that a request gets from it.

A request's conditions are hidden from the view and answered here, also for a response that is not stored, as far as
`validators.py` allows. An `Age` from the view counts towards the page's age, and so does a stale copy's time since it
expired.
"""

import copy
import functools
import gzip
import hashlib
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponseBase
from django.utils.cache import get_conditional_response
from django.utils.http import http_date

from django_resicache._backend.differences import first_difference, line_of_difference, outline
from django_resicache._core.envelope import Entry
from django_resicache._core.load.conditional import Conditional
from django_resicache._core.steps import Steps
from django_resicache._pages.holes import filler
from django_resicache._pages.holes.markers import ENCODED_MARKER, Hole
from django_resicache._pages.request import privacy, view_attributes
from django_resicache._pages.request.reads import CONDITIONS

from . import attributes, freshness, headers, validators
from .status import of_hit, report

_BODY_HEADERS = frozenset(("content-type", "content-length", "content-encoding", "content-range", "transfer-encoding"))
_DIFFERENT_EACH_TIME = frozenset(("age", "cache-control", "cache-status", "date", "etag", "expires", "last-modified"))
_LEFT_OUT = (None, "")  # The last two stored fields, where a page has neither.
_date = functools.lru_cache(maxsize=256)(http_date)


class Page(NamedTuple):
    """A response, and who may be given it. The last three fields are not stored: two come from Redis's clock."""

    vary: tuple[str, ...]  # The items of the request that it depends on.
    variant: str  # A digest of their values, in the request that it answered.
    max_age_s: int | None  # None if the view set its own `Expires`.
    response: Any
    holes: Mapping[str, Hole]  # By the markers that stand for them in the body.
    browser_s: int | None  # The longest that a browser may keep it, if that is not the rest of its timeout.
    age_ms: int
    request_attributes: view_attributes.Stored | None = None  # Release 0.2.0 stored none.
    row: str = ""  # Where its hits are counted, if not under its view's name. See `row_names`.
    ttl_ms: int = -1  # Negative if not known.
    timeout_ms: int = 0
    is_rechecked: bool = False  # This request found it invalidated, and its queries unchanged.

    def to_store(self) -> tuple[object, ...]:
        """Gives plain tuples, so that what is stored names none of our classes. `as_page` reads them back."""
        holes = {marker: tuple(hole) for marker, hole in self.holes.items()}
        page = self.vary, self.variant, self.max_age_s, self.response, holes, self.browser_s, self.age_ms
        if self.row:
            return (*page, self.request_attributes, self.row)
        return (*page, self.request_attributes) if self.request_attributes else page

    def older_by(self, spent_ms: int) -> "Page":
        if self.ttl_ms < 0:
            return self
        return self._replace(age_ms=self.age_ms + spent_ms, ttl_ms=max(0, self.ttl_ms - spent_ms))


def as_page(entry: Entry) -> bool:
    """Accepts a stored page that may be served, and adds what Redis's clock says about it."""
    if type(entry.value) is not tuple or len(entry.value) not in (7, 8, 9):
        return False  # An earlier release stored it, and may have dropped attributes such as the view's CSP.
    vary, variant, max_age_s, stored, holes, browser_s, age_ms = entry.value[:7]
    on_request, row = entry.value[7:] + _LEFT_OUT[len(entry.value) - 7 :]
    response = attributes.restored(stored)
    if privacy.cookies_set(response):
        return False  # Release 0.2.0 stored a cookie that was set as a header.
    if entry.ttl_ms >= 0:
        age_ms += entry.age_ms
    elif entry.timeout_ms:  # An entry with a timeout but no TTL is a stale copy.
        if not freshness.may_be_served_stale(response, entry.stale_ms):
            return False
        age_ms += entry.timeout_ms + entry.stale_ms
    holes = holes and {marker: Hole(*hole) for marker, hole in holes.items()}
    entry.value = Page(
        vary, variant, max_age_s, response, holes, browser_s, age_ms, on_request, row, entry.ttl_ms, entry.timeout_ms
    )
    return True


def as_rechecked(found: Page | Conditional) -> Page | Conditional:
    if isinstance(found, Conditional):
        return found._replace(value=as_rechecked(found.value))
    return found._replace(is_rechecked=True)


def difference(stored: tuple[Any, ...], rendered: tuple[Any, ...]) -> str | None:
    """Where two stored pages differ. Nowhere, if they are for different visitors."""
    old, new = Page(*stored), Page(*rendered)
    if (old.vary, old.variant) != (new.vary, new.variant):
        return None
    before, after = attributes.restored(old.response), attributes.restored(new.response)
    old_body, new_body = _compared_body(before), _compared_body(after)
    if old_body != new_body:
        return f"{line_of_difference(old_body, new_body)} of its body"
    old_headers, new_headers = _compared_headers(before), _compared_headers(after)
    for name in sorted(old_headers | new_headers):
        if old_headers.get(name) != new_headers.get(name):
            return f"its header {name.title()}"
    if old.request_attributes != new.request_attributes:
        return "what it sets on the request"
    return first_difference(list(old.holes.values()), list(new.holes.values()), name="holes")


def content_digest(response: Any, holes: Mapping[str, Hole], request_attributes: view_attributes.Stored) -> bytes:
    """A digest of all that `difference` compares. The response's holes must not have been filled yet."""
    found = hashlib.sha256(repr(sorted(_compared_headers(response).items())).encode())
    found.update(outline(list(holes.values())) if holes else b"")
    found.update(repr(request_attributes).encode())
    found.update(_compared_body(response))
    return found.digest()


def _compared_body(response: Any) -> bytes:
    body = response.content
    if response.get("Content-Encoding") == "gzip":  # Django pads each one with random bytes.
        with suppress(OSError, EOFError, zlib.error):
            body = gzip.decompress(body)
    return ENCODED_MARKER.sub(b"", body)


def _compared_headers(response: Any) -> dict[str, str]:
    ignored = _DIFFERENT_EACH_TIME | {"content-length"}  # That follows from the body, and from its padding.
    return {name.lower(): value for name, value in response.items() if name.lower() not in ignored}


def stamp(response: Any, max_age_s: int | None, age_s: int) -> None:
    if max_age_s is not None:
        headers.put(response, "Expires", _date(int(time.time()) + max_age_s - age_s))


def limit_for_browsers(response: Any, page: Page) -> None:
    """Let a browser keep the response for at most `page.browser_s` from now. It takes the age off `max-age`."""
    if page.browser_s is not None:
        age_s = page.age_ms // 1000
        limit_s = freshness.limit_max_age(response, age_s + page.browser_s if page.browser_s else 0)
        stamp(response, None if page.max_age_s is None else limit_s, age_s)


def conditional(request: HttpRequest, response: Any, *, has_holes: bool = False) -> Any:
    """The response, or the 304 or 412 that the request's conditions make of it."""
    if dict.keys(request.META).isdisjoint(CONDITIONS):
        return response
    if has_holes and not response.has_header("ETag"):  # It has a nonce, so not even `If-None-Match: *` may match.
        return response
    etag, modified = validators.trusted(response)
    # With nothing to compare these with, they are ignored. Django would answer 412.
    ignored = {name for name, ours in (("HTTP_IF_MATCH", etag), ("HTTP_IF_UNMODIFIED_SINCE", modified)) if ours is None}
    if not dict.keys(request.META).isdisjoint(ignored):
        request = copy.copy(request)
        request.META = {name: value for name, value in dict.items(request.META) if name not in ignored}
    answer: Any = get_conditional_response(request, etag, modified, response)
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
    if page.request_attributes:
        view_attributes.restore(request, page.request_attributes)
    if page.holes:
        yield from filler.fill(request, page.response, page.holes)
    age_s = page.age_ms // 1000
    if page.browser_s is None:
        stamp(page.response, page.max_age_s, age_s)
    else:
        limit_for_browsers(page.response, page)
    response = conditional(request, page.response, has_holes=bool(page.holes))
    headers.put(response, "Age", str(age_s))
    if page.ttl_ms >= 0:
        return report(
            response, of_hit(page.response, page.ttl_ms) + ("; detail=rechecked" if page.is_rechecked else "")
        )
    return report(response, "fwd=stale; detail=stale-if-error" if page.timeout_ms else "fwd=miss; collapsed")
