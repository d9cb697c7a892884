"""Memory that a worker shares with the run."""

import os
import signal
import threading
import time
import traceback
from contextlib import contextmanager
from enum import IntEnum

CALLERS = 4


class Place(IntEnum):
    """Where a worker can be asked to send itself a signal."""

    LOADER = 1
    WRITE = 2  # At a random instant of one.
    BEFORE_COMMIT = 3
    COMMIT_SENT = 4
    AFTER_COMMIT = 5


class Board:
    """It has no locks, which a killed worker would keep."""

    def __init__(self, context, faulty, contested):
        self.faulty, self.contested = faulty, contested
        self.committing = context.RawValue("q")  # The row of the write that obeyed a signal before its commit.
        self.stop = context.RawValue("b")
        self.invalidating = context.RawValue("b")  # Its callers do nothing but write rows and invalidate keys.
        self.signal = context.RawValue("i")
        self.place = context.RawValue("i")  # The next caller to get there sends the signal, and sets this to 0.
        self.operations = context.RawArray("q", CALLERS)
        self.busy_since = context.RawArray("d", CALLERS)

    def obey_signal(self, place, *, first=lambda: None, delay_s=0):
        """Gives whether there was one to send here."""
        if self.place.value != place:
            return False
        self.place.value = 0
        first()
        if delay_s:
            threading.Timer(delay_s, os.kill, (os.getpid(), self.signal.value)).start()
        else:
            signal.raise_signal(self.signal.value)  # After `os.kill`, this thread could run on before it is stopped.
        return True

    @contextmanager
    def operating(self, caller):
        self.busy_since[caller] = time.monotonic()
        try:
            yield
        except Exception:  # One that no operation expects. The run reports the exit status.
            traceback.print_exc()
            os._exit(1)
        self.busy_since[caller] = 0
        self.operations[caller] += 1
