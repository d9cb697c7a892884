"""The latest that a load's result may be kept, whatever its timeout."""

import math
import time
from dataclasses import dataclass

Cause = bytes | str  # For reports: the key that expires, as Redis names it, or words such as "a signed URL".


@dataclass(slots=True)
class Deadline:
    """It can only come sooner. A duration is counted from the commit, or a slow load would never be stored."""

    _moment: float = math.inf  # By the monotonic clock.
    _duration_s: float = math.inf
    _moments_cause: Cause = ""
    _durations_cause: Cause = ""

    def end_in(self, seconds: float, cause: Cause = "") -> None:
        """End the result this long from now, as when it holds a value that expires then."""
        self._end_at(time.monotonic() + seconds, cause)

    def last_for(self, seconds: float, cause: Cause = "") -> None:
        """End the result this long after it is stored."""
        if seconds < self._duration_s:
            self._duration_s, self._durations_cause = seconds, cause

    def inherit(self, inner: "Deadline") -> None:
        self._end_at(inner._moment, inner._moments_cause)
        self.last_for(inner._duration_s, inner._durations_cause)

    def _end_at(self, moment: float, cause: Cause) -> None:
        if moment < self._moment:
            self._moment, self._moments_cause = moment, cause

    def cause(self) -> Cause:
        """What sets the time that `left_ms` gives."""
        is_moment_first = self._moment - time.monotonic() < self._duration_s
        return self._moments_cause if is_moment_first else self._durations_cause

    def left_ms(self) -> int | None:
        """How long the result may be kept if it is stored now. None if nothing limits that."""
        left_s = min(self._moment - time.monotonic(), self._duration_s)
        return None if left_s == math.inf else max(0, int(left_s * 1000))
