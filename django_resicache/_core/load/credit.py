"""Decides whether caching something is worth it, from how its recent tries have turned out."""

import time

TRY_EVERY = 40  # With no credit left, one call in this many still tries, to notice when trying pays again.
TRY_AFTER_S = 5.0  # So does the first call after this long.
_SPACING = (1, 1, 1, 2, 4)  # Multiplies both, by the number of such tries since the last hit.


class Credit:
    """A balance that wasted tries spend and hits earn. Once it is spent, most calls pass the cache by.

    Hold one for each thing that is judged on its own, such as a view or an SQL text. Ask `allows_try` once for each
    call, and report how a try went with `earn` or `spend`. Threads share it without a lock: a lost count does no harm.

    Args:
        most: How many tries in a row may be wasted. It starts with that many.
        hit_earns: How many wasted tries one hit makes up for.
    """

    __slots__ = ("_balance", "_hit_earns", "_most", "_passes", "_tried_at", "_tries")

    def __init__(self, most: int, *, hit_earns: float) -> None:
        self._most, self._hit_earns = most, hit_earns
        self._balance: float = most
        self._passes = 0  # Calls that have passed by since `_tried_at`.
        self._tried_at = 0.0
        self._tries = 0

    @property
    def is_spent(self) -> bool:
        return self._balance <= 0

    @property
    def is_try_due(self) -> bool:
        """Whether the next call would be allowed to try even with no credit."""
        spacing = _SPACING[self._tries]
        return self._passes + 1 >= TRY_EVERY * spacing or time.monotonic() >= self._tried_at + TRY_AFTER_S * spacing

    def allows_try(self) -> bool:
        """Counts this call, and says whether it should use the cache."""
        if self._balance > 0:
            return True
        if self.is_try_due:
            self._tries = min(self._tries + 1, len(_SPACING) - 1)
            self._note_try()
            return True
        self._passes += 1
        return False

    def earn(self) -> None:
        self._balance = min(self._most, self._balance + self._hit_earns)
        self._tries = 0

    def spend(self, tries: int = 1) -> None:
        self._balance = max(0, self._balance - tries)
        self._note_try()

    def _note_try(self) -> None:
        self._passes, self._tried_at = 0, time.monotonic()
