"""Bar charts, as the numbers that `chart.html` draws in SVG."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone
from django.utils.formats import date_format

from django_resicache._ops.operations.figures import Point
from django_resicache._ops.operations.totals import Total
from django_resicache._ops.operations.wording import counted

from . import formats

FEWEST_STEPS = 15
HEIGHT, STEP = 100, 10  # In the drawing's own units. It is stretched to fit.


@dataclass(frozen=True, slots=True)
class Bar:
    time: str
    value: str
    x: int
    y: int
    height: int


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    total: str  # For the whole period.
    remark: str
    top: str  # What a bar of full height stands for.
    width: int
    bars: list[Bar]

    @property
    def ticks(self) -> list[str]:
        return [self.bars[0].time, self.bars[len(self.bars) // 2].time, "now"]


def of_points(points: Sequence[Point], *, since: datetime, whole: Total | None = None) -> list[Chart]:
    """Steps from before counting began are left out, so that a new site's first minutes are large enough to read.

    `whole` is the sum of the rows, if the points cover their whole period. It is then the headline.
    """
    points = points[-max(FEWEST_STEPS, 1 + sum(point.start > since for point in points)) :]
    hits, misses = sum(point.hits for point in points), sum(point.misses for point in points)
    loads, saved_s = [point.loads for point in points], [point.saved_s for point in points]
    all_loads, all_saved_s = sum(loads), sum(saved_s)
    if whole:
        hits, misses, all_loads, all_saved_s = whole.hits, whole.misses, whole.loads, whole.saved_s
    has_days = points[-1].start - points[0].start > timedelta(hours=23)
    times = [f"{timezone.localtime(point.start):%a %H:%M}" if has_days else clock_time(point.start) for point in points]
    period = f"since {date_format(timezone.localtime(since), 'j M, H:i')}" if whole else "in the last hour"
    of_loads = "render or call" if all_loads == 1 else "renders and calls"
    return [
        _chart(
            "Hit rate",
            times,
            [_hit_rate(point.hits, point.misses) for point in points],
            formats.share,
            total=_hit_rate(hits, misses),
            remark=f"of {counted(hits + misses, 'read')} {period}",
            top=1,
        ),
        _chart("Loads", times, loads, formats.count, total=all_loads, remark=of_loads, top=max(loads)),
        _chart("Time saved", times, saved_s, formats.duration, total=all_saved_s, remark="by hits", top=max(saved_s)),
    ]


def clock_time(moment: datetime) -> str:
    return f"{timezone.localtime(moment):%H:%M}"


def _hit_rate(hits: int, misses: int) -> float | None:
    hits = max(0, hits)  # A call is counted before it turns out to be a miss, which may be in the next step.
    return hits / (hits + misses) if hits + misses else None


def _chart(
    title: str,
    times: Sequence[str],
    values: Sequence[float | None],
    as_text: Callable[[float | None], str],
    *,
    total: float | None,
    remark: str,
    top: float,
) -> Chart:
    bars = []
    for index, (time, value) in enumerate(zip(times, values, strict=True)):
        height = max(1, round(HEIGHT * value / top)) if value else 0
        bars.append(Bar(time, as_text(value), x=index * STEP + 1, y=HEIGHT - height, height=height))
    return Chart(title, as_text(total), remark, top=as_text(top), width=len(bars) * STEP, bars=bars)
