"""Background work on a thread that exists only while there is something to do."""

import logging
import threading
from collections.abc import Callable

logger = logging.getLogger("django_resicache")

LINGER_S = 5.0  # An idle thread stays this long, so that a busy site doesn't start one per request.
PAUSE_AFTER_CRASH_S = 1.0


class Worker:
    """Runs `step` on a daemon thread. `step` returns the seconds until its next run, or None when done."""

    def __init__(self, name: str, step: Callable[[], float | None]) -> None:
        self._name = f"resicache-{name}"
        self._step = step
        self._changed = threading.Condition()  # Guards the three flags.
        self._running = self._wanted = self._stopped = False

    def request(self) -> None:
        """Make sure that a run follows. A pause that the step asked for is not cut short."""
        if self._wanted:
            return
        with self._changed:
            if not (self._running or self._stopped):
                try:
                    threading.Thread(target=self._work, name=self._name, daemon=True).start()
                except RuntimeError:  # The interpreter is exiting, or out of threads; the next request tries again.
                    return
                self._running = True
            self._wanted = True
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()

    def _work(self) -> None:
        pause_s: float | None = None
        while self._next_turn(pause_s):
            try:
                pause_s = self._step()
            except Exception:
                logger.exception("%s failed", self._name)
                pause_s = PAUSE_AFTER_CRASH_S

    def _next_turn(self, pause_s: float | None) -> bool:
        """Wait out the pause, or for a request. False if the thread should end."""
        with self._changed:
            if pause_s is None:
                self._changed.wait_for(lambda: self._wanted or self._stopped, LINGER_S)
            else:
                self._changed.wait_for(lambda: self._stopped, pause_s)
            self._running = not self._stopped and (pause_s is not None or self._wanted)
            self._wanted = False
            return self._running
