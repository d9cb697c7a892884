"""A page of the middleware's that has read the clock lasts a second, or until the answer can change if we know when.

`clock_readers.py` sees the reads, and `clock_answers.py` knows how long some answers hold.
"""

import logging
import math
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from django_resicache._core.load.deadline import Deadline
from django_resicache._pages.code_lines import line_of_caller

from .counting import counted_page

CAUSE = "the clock"  # Of a deadline.
SHORTEST_LIFE_S = 1
# Finding a read's line takes far longer than the read. After this many, only one that ends the page sooner is traced.
MOST_TRACED = 50

_LIVES = (
    (SHORTEST_LIFE_S, "a second"),
    (60, "up to a minute"),
    (3600, "up to an hour"),
    (90_000, "up to a day"),  # The day on which the clocks go back has 25 hours.
    (math.inf, "over a day"),
)


@dataclass(slots=True)
class ClockReads:
    """Those of one render."""

    lives_s: dict[str, float] = field(default_factory=dict)  # By line of code: the shortest life that it gave.
    _first_change: float = math.inf  # By the monotonic clock.
    _count: int = 0

    @contextmanager
    def watched(self) -> Iterator[None]:
        token = _running.set(self)
        try:
            yield
        finally:
            _running.reset(token)

    def add(self, holds_s: float) -> None:
        change = time.monotonic() + holds_s
        if (self._count >= MOST_TRACED and change >= self._first_change) or _is_for_logging():
            return
        self._first_change = min(self._first_change, change)
        self._count += 1
        life_s = max(holds_s, SHORTEST_LIFE_S)
        line = line_of_caller()
        self.lives_s[line] = min(life_s, self.lives_s.get(line, math.inf))

    def lines_by_life(self) -> dict[str, str]:
        """For reports, where they stand beside the items of the request: the first line that gave each life."""
        reads = reversed(self.lives_s.copy().items())
        return {f"fact:clock:(lasts {_wording(life_s)})": line for line, life_s in reads}

    def soonest_line(self) -> str:
        """The line whose read ends the page first. Empty if there was no read."""
        return min(self.lives_s, key=self.lives_s.__getitem__, default="")

    def shorten(self, deadline: Deadline) -> None:
        """Call it when the render has ended. The second counts from the commit, or a slow page is never stored."""
        left_s = self._first_change - time.monotonic()
        if left_s <= SHORTEST_LIFE_S:
            deadline.last_for(SHORTEST_LIFE_S, CAUSE)
        else:
            deadline.end_in(left_s, CAUSE)


_running: ContextVar[ClockReads | None] = ContextVar("resicache_clock_reads", default=None)


def is_watched() -> bool:
    """Whether a read that is made now counts against a page."""
    return _running.get() is not None and counted_page() is not None


def note(holds_s: float = 0) -> None:
    """The clock is being read, for an answer that stays the same for that long."""
    if (reads := _running.get()) is not None and counted_page() is not None:
        reads.add(holds_s)


def _is_for_logging() -> bool:
    """A filter, formatter or handler may put the time in a record."""
    return any(frame.f_globals is vars(logging) for frame, _ in traceback.walk_stack(sys._getframe()))


def _wording(life_s: float) -> str:
    """It is coarse, so that one line's reads make few different notes in a tally."""
    return next(words for most_s, words in _LIVES if life_s <= most_s)
