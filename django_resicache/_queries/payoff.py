"""Decides whether a query is worth a look in the cache. A miss takes several round trips, and a quick query only one.

Misses have two causes, and each SQL text has a `Credit` for each. Its parameters may never come twice, as with the
time in a filter. Then only those that do come twice are stored, so a cold or crawled site still fills the cache. Or
writes may end its entries before they have paid. Then it passes by, except for a try now and then. What a try has
stored is read for as long as it gives hits.
"""

import functools

from django_resicache._core.load.credit import Credit
from django_resicache._core.memo import Memo

from .eligibility import MOST_STATEMENTS

MOST_FIRST_MISSES = 200
MOST_WASTED_ENTRIES = 20
HITS_FOR_A_MISS = 3  # So many pay for it.
MOST_CALLS = 20_000

_NO_ENTRY = -1

# By a hash of the SQL and its parameters: this process's hits since its last miss, if it expects to find an entry.
_hits: Memo[int, int] = Memo(MOST_CALLS)


class Payoff:
    """The hits and misses of one SQL text. A `call` is a hash of that text and its parameters."""

    def __init__(self) -> None:
        self._for_new = Credit(MOST_FIRST_MISSES, hit_earns=1 / HITS_FOR_A_MISS)
        self._for_repeated = Credit(MOST_WASTED_ENTRIES, hit_earns=1 / HITS_FOR_A_MISS)

    def allows_try(self, call: int) -> bool:
        """Counts this call, and says whether it should use the cache."""
        if (hits := _hits.get(call)) is not None:
            return hits != _NO_ENTRY or self._for_repeated.allows_try()
        _hits[call] = _NO_ENTRY
        return (self._for_repeated if self._for_repeated.is_spent else self._for_new).allows_try()

    def note_hit(self, call: int) -> None:
        _hits[call] = max(0, _hits.get(call, 0)) + 1
        self._for_new.earn()
        self._for_repeated.earn()

    def note_miss(self, call: int) -> None:
        hits, _hits[call] = _hits.get(call, _NO_ENTRY), 0
        if hits == _NO_ENTRY:
            self._for_new.spend()
        elif hits < HITS_FOR_A_MISS:
            self._for_repeated.spend()
            if self._for_repeated.is_spent:
                _hits[call] = _NO_ENTRY


@functools.lru_cache(maxsize=MOST_STATEMENTS)
def of(sql: str) -> Payoff:
    return Payoff()


def forget_all() -> None:
    of.cache_clear()
    _hits.clear()
