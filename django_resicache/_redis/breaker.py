"""One server's circuit breaker. A failed call only starts a probe; the probe's own PING decides.

A count of failures would mislead, since a call can time out because of its own command, pool or event loop. A PING on a
new connection and another thread shares none of those.
"""

import threading
import time
from collections.abc import Callable

from redis.exceptions import RedisError

from django_resicache._core.events import Events
from django_resicache._core.steps import Signal, Steps, Wait, new_signal
from django_resicache._core.worker import Worker

from .errors import CircuitOpenError, is_silence
from .executor import Mode
from .tracebacks import without_frames

PROBE_INTERVAL_S = 0.2


class Breaker:
    """Spares calls the wait for a server that is away.

    It has three states: healthy (`silent_since` is None), suspected (a call failed, and the probe has yet to report)
    and `open` (the probe failed too, and is repeated until the server answers). `on_away` runs after each failed probe.
    """

    def __init__(
        self,
        name: str,
        ping: Callable[[], object],
        on_away: Callable[[], None],
        events: Events,
        *,
        probe_timeout_s: float,
        patience_s: float,
    ) -> None:
        self._name, self._ping, self._on_away, self._events = name, ping, on_away, events
        self._probe_timeout_s = probe_timeout_s
        self._patience_s = patience_s  # How long exact calls keep trying.
        self._probing = Worker("probe", self._probe)
        self._one_probe = threading.Lock()
        self._verdict: Signal[None] = new_signal()
        self.silent_since: float | None = None  # By `time.monotonic`. While it is None, calls skip `admit`.
        self.open = False

    def admit(self, mode: Mode) -> Steps[None]:
        """Raise if the call should not be attempted."""
        since = self.silent_since
        if since is None or mode.insists or (not mode.protected and time.monotonic() - since < self._patience_s):
            return
        if not self.open:
            # A healthy server answers the probe at once. From a frozen one, this saves the call a whole timeout.
            yield Wait(self._verdict, self._probe_timeout_s * 1.1)
        if self.open:
            raise CircuitOpenError(f"Redis at {self._name} is not answering; it is being probed.")

    def suspect(self, silent_for_s: float) -> None:
        """A call failed after hearing nothing for so long. Start probing."""
        if self.silent_since is None:
            self._verdict = new_signal()
            self.silent_since = time.monotonic() - silent_for_s
        self._probing.request()

    def probe_now(self) -> None:
        """On this thread, for a test that has just ended an outage."""
        self._probe()

    def close(self) -> None:
        self._probing.stop()

    def _probe(self) -> float | None:
        with self._one_probe:
            return None if self.silent_since is None else self._decide()

    def _decide(self) -> float | None:
        verdict, was_open, failure = self._verdict, self.open, None
        try:
            self._ping()
        except RedisError as error:
            failure = without_frames(error) if is_silence(error) else None
        if failure:
            self.open = True
            self._on_away()
        else:
            self.open, self.silent_since = False, None
        if not verdict.done():
            verdict.set_result(None)
        if self.open != was_open:
            self._events.emit("breaker_opened" if failure else "breaker_closed", error=failure, detail=self._name)
        return PROBE_INTERVAL_S if failure else None
