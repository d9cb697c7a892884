"""The tags that this process has ended, and those that its misses found gone. The reporter matches the two.

A tag that a write has ended looks just like one that Redis evicted or lost. So a miss is first counted as having an
unknown cause, and a write is blamed only once its own process has reported it.
"""

import math
import time
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from django_resicache._core.memo import Memo
from django_resicache._core.validity import Ended

from .tally import OTHERS, Tally, Topic

UNKNOWN = "no known write"  # Stands in a source's place.

MOST_WRITES, MOST_LARGE_WRITES = 4000, 8  # Between two reports. A commit is noted twice.
LARGE_WRITE = 32  # In tags.
MOST_OPEN_CASES = 5000
MOST_ENTRIES = 10_000
AGE_ROUNDING_S = 0.002  # An age is worked out from whole milliseconds.

Write = tuple[float, Collection[bytes]]  # When it was, and the tags that it ended.


class Case(NamedTuple):
    """A miss that found tags gone. Times are by `time.time`, since other processes' are compared with them."""

    tally: Tally
    tags: list[bytes]
    stood_at_s: float  # The tags still stood at this time, so an earlier write is not to blame.
    found_at_s: float  # Nor is a later one.


class Endings:
    """One alias's. Threads add to it without a lock: a lost note leaves a cause unknown."""

    def __init__(self) -> None:
        self.writes = deque[Write](maxlen=MOST_WRITES)
        self.large_writes = deque[Write](maxlen=MOST_LARGE_WRITES)
        self.cases = deque[Case]()
        self._stored_at_s = Memo[bytes, float](MOST_ENTRIES)  # By version.

    def note_write(self, tags: Collection[bytes]) -> None:
        """Call it before the tags are ended, or a miss may come first and be left with no known cause.

        Every tracked save calls this, so it leaves all the work to the reporter.
        """
        if tags:
            (self.writes if len(tags) < LARGE_WRITE else self.large_writes).append((time.time(), tags))

    def note_stored(self, version: bytes, call_s: float) -> None:
        """A call that took this long has stored an entry. Its age can't tell that of an entry with no timeout."""
        self._stored_at_s[version] = time.time() - call_s

    def note_miss(self, tally: Tally, ended: Ended, call_s: float) -> None:
        """A call that took `call_s` began by finding an entry that its tags had ended."""
        if len(self.cases) >= MOST_OPEN_CASES:
            tally.note(Topic.INVALIDATED, OTHERS)
            return
        tally.note(Topic.INVALIDATED, UNKNOWN)
        stood_at_s = self._stored_at_s.get(ended.version, time.time() - call_s - ended.age_s - AGE_ROUNDING_S)
        if math.isfinite(stood_at_s):  # Otherwise any write may have come before the entry.
            self.cases.append(Case(tally, ended.tags[:LARGE_WRITE], stood_at_s, ended.found_at_s))
