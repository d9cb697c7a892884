"""What each view, fragment, function and model has cost and saved, in all of an alias's processes, and why."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timezone

from django_resicache._core.load import reasons
from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.tally import Topic
from django_resicache._pages.inputs.stability import FIRST_RENDER
from django_resicache._runtime.drivers import run
from django_resicache._store import figures, lately

from . import advice, invalidations, labels
from .invalidations import Cause
from .keyspace import Keyspace

MOST_STEPS = 96  # In the chart of the whole period, which is at most two days.


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why results were not stored. `text` is such as "sets the cookie `history`": backticks surround names."""

    code: str
    cause: str
    count: int
    text: str
    remedy: str  # Empty if there is none.

    @property
    def is_on_purpose(self) -> bool:
        """Whether such calls are never meant to be cached, and so are no misses."""
        return reasons.is_on_purpose(Reason(self.code, self.cause))


@dataclass(frozen=True, slots=True)
class Variation:
    """Something that results vary on, such as "header HX-Request", and the line of code that read it, if known."""

    item: str
    read_at: str


@dataclass(frozen=True, slots=True)
class Counted:
    label: str
    count: int


@dataclass(frozen=True, slots=True)
class Named:
    """One name's figures. Lists have the commonest first."""

    kind: str  # "view", "fragment", "function", "model" or "query".
    name: str
    hits: int
    misses: int
    hit_rate: float | None
    uncached: int  # Calls that are never cached on purpose. They are neither hits nor misses.
    rechecked: int  # Hits on an invalidated page whose queries still gave the same rows.
    loads: int
    mean_load_s: float | None
    saved_s: float  # The hits that ran no load, times the mean load.
    could_save_s: float  # The same for the misses, less those that have no remedy.
    mean_size: int | None  # In bytes.
    verified: int  # Hits that were loaded again and compared.
    advice: str  # It rests on the name's last five to ten minutes of use.
    not_stored: list[Refusal]
    varies_on: list[Variation]
    depends_on: list[str]  # Such as "model shop.Item" or "tag product:*".
    invalidated_by: list[Cause]
    changed: list[Counted]  # The places where a value changed although nothing had invalidated it.


@dataclass(frozen=True, slots=True)
class Point:
    """One step of a chart. It sums all names."""

    start: datetime
    hits: int
    misses: int
    loads: int
    saved_s: float


@dataclass(frozen=True, slots=True)
class Figures:
    """`names` is led by where most time could still be saved. It covers today and yesterday, in UTC."""

    since: datetime
    names: list[Named]
    last_hour: list[Point]  # 60 steps of a minute. The last is under way.
    last_day: list[Point]  # 48 steps of half an hour.
    since_start: list[Point]  # They reach back to `since` or beyond, in steps that suit that time.


def collect(keyspace: Keyspace, *, with_latest: bool = True) -> Figures:
    """Read what the processes have reported. Call `stats.report_own_counts` first.

    The latest counts may be on another server than the totals. Without them, advice rests on the totals.
    """
    totals = run(figures.read(keyspace.runtime.topology, keyspace.runtime.reporter.figures_key))
    latest = run(lately.read(keyspace.runtime.topology, keyspace.runtime.reporter.lately_key)) if with_latest else {}
    names = [_named(keyspace, name, counts, latest.get(name)) for name, counts in totals.by_name.items()]
    step_minutes = next((size for size in (1, 5) if totals.now_s - totals.since_s < (MOST_STEPS - 1) * size * 60), 30)
    return Figures(
        since=datetime.fromtimestamp(totals.since_s, timezone.utc),
        names=sorted(names, key=lambda one: (-one.could_save_s, -one.saved_s, one.name)),
        last_hour=_points(totals, steps=60, minutes=1),
        last_day=_points(totals, steps=48, minutes=30),
        since_start=_points(totals, steps=MOST_STEPS, minutes=step_minutes),
    )


def _points(totals: figures.FigureTotals, *, steps: int, minutes: int) -> list[Point]:
    first = (totals.now_s // 60 // minutes - steps + 1) * minutes
    points = []
    for start in range(first, first + steps * minutes, minutes):
        sums = Counter[str]()
        for minute in range(start, start + minutes):
            sums.update(totals.by_minute.get(minute, ()))
        moment = datetime.fromtimestamp(start * 60, timezone.utc)
        points.append(Point(moment, sums["hit"], sums["miss"], sums["load"], max(0, sums["saved_us"]) / 1e6))
    return points


def refusal(reason: Reason, count: int = 1) -> Refusal:
    if reason.code in ("overtaken", "marked", "too-young"):
        reason = reason._replace(cause=labels.of_source(reason.cause))
    return Refusal(*reason, count, reasons.wording(reason), reasons.remedy(reason))


def variations(places: dict[str, str]) -> list[Variation]:
    """From the line that read each item. Items with one label, such as the user and its id, are listed once."""
    by_label: dict[str, str] = {}
    for item, place in places.items():
        label = labels.of_item(item)
        by_label[label] = by_label.get(label) or place
    return [Variation(label, place) for label, place in by_label.items()]


def _named(keyspace: Keyspace, full_name: str, counts: Counter[str], latest: lately.Lately | None) -> Named:
    notes = _notes(keyspace, counts)
    hits, misses = max(0, counts["hits"]), counts["misses"]  # A call is counted before it turns out to be a miss.
    mean_s = counts["load_us"] / counts["loads"] / 1e6 if counts["loads"] else None
    refusals = _refusals_in(notes)
    missed = [one for one in refusals if not one.is_on_purpose]
    invalidated_by = invalidations.causes(notes[Topic.INVALIDATED], latest.texts if latest else {})
    changed = [Counted(place, count) for place, _, count in notes[Topic.CHANGED]]
    varies_on = variations({item: place for item, place, _ in reversed(notes[Topic.VARIES])})
    kind, _, name = full_name.partition(" ")
    return Named(
        kind=kind,
        name=name,
        hits=hits,
        misses=misses,
        hit_rate=hits / (hits + misses) if hits + misses else None,
        uncached=counts["uncached"],
        rechecked=counts["rechecked"],
        loads=counts["loads"],
        mean_load_s=mean_s,
        saved_s=max(0, hits - counts["reloaded"]) * (mean_s or 0),
        could_save_s=max(0, misses - sum(one.count for one in missed if not one.remedy)) * (mean_s or 0),
        mean_size=counts["size"] // counts["stores"] if counts["stores"] else None,
        verified=counts["verified"],
        advice=_advice(keyspace, advice.counts_that_apply(counts, latest), changed, varies_on),
        not_stored=refusals,
        varies_on=sorted(varies_on, key=lambda one: (not one.read_at, one.item)),
        depends_on=sorted(filter(labels.is_telling, {labels.of_source(note[0]) for note in notes[Topic.DEPENDS]})),
        invalidated_by=invalidated_by,
        changed=changed,
    )


def _notes(keyspace: Keyspace, counts: Counter[str]) -> dict[str, list[tuple[str, str, int]]]:
    """By topic: each note's subject, detail and count, the commonest first."""
    notes: dict[str, list[tuple[str, str, int]]] = {topic.value: [] for topic in Topic}
    for field, count in counts.most_common():
        if "\t" in field and count > 0:
            topic, subject, detail = keyspace.masked(field).split("\t")
            notes.setdefault(topic, []).append((subject, detail, count))
    return notes


def _refusals_in(notes: dict[str, list[tuple[str, str, int]]]) -> list[Refusal]:
    return [refusal(Reason(code, cause), count) for code, cause, count in notes[Topic.NOT_STORED]]


def _advice(keyspace: Keyspace, counts: Counter[str], changed: list[Counted], varies_on: list[Variation]) -> str:
    """A wrong value comes first. It is rarely caught, so it lasts as long as the figures do."""
    if changed:
        return advice.for_changed_value(changed[0].label)
    notes, split_by = _notes(keyspace, counts), ""
    hits, misses = max(0, counts["hits"]), counts["misses"]
    refusals = _refusals_in(notes)
    if not (hits or misses):
        return advice.without_reads(next((one for one in refusals if one.is_on_purpose), None))
    if splitting := next((one for one in varies_on if labels.differs_by_visitor(one.item)), None):
        split_by = splitting.item + (f", read at `{splitting.read_at}`" if splitting.read_at else "")
    if counts["stores"]:  # Then a first render is like any other miss that found no entry.
        refusals = [one for one in refusals if (one.code, one.cause) != FIRST_RENDER]
    return advice.for_misses(
        hits,
        misses,
        [one for one in refusals if not one.is_on_purpose],
        invalidations.causes(notes[Topic.INVALIDATED], {}),
        split_by,
    )
