"""Remembers the keys that are invalidated faster than they are loaded or read. For those, the cache is only a cost.

Two things follow from it. Nobody waits for a key whose loads keep being overtaken. And once nobody has read a key's
last load, storing it again takes `Credit`, which only hits earn. Without credit, its misses pass the cache by.
"""

import time
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from django_resicache._core.memo import Memo

from .credit import Credit

MOST_KEYS = 10_000
WASTED_UNTIL_NOBODY_WAITS = 2
WASTED_REMEMBERED_S = 0.5  # Plus the time of a few such loads.
LOADS_REMEMBERED = 2
LASTING_MARK_REMEMBERED_S = 5.0

MOST_CREDIT = 32  # In loads.
# A hit saves a whole load, and storing adds about a quarter to one. The rest stands for hits that aren't counted: a
# key's later ones, and those in other processes.
CREDIT_FOR_A_HIT = 6
COST_OF_MEETING_A_WRITE = 4  # A write during the load itself shows that they come very often.
UNREAD_REMEMBERED_S = 60
BUSY_KEYS_FOR_ALL = 16  # After so many different ones with no hit between, new keys are expected to fare alike.
QUICK_CALL_S = 1.0  # Beside a slower one a store costs little, and passing by could let in a stampede.


class _Record(NamedTuple):
    wasted: int  # Loads in a row.
    last_at: float
    until: float


@dataclass(slots=True)
class _Account:
    """It is shared by the keys of one view, function or fragment, since the same writes tend to end them all."""

    credit: Credit = field(default_factory=lambda: Credit(MOST_CREDIT, hit_earns=CREDIT_FOR_A_HIT))
    # The keys that have missed with no credit left, since the last hit.
    busy_keys: set[bytes] = field(default_factory=set)


class _Unread(NamedTuple):
    account: _Account
    missed_at: float
    is_gone: bool = False  # A read since that load has found nothing to use.
    unstable_under: int | None = None  # As `KeyState.unstable_under`.
    awaits_second_load: bool = False  # That load began a try, and only a second one can end it with a store.

    def was_wasted(self, next_unstable_under: int | None) -> bool:
        """Whether the next load shows that a write wasted this one.

        An unstable load has served if the next one confirms it. Nor is a write to blame if both have the same tokens.
        """
        return self.unstable_under is None or next_unstable_under not in (None, self.unstable_under)


class Contention:
    """One process's memory. It can't be kept in the lease, which every invalidation deletes."""

    def __init__(self) -> None:
        self.records = Memo[bytes, _Record](MOST_KEYS)  # Keys whose last load was overtaken.
        self.unread = Memo[bytes, _Unread](MOST_KEYS)  # Keys with no hit in this process since it loaded them.
        # Keys whose loader wrote to what it had read, until they are stored.
        self.self_writers = Memo[bytes, None](MOST_KEYS)
        self._lasting_marks = Memo[bytes, float](MOST_KEYS)  # Until when nobody waits for each key's marks.
        self._accounts = Memo[Hashable, _Account](MOST_KEYS)

    def note_wasted_load(self, key: bytes, call_began: float) -> None:
        """A load that this call ran or waited for was overtaken by an invalidation."""
        now, earlier = time.monotonic(), self._record_at(key, call_began)
        # One invalidation disappoints many callers. Only a call that began after it shows that there was another.
        if earlier and call_began <= earlier.last_at:
            return
        until = now + WASTED_REMEMBERED_S + LOADS_REMEMBERED * (now - call_began)
        self.records[key] = _Record(earlier.wasted + 1 if earlier else 1, now, until)

    def note_own_write(self, keys: Collection[bytes]) -> None:
        for key in keys:
            self.self_writers[key] = None

    def note_stored(self, key: bytes) -> None:
        self.self_writers.pop(key, None)
        self.records.pop(key, None)
        self._lasting_marks.pop(key, None)

    def note_lasting_mark(self, key: bytes) -> None:
        """A caller has waited in vain for this key's mark. Its writer is slow or dead, or others keep following it."""
        self._lasting_marks[key] = time.monotonic() + LASTING_MARK_REMEMBERED_S

    def has_lasting_mark(self, key: bytes) -> bool:
        return time.monotonic() < self._lasting_marks.get(key, 0.0)

    def is_worth_waiting_for(self, key: bytes) -> bool:
        record = self._record_at(key, time.monotonic())
        return record is None or record.wasted < WASTED_UNTIL_NOBODY_WAITS

    def note_load(
        self,
        key: bytes,
        family: Hashable | None,
        call_began: float,
        *,
        is_tracked: bool,
        unstable_under: int | None = None,
        has_met_write: bool = False,
    ) -> bool:
        """A load that set out to store has ended, stored or not. Gives whether a write wasted the one before it.

        A key with no `family` has an account of its own.
        """
        now, earlier = time.monotonic(), self._unread_at(key, call_began)
        if now - call_began >= QUICK_CALL_S or not (is_tracked or key in self.records):
            self.unread.pop(key, None)
            return False
        account = earlier.account if earlier else self._account_of(family)
        follows_write = earlier is not None and earlier.was_wasted(unstable_under)
        if earlier and follows_write and earlier.missed_at < call_began:  # Loads that ran side by side count once.
            account.credit.spend(COST_OF_MEETING_A_WRITE if has_met_write else 1)
        is_first = unstable_under is not None and not (earlier and earlier.unstable_under is not None)
        awaits_second_load = is_first and not has_met_write
        self.unread[key] = _Unread(account, now, unstable_under=unstable_under, awaits_second_load=awaits_second_load)
        return follows_write

    def is_trying(self, key: bytes) -> bool:
        """Whether a load of this key is one of the few that are made with no credit left."""
        unread = self.unread.get(key)
        return unread is not None and unread.account.credit.is_spent

    def note_hit(self, key: bytes) -> None:
        if unread := self.unread.pop(key, None):
            unread.account.credit.earn()
            unread.account.busy_keys.clear()

    def passes_by(self, key: bytes, family: Hashable | None, *, has_read: bool = True) -> bool:
        """Whether this miss should neither claim nor store. Ask once for each.

        A caller may also ask before it reads. That saves the read of a key that was gone the last time.
        """
        now = time.monotonic()
        unread = self._unread_at(key, now) or self._expected_unread(family, now)
        if unread is None or unread.awaits_second_load or not unread.account.credit.is_spent:
            return False
        account = unread.account
        if not has_read and (account.credit.is_try_due or not unread.is_gone):
            return False  # The caller reads, and asks again if that is a miss.
        if len(account.busy_keys) < BUSY_KEYS_FOR_ALL:
            account.busy_keys.add(key)
        if account.credit.allows_try():
            return False
        self.unread[key] = _Unread(account, now, is_gone=True)
        return True

    def _expected_unread(self, family: Hashable | None, now: float) -> _Unread | None:
        """A new key is treated as unread once many others of its family have been."""
        account = self._accounts.get(family)
        return _Unread(account, now) if account and len(account.busy_keys) >= BUSY_KEYS_FOR_ALL else None

    def _account_of(self, family: Hashable | None) -> _Account:
        if family is None:
            return _Account()
        return self._accounts.get(family) or self._accounts.setdefault(family, _Account())

    def _unread_at(self, key: bytes, moment: float) -> _Unread | None:
        unread = self.unread.get(key)
        return unread if unread and moment < unread.missed_at + UNREAD_REMEMBERED_S else None

    def _record_at(self, key: bytes, moment: float) -> _Record | None:
        record = self.records.get(key)
        return record if record and record.until > moment else None
