"""The one sentence that says what to do about a name. It states what was counted, and guesses no cause."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from django_resicache._core.load.reasons import OF_REDIS
from django_resicache._core.load.tally import OTHERS, Topic
from django_resicache._store.lately import Lately

from . import labels
from .invalidations import Cause

if TYPE_CHECKING:
    from .figures import Refusal

GOOD_HIT_RATE = 0.9
WORKING_WELL = "Working well."
_NO_ENTRY = "found no entry: it was not made yet, or had expired or been removed."


def counts_that_apply(totals: Counter[str], lately: Lately | None) -> Counter[str]:
    """The name's latest counts, less the misses from a fault of Redis that has ended. Failing those, its totals."""
    if lately is None or lately.counts["hits"] + lately.counts["misses"] <= 0:
        return totals
    counts, counted_at_ms = lately.counts.copy(), lately.counted_at_ms
    worked_at_ms = max(counted_at_ms.get(counted, 0) for counted in ("hits", "stores"))
    of_redis = tuple(f"{Topic.NOT_STORED.value}\t{code}\t" for code in OF_REDIS)
    for counted in lately.counts:
        if counted.startswith(of_redis) and counted_at_ms[counted] < worked_at_ms:
            counts["misses"] -= counts.pop(counted)
    return counts


def for_changed_value(place: str) -> str:
    return f"Changed with no invalidation, at {place}. Tag what it reads, or shorten its timeout."


def without_reads(on_purpose: "Refusal | None") -> str:
    """For a name with neither hits nor misses."""
    return f"Never cached, on purpose: {on_purpose.text}." if on_purpose else "Not read yet."


def for_misses(hits: int, misses: int, refusals: Sequence["Refusal"], causes: Sequence[Cause], split_by: str) -> str:
    """Whatever explains most misses. `split_by` is something that it varies on, and that differs between visitors."""
    if hits >= GOOD_HIT_RATE * (hits + misses):
        return WORKING_WELL
    if helped := [one for one in refusals if one.remedy]:  # What is as intended must not hide these.
        misses -= sum(one.count for one in refusals if not one.remedy)
        refusals = helped
    refused, invalidated = sum(one.count for one in refusals), sum(one.count for one in causes)
    cold = misses - refused - invalidated
    if refusals and refused >= max(invalidated, cold):
        return f"Not stored: {refusals[0].text}. {refusals[0].remedy}".strip()
    if causes and invalidated >= cold:
        return _for_invalidations(causes[0])
    if hits > cold:
        return f"Stored. Its misses {_NO_ENTRY}"
    if split_by:
        return f"Stored, but apart for each value of {split_by}."
    return f"Stored, but most calls {_NO_ENTRY}"


def _for_invalidations(cause: Cause) -> str:
    if cause.label == labels.UNKNOWN:
        return "Invalidated, mostly with no known write. See whether Redis has restarted, or evicts keys."
    return "Invalidated often." if cause.label == OTHERS else f"Invalidated mostly by {cause.label}."
