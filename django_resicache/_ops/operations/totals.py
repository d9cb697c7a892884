"""The headline: the sum of the rows that `figures` gives, and so over the same period."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from django_resicache._core.load import reasons
from django_resicache._core.load.reasons import Reason

from .figures import Counted, Named, Variation

_CLOCK = "clock "  # As in the item "clock (lasts a second)".


@dataclass(frozen=True, slots=True)
class Total:
    hits: int
    misses: int
    hit_rate: float | None
    loads: int
    saved_s: float
    rechecked: int  # Of the hits.
    uncached: int  # Requests that are never cached on purpose. They are neither hits nor misses.
    not_stored: list[Counted]  # Why misses stored nothing, the commonest first.

    @property
    def reads(self) -> int:
        return self.hits + self.misses


def of_rows(rows: Sequence[Named]) -> Total:
    hits, misses = sum(row.hits for row in rows), sum(row.misses for row in rows)
    not_stored = Counter[str]()
    for refusal in (refusal for row in rows for refusal in row.not_stored if not refusal.is_on_purpose):
        # A cause names one view's code, but for `unstable` it tells a first render from a page that differs.
        text = refusal.text if refusal.code == "unstable" else reasons.wording(Reason(refusal.code))
        not_stored[text] += refusal.count
    return Total(
        hits=hits,
        misses=misses,
        hit_rate=hits / (hits + misses) if hits + misses else None,
        loads=sum(row.loads for row in rows),
        saved_s=sum(row.saved_s for row in rows),
        rechecked=sum(row.rechecked for row in rows),
        uncached=sum(row.uncached for row in rows),
        not_stored=[Counted(*pair) for pair in not_stored.most_common()],
    )


def short_lives(row: Named) -> list[Variation]:
    """How long a view's pages last because they read the clock, such as "lasts a second", and where they read it."""
    reads = [one for one in row.varies_on if is_clock(one)]
    return [Variation(one.item.removeprefix(_CLOCK).strip("()"), one.read_at) for one in reads]


def is_clock(variation: Variation) -> bool:
    return variation.item.startswith(_CLOCK)
