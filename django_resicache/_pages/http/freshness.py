"""What a response's own headers allow a shared cache to do with it (RFC 9111)."""

import functools
import time
from collections.abc import Iterator

from django.http import HttpResponseBase
from django.utils.cache import has_vary_header
from django.utils.http import parse_http_date_safe

from django_resicache._core.load.reasons import LARGEST_PAGE_MIB, Reason

from . import headers

LARGEST_BODY_BYTES = LARGEST_PAGE_MIB * 1024 * 1024

_LONGEST_SECONDS = 2**31  # RFC 9111, 1.2.2.
_NEVER_STORED = frozenset(("private", "no-cache", "no-store"))
_NEVER_STALE = frozenset(("must-revalidate", "proxy-revalidate", "s-maxage"))


def _seconds(text: str) -> int:
    """Whatever is not a whole number, such as -1, allows no time at all."""
    text = text.strip(' \t"')
    return int(min(float(text), _LONGEST_SECONDS)) if text.isdecimal() else 0


def _directives(response: HttpResponseBase) -> dict[str, int]:
    return _parse(response.get("Cache-Control", ""))


def _parse(cache_control: str) -> dict[str, int]:
    """Each directive, with its seconds. Of one that is repeated, the strictest counts."""
    found: dict[str, int] = {}
    for part in cache_control.split(","):
        name, _, value = part.partition("=")
        name = name.strip().lower()
        found[name] = min(_seconds(value), found.get(name, _LONGEST_SECONDS))
    return found


def refusals(response: HttpResponseBase) -> Iterator[Reason]:
    """Each reason that the response itself gives for not storing it."""
    yield from stated_refusals(response)
    if not response.streaming and len(getattr(response, "content", b"")) > LARGEST_BODY_BYTES:
        yield Reason("too-large")


def stated_refusals(response: HttpResponseBase) -> Iterator[Reason]:
    """Those that show before its body is rendered."""
    if response.streaming:
        yield Reason("streaming")
    if response.status_code != 200:
        yield Reason("status", str(response.status_code))
    if forbidding := _directives(response).keys() & _NEVER_STORED:
        yield Reason("cache-control", min(forbidding))
    if has_vary_header(response, "*"):
        yield Reason("vary", "*")


def initial_age_seconds(response: HttpResponseBase) -> int:
    """A view that passes on another cache's response gives one that is already old."""
    return _seconds(response.get("Age", "").partition(",")[0])


def lifetime_ms(response: HttpResponseBase, *, timeout_ms: int | None, default_ms: int) -> int:
    """How long to store it from now. 0 or less means not at all."""
    directives = _directives(response)
    seconds = directives.get("s-maxage", directives.get("max-age"))
    if seconds is not None:
        allowed_ms = (seconds - initial_age_seconds(response)) * 1000
        return allowed_ms if timeout_ms is None else min(timeout_ms, allowed_ms)
    wanted_ms = default_ms if timeout_ms is None else timeout_ms
    if not response.has_header("Expires"):
        return wanted_ms
    expires = parse_http_date_safe(response["Expires"]) or 0  # One that is no date, such as "0", is in the past.
    return min(wanted_ms, int((expires - time.time()) * 1000))


def limit_max_age(response: HttpResponseBase, seconds: int) -> int:
    """Set `max-age`, unless the view's is lower, and give it. Django's own helper raises on some that views send."""
    cache_control, seconds = _with_max_age(headers.get(response, "Cache-Control"), seconds)
    headers.put(response, "Cache-Control", cache_control)
    return seconds


@functools.lru_cache(maxsize=256)  # Each hit of a tracked page asks the same.
def _with_max_age(cache_control: str, seconds: int) -> tuple[str, int]:
    seconds = min(seconds, _parse(cache_control).get("max-age", seconds))
    parts = (part.strip() for part in cache_control.split(","))
    others = [part for part in parts if part and part.partition("=")[0].strip().lower() != "max-age"]
    return ", ".join([*others, f"max-age={seconds}"]), seconds


def may_be_served_stale(response: HttpResponseBase, stale_ms: int) -> bool:
    """Whether it may stand in for a failed view, this long after it expired. `stale-if-error` is RFC 5861's."""
    directives = _directives(response)
    if directives.keys() & _NEVER_STALE:
        return False
    return stale_ms < directives.get("stale-if-error", _LONGEST_SECONDS) * 1000
