"""Remembers the keys that are invalidated faster than they load. Waiting for such a load gains nothing."""

import time
from typing import NamedTuple

MOST_KEYS = 10_000
SHORTEST_MEMORY_S = 2.0
LONGEST_MEMORY_S = 120.0
LOADS_REMEMBERED = 10  # So finding out again costs a caller at most a tenth of its time.


class _Record(NamedTuple):
    wasted_at: float
    until: float
    repeated: bool


class Contention:
    """One process's memory. It can't be kept in the lease, which every invalidation deletes."""

    def __init__(self) -> None:
        self._records: dict[bytes, _Record] = {}

    def note_wasted_load(self, key: bytes, call_began: float) -> None:
        """A load that this call ran or waited for was overtaken by an invalidation."""
        now, earlier = time.monotonic(), self._current(key)
        # One invalidation disappoints many callers. Only a call that began after it shows that there was another.
        if earlier and call_began <= earlier.wasted_at:
            return
        if len(self._records) >= MOST_KEYS:
            self._records.clear()
        memory_s = min(max(LOADS_REMEMBERED * (now - call_began), SHORTEST_MEMORY_S), LONGEST_MEMORY_S)
        self._records[key] = _Record(now, now + memory_s, repeated=earlier is not None)

    def is_contested(self, key: bytes) -> bool:
        """Whether its loads were wasted twice in a short time."""
        record = self._current(key)
        return record is not None and record.repeated

    def _current(self, key: bytes) -> _Record | None:
        record = self._records.get(key)
        return record if record and record.until > time.monotonic() else None
