"""The table of views, fragments, functions and models, and the page of each."""

from collections.abc import Callable

from django.core.paginator import Paginator
from django.http import HttpResponse

from django_resicache._ops.operations import totals
from django_resicache._ops.operations.advice import WORKING_WELL
from django_resicache._ops.operations.figures import Named, Refusal
from django_resicache._ops.operations.health import NO_ADVICE

from . import formats
from .visit import Visit

PER_PAGE = 50
DEFAULT_ORDER = "-could_save"

# Each column's heading, and what sorts it.
_COLUMNS: dict[str, tuple[str, Callable[[Named], str | float]]] = {
    "name": ("Name", lambda one: one.name.lower()),
    "hit_rate": ("Hit rate", lambda one: one.hit_rate or 0),
    "hits": ("Hits", lambda one: one.hits),
    "misses": ("Misses", lambda one: one.misses),
    "uncached": ("Never cached", lambda one: one.uncached),
    "load": ("Mean load", lambda one: one.mean_load_s or 0),
    "size": ("Mean size", lambda one: one.mean_size or 0),
    "saved": ("Saved", lambda one: one.saved_s),
    "could_save": ("Could save", lambda one: one.could_save_s),
}


def row(visit: Visit, one: Named) -> dict[str, object]:
    name = visit.keyspace.masked(one.name)
    is_outdated = not (visit.state.is_storing or one.changed)
    return {
        "name": name,
        "kind": one.kind,
        "url": visit.url("name", kind=one.kind, name=name),
        "advice": formats.sentence(NO_ADVICE if is_outdated else one.advice),
        "status": "skipped" if is_outdated else _status(one),
        "hit_rate": formats.share(one.hit_rate),
        "hit_width": formats.bar_width(one.hit_rate),
        "hits": formats.count(one.hits),
        "misses": formats.count(one.misses),
        "uncached": formats.count(one.uncached),
        "rechecked": formats.count(one.rechecked),
        "load": formats.duration(one.mean_load_s),
        "size": formats.size(one.mean_size),
        "saved": formats.duration(one.saved_s),
        "could_save": formats.duration(one.could_save_s),
    }


def _status(one: Named) -> str:
    if one.changed:
        return "error"
    if one.advice == WORKING_WELL:
        return "ok"
    return "warning" if one.could_save_s else "skipped"


def show_all(visit: Visit) -> HttpResponse:
    query, figures = visit.request.GET, visit.figures()
    order, search = query.get("order", ""), query.get("q", "").strip()
    if order.removeprefix("-") not in _COLUMNS:
        order = DEFAULT_ORDER
    found = [
        one
        for one in (figures.names if figures else [])
        if search.lower() in f"{one.kind} {visit.keyspace.masked(one.name)}".lower()
    ]
    found.sort(key=_COLUMNS[order.removeprefix("-")][1], reverse=order.startswith("-"))
    page = Paginator(found, PER_PAGE).get_page(query.get("page"))
    return visit.render(
        "names",
        "Views and functions",
        figures=figures,
        search=search,
        order=order,
        headings=[_heading(visit, column, order, search) for column in _COLUMNS],
        rows=[row(visit, one) for one in page],
        page=page,
        previous_url=page.has_previous() and visit.url("names", order=order, q=search, page=page.number - 1),
        next_url=page.has_next() and visit.url("names", order=order, q=search, page=page.number + 1),
    )


def _heading(visit: Visit, column: str, order: str, search: str) -> dict[str, str]:
    direction = {column: "ascending", f"-{column}": "descending"}.get(order, "")
    # The first click puts the largest number, or the first name, on top.
    is_next_ascending = direction == "descending" or (column == "name" and not direction)
    url = visit.url("names", order=column if is_next_ascending else f"-{column}", q=search)
    return {"label": _COLUMNS[column][0], "direction": direction, "url": url}


def _remedy(refusal: Refusal) -> str:
    return refusal.remedy or ("That is as intended." if refusal.is_on_purpose else "")


def show_one(visit: Visit) -> HttpResponse:
    figures, masked = visit.figures(), visit.keyspace.masked
    wanted = visit.request.GET.get("kind"), visit.request.GET.get("name")
    one = next((one for one in (figures.names if figures else []) if (one.kind, masked(one.name)) == wanted), None)
    if figures is None or one is None:
        return visit.render("name", "No figures", figures=figures)
    return visit.render(
        "name",
        masked(one.name),
        figures=figures,
        one=one,
        row=row(visit, one),
        short_lives=totals.short_lives(one),
        varies_on=[each for each in one.varies_on if not totals.is_clock(each)],
        refusals=[(formats.sentence(each.text), _remedy(each), formats.count(each.count)) for each in one.not_stored],
        invalidations=[
            (each, formats.count(each.count), formats.bar_width(each.count / one.invalidated_by[0].count))
            for each in one.invalidated_by
        ],
    )
