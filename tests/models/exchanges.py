"""Counts round trips where they are made. A relay sees a large one as many, and sees the background threads' too."""

import threading
from contextlib import contextmanager
from unittest import mock

from django_resicache._redis.pool import Pool


@contextmanager
def exchanges_counted():
    """Gives a list that gains an item for each of this thread's round trips, on aliases first used in the block."""
    exchange, thread, made = Pool.exchange, threading.current_thread(), []

    def counted(*args):
        if threading.current_thread() is thread:
            made.append(args[1:])
        return exchange(*args)

    with mock.patch.object(Pool, "exchange", counted):
        yield made
