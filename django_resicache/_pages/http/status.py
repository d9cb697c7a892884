"""Says what the cache did with a request: in `Cache-Status` (RFC 9211), and to whoever is `listening`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote

from django.conf import settings

from django_resicache._core.load.deadline import Cause
from django_resicache._core.load.reasons import LACKS_A_TOKEN, Reason

from . import headers

# Others can see the header. These codes tell of the site's writes and faults, so they are for `DEBUG` alone.
_ONLY_FOR_DEBUG = (LACKS_A_TOKEN - {"budget", "busy", "protect-off"}) | {
    "expired",
    "too-young",
    "transaction",
    "unserializable",
}
_IN_THE_HEADER = {"session": "cookie", "authorization": "user"}
_BOUND_BY_CLOCK = "_resicache_clock"  # An attribute of a response, and so stored with it.
_PLAIN_CHARACTERS = " !#$&'()*+/:<=>?@[]^`{|}"  # Any other is percent-encoded.


class Life(NamedTuple):
    """How long a page is kept, where that is less than its timeout."""

    seconds: float
    cause: Cause
    line: str  # The line of code whose read of the clock ends it first, if there is one.


@dataclass(slots=True)
class Miss:
    """What became of a request that was no hit."""

    name: str  # The view's.
    reason: Reason | None  # None if its page was stored, or in a dry run, would have been.
    varies_on: dict[str, str] = field(default_factory=dict)  # Items, each with the line of code that read it.
    tags: list[bytes] = field(default_factory=list)
    other_reasons: list[Reason] = field(default_factory=list)  # Each would keep it from being stored too.
    life: Life | None = None


@dataclass(slots=True)
class MissListener:
    is_dry_run: bool  # Each page is rendered, even if it is stored, and none is stored.
    misses: list[Miss] = field(default_factory=list)


listener: ContextVar[MissListener | None] = ContextVar("resicache_page_listener", default=None)


@contextmanager
def listening(*, is_dry_run: bool = False) -> Iterator[list[Miss]]:
    """Collects the misses of the requests that this code makes in its own process."""
    token = listener.set(new := MissListener(is_dry_run))
    try:
        yield new.misses
    finally:
        listener.reset(token)


def is_dry_run() -> bool:
    return (found := listener.get()) is not None and found.is_dry_run


def tell(miss: Miss) -> None:
    if found := listener.get():
        found.misses.append(miss)


def mark_as_bound_by_clock(response: Any) -> None:
    vars(response)[_BOUND_BY_CLOCK] = True


def is_bound_by_clock(response: Any) -> bool:
    return _BOUND_BY_CLOCK in vars(response)


def of_hit(response: Any, ttl_ms: int) -> str:
    return f"hit; ttl={ttl_ms // 1000}" + ("; detail=clock" if _BOUND_BY_CLOCK in vars(response) else "")


def report(response: Any, status: str, reason: Reason | None = None) -> Any:
    """Add our part of the header, after that of any cache nearer the origin."""
    if hasattr(response, "headers"):
        earlier, ours = headers.get(response, "Cache-Status"), f"resicache; {status}{_detail(reason) if reason else ''}"
        headers.put(response, "Cache-Status", f"{earlier}, {ours}" if earlier else ours)
    return response


def amend(response: Any, reason: Reason | None) -> None:
    """For a miss that has been reported: it was stored, or else why not."""
    if status := response.headers.get("Cache-Status"):  # Middleware may have taken it out.
        stored = "; stored; detail=clock" if is_bound_by_clock(response) else "; stored"
        response.headers["Cache-Status"] = status + (_detail(reason) if reason else stored)


def _detail(reason: Reason) -> str:
    detail = f"; detail={_IN_THE_HEADER.get(reason.code, reason.code)}"
    if not settings.DEBUG:
        return "" if reason.code in _ONLY_FOR_DEBUG else detail
    cause = reason.cause or (reason.code if reason.code in _IN_THE_HEADER else "")
    return f'{detail}; cause="{quote(cause, _PLAIN_CHARACTERS, errors="replace")}"' if cause else detail
