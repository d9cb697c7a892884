"""The page that shows a URL's copies or why it has none, or one key's entry."""

import re
from collections.abc import Callable

from django.core.cache import caches
from django.http import HttpResponse

from django_resicache._ops.operations import listing, pasted_urls, url_views
from django_resicache._ops.operations.inspection import KeyReport, State
from django_resicache._ops.operations.masking import SHOWN_CHARACTERS
from django_resicache._ops.operations.near_urls import NearUrl

from . import formats, names
from .visit import Visit

LONGEST_QUERY = 2000
MOST_DEPENDENCIES = 30  # For each copy. Those that ended it come first.
MOST_ROWS = 10
MOST_REASONS = 3  # For each row.

_STATES: dict[State, tuple[str, str]] = {
    "fresh": ("ok", "Valid"),
    "early window": ("ok", "Valid, and due for an early reload"),
    "grace": ("ok", "Valid, and the next reader reloads it"),
    "absent": ("ok", "Valid: it records that there is no such value"),
    "invalidated": ("error", "Invalidated"),
    "undecodable": ("error", "Unreadable, so it counts as a miss"),
    "foreign": ("skipped", "Stored without our envelope"),
    "missing": ("skipped", "Not stored"),
}


def copy(report: KeyReport) -> dict[str, object]:
    """What `copy.html` shows of an entry."""
    status, state = _STATES[report.state]
    facts = {
        "Age": report.age_s is not None and formats.duration(report.age_s),
        "Expires in": report.ttl_s is not None and formats.duration(report.ttl_s),
        "Size": report.size is not None and formats.size(report.size),
        "Load time": report.load_time_s and formats.duration(report.load_time_s),
        "Value version": report.value_version,
        "Language": report.language,
        "Context": ", ".join(report.context),
        "Lease": report.lease,
        "Key": report.url and report.key,
    }
    return {
        "title": report.url or report.key,
        "status": status,
        "state": state,
        "facts": [(label, text) for label, text in facts.items() if text],
        "dependencies": report.dependencies[:MOST_DEPENDENCIES],
        "more": len(report.dependencies[MOST_DEPENDENCIES:]),
    }


def key_version(visit: Visit) -> int | None:
    """With a version, a key always goes through the key function. A name as it is in Redis may be another tenant's."""
    return caches[visit.alias].version if visit.has_key_function else None


def is_masked(key: str) -> bool:
    """Whether it looks as if it was copied from a page that had cut its session id short."""
    return bool(re.search(rf"[a-z0-9]{{{SHOWN_CHARACTERS}}}\*", key))


def suggestions(visit: Visit, near: list[NearUrl], link: Callable[[str], str]) -> list[dict[str, object]]:
    """What `near_urls.html` shows."""
    return [{"text": visit.keyspace.masked(one.url), "href": link(one.url), "is_stored": one.is_stored} for one in near]


def _view_of(visit: Visit, url: str) -> dict[str, object]:
    """What `url_view.html` shows."""
    view = url_views.describe(url, visit.alias)
    figures = visit.figures() if view.name else None
    rows = view.rows_among(figures.names) if figures else []
    return {
        "name": view.name,
        "obstacle": formats.sentence(view.obstacle),
        "doubt": formats.sentence(view.doubt),
        "seems_uncovered": view.seems_uncovered,
        "has_figures": figures is not None,
        "rows": [
            {
                "row": names.row(visit, one),
                "refusals": [
                    (formats.sentence(each.text), each.remedy, each.count) for each in one.not_stored[:MOST_REASONS]
                ],
            }
            for one in rows[:MOST_ROWS]
        ],
        "more": len(rows[MOST_ROWS:]),
        "all_rows_url": visit.url("names", q=view.name),
    }


def show(visit: Visit) -> HttpResponse:
    query = visit.request.GET.get("q", "").strip()
    found, error = None, ""
    if len(query) > LONGEST_QUERY:
        error = f"That is longer than {LONGEST_QUERY:,} characters."
    elif visit.all_answer and query:  # An entry's tags may be on any server.
        try:
            found = visit.attempt(lambda: listing.inspect(visit.keyspace, query, key_version=key_version(visit)))
        except ValueError as invalid:
            error = visit.keyspace.masked(str(invalid))
    url = found.url if found else None
    return visit.render(
        "lookup",
        "A URL or key",
        query=query,
        error=error,
        found=found,
        copies=[copy(report) for report in found.reports] if found and found.exists else [],
        url=url and visit.keyspace.masked(url),
        may_be_key=not pasted_urls.is_surely_url(query),
        is_masked=is_masked(query),
        near=suggestions(visit, found.near if found else [], lambda one: visit.url("lookup", q=one)),
        view=url and visit.attempt(lambda: _view_of(visit, url)),
        actions_url=visit.url("actions"),
        subject=url or query,
    )
