"""What stands under the charts: the figures that the hit rate leaves out or doesn't explain, and the page budget."""

from django_resicache._ops.operations import budget, totals
from django_resicache._ops.operations.figures import Figures
from django_resicache._ops.operations.stats import Stats
from django_resicache._ops.operations.wording import counted

from . import formats, names
from .visit import Visit

MOST_LINES = 5


def context(visit: Visit, figures: Figures, events: Stats | None) -> dict[str, object]:
    """For `summary.html`."""
    total = totals.of_rows(figures.names)
    short_lived = [(names.row(visit, one), life) for one in figures.names for life in totals.short_lives(one)]
    return {
        "since": figures.since,
        "rechecked": formats.count(total.rechecked),
        "uncached": formats.count(total.uncached),
        "not_stored": [(formats.sentence(one.label), formats.count(one.count)) for one in total.not_stored],
        "short_lived": short_lived[:MOST_LINES],
        "more_short_lived": max(0, len(short_lived) - MOST_LINES),
        "budget": _budget(visit),
        "all_keys": _all_keys(events) if events else "",
    }


def _all_keys(events: Stats) -> str:
    if events.hit_rate is None:
        return ""
    keys = counted(events.events["hit"] + events.events["miss"], "key")
    return f"With those, {formats.share(events.hit_rate)} of {keys} read in {formats.duration(events.period_s)} hit."


def _budget(visit: Visit) -> dict[str, object] | None:
    spending = visit.attempt(lambda: budget.spending(visit.keyspace)) if visit.all_answer else None
    if spending is None:
        return None
    return {
        "pages": spending.pages,
        "text": f"{formats.size(spending.spent_bytes)} of {formats.size(spending.limit_bytes)}",
        "width": formats.bar_width(spending.spent_bytes / max(1, spending.limit_bytes)),
        "is_spent": spending.is_spent,
    }
