"""Picks the hits that `VERIFY` loads again."""

import math
import random

_random = random.SystemRandom()  # Leaves a seeded `random` alone, and differs between forked workers.


class Verifier:
    """It draws the gap to the next pick, so that a hit only counts down. Threads share it without a lock."""

    def __init__(self, share: float, *, changes: list[str] | None = None) -> None:
        """A test gives `changes`, to be told of each. Its picks then load even while another caller has the lease."""
        self._share, self.changes = share, changes
        self._left = self._gap()

    def skips(self) -> bool:
        """Counts one call, unless a pick is due."""
        if self._left <= 0:
            return False
        self._left -= 1
        return True

    def picks(self) -> bool:
        if self.skips():
            return False
        self._left = self._gap()
        return True

    def _gap(self) -> int:
        return 0 if self._share >= 1 else int(math.log1p(-_random.random()) / math.log1p(-self._share))
