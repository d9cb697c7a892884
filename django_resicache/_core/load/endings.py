"""The tags that this process has ended, and those that its misses found gone. The reporter matches the two.

A tag that a write has ended looks just like one that Redis evicted or lost. So a miss is first counted as having an
unknown cause, and a write is blamed only once its own process has reported it.
"""

import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

from django_resicache._core.memo import Memo

from .tally import OTHERS, Tally, Topic

UNKNOWN = "no known write"  # Stands in a source's place.

MOST_WRITES, MOST_LARGE_WRITES = 2000, 4  # Between two reports.
LARGE_WRITE = 32  # In tags.
MOST_OPEN_CASES = 2000
MOST_KEYS = 10_000
CLOCK_SLACK_S = 1.0  # For hosts' clocks, and for the time between a command and the note of it.

Write = tuple[float, Collection[bytes]]  # When it was, and the tags that it ended.


@dataclass(slots=True)
class Case:
    """Misses that found the same tags gone. Times are by `time.time`, since other processes' are compared with them."""

    stood_at_s: float  # The tags still stood at this time, so an earlier write is not to blame.
    found_at_s: float
    count: int = 0


class Endings:
    """One alias's. Threads add to it without a lock: a lost note leaves a cause unknown."""

    def __init__(self) -> None:
        self.writes = deque[Write](maxlen=MOST_WRITES)
        self.large_writes = deque[Write](maxlen=MOST_LARGE_WRITES)
        self.cases: dict[tuple[Tally, tuple[bytes, ...]], Case] = {}
        self._stored_at_s = Memo[bytes, float](MOST_KEYS)

    def note_write(self, tags: Collection[bytes]) -> None:
        """Every tracked save calls this, so it leaves all the work to the reporter."""
        if tags:
            (self.writes if len(tags) < LARGE_WRITE else self.large_writes).append((time.time(), tags))

    def note_stored(self, key: bytes, call_s: float) -> None:
        """A call that took this long has stored the key. Its age can't tell that of an entry with no timeout."""
        self._stored_at_s[key] = time.time() - call_s

    def note_miss(self, tally: Tally, key: bytes, tags: Collection[bytes], age_s: float, call_s: float) -> None:
        """A call that took `call_s` began by finding an entry of this age, which these tags had ended."""
        found_at_s, which = time.time() - call_s, (tally, tuple(tags)[:LARGE_WRITE])
        stood_at_s = max(found_at_s - age_s - CLOCK_SLACK_S, self._stored_at_s.get(key, 0.0))
        if which not in self.cases and len(self.cases) >= MOST_OPEN_CASES:
            tally.note(Topic.INVALIDATED, OTHERS)
            return
        tally.note(Topic.INVALIDATED, UNKNOWN)
        case = self.cases.setdefault(which, Case(stood_at_s, found_at_s))
        case.stood_at_s = max(case.stood_at_s, stood_at_s)
        case.count += 1
