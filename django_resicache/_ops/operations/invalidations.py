"""What invalidated a name's entries, with the row and the time of the latest write."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone

from django_resicache._store.lately import LATEST_WRITE

from . import labels


@dataclass(frozen=True, slots=True)
class Cause:
    """`label` is such as "model shop.Item", or `labels.UNKNOWN`. `count` is of the loads that it made necessary."""

    label: str
    count: int
    row: str = ""  # Such as "id=7", if the latest write was to one row that has a number.
    written_at: datetime | None = None


def causes(notes: Iterable[tuple[str, str, int]], texts: Mapping[str, str]) -> list[Cause]:
    """From a name's notes on the topic, and its `Lately.texts`. The commonest is first."""
    counts = Counter[str]()
    for source, _, count in notes:
        counts[labels.of_source(source)] += count
    latest: dict[str, tuple[str, datetime]] = {}
    for field, text in sorted(texts.items(), key=lambda pair: pair[1]):  # By time, for sources that share a label.
        if field.startswith(LATEST_WRITE):
            source, (at_s, _, columns) = field.removeprefix(LATEST_WRITE), text.partition(" ")
            written_at = datetime.fromtimestamp(float(at_s), timezone.utc)
            latest[labels.of_source(source)] = labels.of_row(source, columns.split(",")), written_at
    return [Cause(label, count, *latest.get(label, ("", None))) for label, count in counts.most_common() if count > 0]
