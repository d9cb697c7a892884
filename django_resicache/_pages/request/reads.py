"""What has been read of one request, and which of those reads count. `stand_ins.py` reports them.

An item is named as in `request.META`, or by `COOKIE` and a cookie's name.
"""

import functools
import sys
from fnmatch import fnmatchcase
from types import FrameType

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from django_resicache._core import extensions, parsing
from django_resicache._pages.code_lines import line_of_caller
from django_resicache._pages.http.validators import Comparison, comparison

COOKIE = "cookie:"
CONDITIONS = frozenset(("HTTP_IF_NONE_MATCH", "HTTP_IF_MODIFIED_SINCE", "HTTP_IF_MATCH", "HTTP_IF_UNMODIFIED_SINCE"))
MOST_ITEMS = 200
_CORRELATION_IDS = (
    *("X-Request-ID", "Request-ID", "X-Correlation-ID", "Correlation-ID"),
    *("Traceparent", "Tracestate", "Sentry-Trace", "X-Amzn-Trace-ID", "X-Cloud-Trace-Context"),
)
# Outside a render, the reads of these modules cost no hit.
_UNCOUNTED = (
    # What these make of a request is compared instead: its host, language, session and user.
    "django.middleware.",
    *(f"django.contrib.{app}.middleware" for app in ("auth", "messages", "sessions", "sites")),
    *(f"django_resicache._pages.{module}" for module in ("http.stored_page", "keys", "render", "request.host")),
)
_DEEPEST_CHECK = 20  # In frames. A read from further down counts as any other.
_PLAIN = (str, bytes, int, bool, type(None))


def header_name(item: str) -> str:
    """Gives "Accept-Language" for "HTTP_ACCEPT_LANGUAGE"."""
    return item.removeprefix("HTTP_").replace("_", "-").title()


class Reads:
    """It only grows: whoever read an item may have left the result on the request, where others use it unseen."""

    def __init__(self) -> None:
        self.earlier: set[tuple[str, object]] = set()  # Outside a render, each with the value that was found.
        self.by_access_checks: set[tuple[str, object]] = set()  # Likewise, but kept apart for `shared=True`.
        self.rendered: set[str] = set()
        self.comparisons: set[Comparison] = set()  # A render's looks for the conditions, which are hidden from it.
        self.lines: dict[str, str] = {}  # By item: the line of code that first read it.
        self.wholesale_reader: str | None = None  # The module that read more than can be compared.
        self.renders = 0  # How many are running.

    def note(self, item: str, value: object, reader: str) -> None:
        """Only a stand-in's `note` calls this. `reader` is the module whose code made the read."""
        if not isinstance(value, _PLAIN) or self._count() >= MOST_ITEMS:
            self.wholesale_reader = self.wholesale_reader or reader
        elif not self.renders:
            (self.by_access_checks if _is_access_check() else self.earlier).add((item, value))
        elif item not in CONDITIONS:
            self.rendered.add(item)
        elif (found := comparison(item, sys._getframe(3))).is_by_django or not is_uncounted(reader):
            self.comparisons.add(found)
        if item not in self.lines and len(self.lines) < MOST_ITEMS:
            self.lines[item] = line_of_caller()

    def _count(self) -> int:
        return len(self.earlier) + len(self.by_access_checks) + len(self.rendered) + len(self.comparisons)

    def note_everything(self, reader: str) -> None:
        self.wholesale_reader = self.wholesale_reader or reader

    def earlier_that_count(self, *, with_access_checks: bool = True) -> dict[str, list[str]]:
        """The values found for each item. There are several if somebody changed it between two reads."""
        found: dict[str, list[str]] = {}
        if not (self.earlier or self.by_access_checks):
            return found
        reads = self.earlier | self.by_access_checks if with_access_checks else self.earlier.copy()
        for item, value in sorted((item, repr(value)) for item, value in reads):
            if not _is_harmless(item):
                found.setdefault(item, []).append(value)
        return found


@functools.lru_cache(maxsize=1024)
def is_uncounted(module: str) -> bool:
    return module.startswith((*_UNCOUNTED, *extensions.reporting_modules))


def _is_access_check() -> bool:
    frame: FrameType | None = sys._getframe(2)
    for _ in range(_DEEPEST_CHECK):
        if frame is None:
            break
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) in extensions.access_checks:
            return True
        frame = frame.f_back
    return False


def _listed(setting: str) -> tuple[str, ...]:
    try:
        return parsing.named(setting, getattr(settings, setting, ()), parsing.names)
    except ValueError as error:
        raise ImproperlyConfigured(str(error)) from None


@functools.lru_cache(maxsize=1024)
def _is_harmless(item: str) -> bool:
    if item.startswith(COOKIE):
        return any(fnmatchcase(item.removeprefix(COOKIE), glob) for glob in _listed("RESICACHE_HARMLESS_COOKIES"))
    headers = (*_CORRELATION_IDS, *_listed("RESICACHE_HARMLESS_HEADERS"))
    return any(fnmatchcase(item.removeprefix("HTTP_"), glob.upper().replace("-", "_")) for glob in headers)


@receiver(setting_changed)
def _forget_verdicts(**kwargs: object) -> None:
    _is_harmless.cache_clear()
