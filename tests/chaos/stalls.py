"""Notes when the machine did not let a process run. No deadline for a delivery can be met then."""

import threading
import time
from contextlib import contextmanager

from .history import Kind

TICK_S = 0.05
SHORTEST_STALL_S = 0.3


def _watch(recorder, stop):
    before, stopping = time.monotonic(), False
    while not stopping:
        stopping = stop.wait(TICK_S)
        now = time.monotonic()
        if now - before > SHORTEST_STALL_S:
            recorder.record(Kind.STALLED, 0, before, now)
        before = now


@contextmanager
def noting_stalls(recorder):
    stop = threading.Event()
    thread = threading.Thread(target=_watch, args=(recorder, stop), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
