"""Remembers the keys that are invalidated faster than they are loaded or read. For those, the cache is only a cost."""

import time
from dataclasses import dataclass
from typing import NamedTuple

MOST_KEYS = 10_000
WASTED_UNTIL_NOBODY_WAITS = 2
WASTED_UNTIL_PASSED_BY = 4
PASS_BY_S = 0.25  # Then a load tries to store again, so the first that gets through ends the rush on the database.
LOADS_REMEMBERED = 2
UNREAD_UNTIL_PASSED_BY = 16  # Other processes may have had hits, so this takes a longer run.
UNREAD_REMEMBERED_S = 60
UNREAD_PASSES = 9  # Then a call stores again, to notice when the table has gone quiet.
QUICK_CALL_S = 0.25  # Beside a slower one a store costs little, and passing by could let in a stampede.


class _Record(NamedTuple):
    wasted: int  # Loads in a row.
    last_at: float
    until: float


@dataclass(slots=True)
class _Unread:
    stores: int  # In a row, with no hit in this process between them.
    last_at: float
    passes: int = 0  # Since the last of them.


class Contention:
    """One process's memory. It can't be kept in the lease, which every invalidation deletes."""

    def __init__(self) -> None:
        self.records: dict[bytes, _Record] = {}
        self.unread: dict[bytes, _Unread] = {}  # A hit removes its key.

    def note_wasted_load(self, key: bytes, call_began: float) -> None:
        """A load that this call ran or waited for was overtaken by an invalidation."""
        now, earlier = time.monotonic(), self._record_at(key, call_began)
        # One invalidation disappoints many callers. Only a call that began after it shows that there was another.
        if earlier and call_began <= earlier.last_at:
            return
        if len(self.records) >= MOST_KEYS:
            self.records.clear()
        until = now + 2 * PASS_BY_S + LOADS_REMEMBERED * (now - call_began)
        self.records[key] = _Record(earlier.wasted + 1 if earlier else 1, now, until)

    def note_stored(self, key: bytes, call_began: float, *, is_tracked: bool) -> None:
        self.records.pop(key, None)
        now, earlier = time.monotonic(), self.unread.pop(key, None)
        if is_tracked and now - call_began < QUICK_CALL_S:  # A busy table can end it before its first hit, every time.
            stores = earlier.stores if earlier and now < earlier.last_at + UNREAD_REMEMBERED_S else 0
            if len(self.unread) >= MOST_KEYS:
                self.unread.clear()
            self.unread[key] = _Unread(stores + 1, now)

    def is_worth_waiting_for(self, key: bytes) -> bool:
        record = self._record_at(key, time.monotonic())
        return record is None or record.wasted < WASTED_UNTIL_NOBODY_WAITS

    def passes_by(self, key: bytes) -> bool:
        """Whether this miss should neither claim nor store. Ask once for each."""
        if (unread := self.unread.get(key)) and unread.stores >= UNREAD_UNTIL_PASSED_BY:
            unread.passes += 1
            if unread.passes <= UNREAD_PASSES:
                return True
        record = self.records.get(key)
        if record is None or record.wasted < WASTED_UNTIL_PASSED_BY:
            return False
        return time.monotonic() <= record.last_at + PASS_BY_S

    def _record_at(self, key: bytes, moment: float) -> _Record | None:
        record = self.records.get(key)
        return record if record and record.until > moment else None
