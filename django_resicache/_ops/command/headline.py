"""The dashboard's headline and the page budget, as `stats` prints them."""

from contextlib import suppress
from dataclasses import asdict

from redis.exceptions import RedisError

from django_resicache._ops.operations import budget, figures, totals
from django_resicache._ops.operations.keyspace import Keyspace
from django_resicache._ops.operations.wording import counted

from .entry_reports import size


class Headline:
    def __init__(self, keyspace: Keyspace) -> None:
        # Each may be on another shard than the events, and one that is away must not hide those.
        self._figures: figures.Figures | None = None
        self._spending: budget.Spending | None = None
        with suppress(RedisError):
            self._figures = figures.collect(keyspace)
        with suppress(RedisError):
            self._spending = budget.spending(keyspace)

    def as_json(self) -> dict[str, object]:
        found, spending = self._figures, self._spending
        return {
            "rows": found and asdict(totals.of_rows(found.names)) | {"since": found.since.isoformat()},
            "page_budget": spending and asdict(spending) | {"is_spent": spending.is_spent},
        }

    def lines(self) -> list[str]:
        lines = []
        if (found := self._figures) and found.names:
            total = totals.of_rows(found.names)
            rate = "no reads"
            if total.hit_rate is not None:
                rate = f"hit rate {total.hit_rate:.1%} of {counted(total.reads, 'read')}"
            lines.append(
                f"Views, fragments, functions, models and queries since {found.since:%Y-%m-%d %H:%M} UTC: {rate}; "
                f"{counted(total.rechecked, 'hit')} after a re-check; {total.uncached:,} never cached, on purpose."
            )
        if (spending := self._spending) and (spending.pages or spending.is_spent):
            used = f"{size(spending.spent_bytes)} of {size(spending.limit_bytes)}"
            warning = " It is spent, so new pages are not stored." if spending.is_spent else ""
            lines.append(f"Page budget: {used}, for {counted(spending.pages, 'page')}.{warning}")
        return lines
