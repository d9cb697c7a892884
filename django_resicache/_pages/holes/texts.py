"""Makes the text of `{% uncached %}` and `{% now %}`, with the settings that were in force where the tag stood."""

import datetime as dt
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.template import defaultfilters, loader
from django.template.backends.django import Template
from django.template.context import make_context
from django.utils import timezone, translation

from django_resicache._core.memo import Memo
from django_resicache._pages.inputs import clock, clock_answers

Zone = str | list[Any]  # A name, or a fixed offset's seconds and name.

MOST_TIMES = 500
# By format, language and zone: the last text, and the second in which it was made.
_times: Memo[tuple[str, str | None, str], tuple[int, str]] = Memo(MOST_TIMES)


def current_zone() -> Zone | None:
    """The time zone as plain data, which any serializer can store. None if it is of a kind that we don't know."""
    zone = timezone.get_current_timezone()
    if isinstance(zone, dt.timezone):
        return [zone.utcoffset(None).total_seconds(), zone.tzname(None)]
    return zone.key if isinstance(zone, ZoneInfo) else None


def localized(language: str | None, zone: Zone | None) -> AbstractContextManager[None]:
    return _in_zone(zone) if language == translation.get_language() else _in_language(language, zone)


@contextmanager
def _in_language(language: str | None, zone: Zone | None) -> Iterator[None]:
    with translation.override(language), _in_zone(zone):
        yield


def _in_zone(zone: Zone | None) -> AbstractContextManager[None]:
    return nullcontext() if zone is None or zone == current_zone() else timezone.override(_zone_from(zone))


def _zone_from(zone: Zone) -> dt.tzinfo:
    if isinstance(zone, str):
        return ZoneInfo(zone)
    offset_s, name = zone
    return dt.timezone(dt.timedelta(seconds=offset_s), name)


def of_template(name: str, values: Any, request: Any, *, use_l10n: bool | None, use_tz: bool | None) -> str:
    template = loader.get_template(name)
    if (use_l10n is None and use_tz is None) or not isinstance(template, Template):
        return template.render(dict(values or {}), request)  # Jinja's backend adds the request's values to it.
    escapes = template.backend.engine.autoescape
    return template.template.render(make_context(values, request, autoescape=escapes, use_l10n=use_l10n, use_tz=use_tz))


def of_time(time_format: str, language: str | None, zone: Zone | None) -> str:
    """Every hit asks, so a text is reused within its second, unless its format shows that second passing."""
    key = time_format, language, str(zone)
    second, text = _times.get(key, (0, ""))
    if second == int(time.time()) and not clock.is_watched():
        return text
    with localized(language, zone):
        note_time(time_format)  # A view that reads its own response gets this text, and so its page holds it.
        now = _now()
        text = defaultfilters.date(now, time_format)
        if clock_answers.of_format(time_format, now):
            _times[key] = int(now.timestamp()), text
    return text


def note_time(time_format: str) -> None:
    if clock.is_watched():
        clock.note(clock_answers.of_format(time_format, _now()))


def _now() -> dt.datetime:
    return dt.datetime.now(timezone.get_current_timezone() if settings.USE_TZ else None)
