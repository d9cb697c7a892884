"""A site's worth of calls, kept up on threads while a test does something to the servers."""

import itertools
import threading
from collections import Counter
from contextlib import contextmanager

from redis.exceptions import RedisError

from .callers import in_thread
from .servers import eventually


class Traffic:
    """One thread makes protected calls, which must all answer. Another counts, and may be refused."""

    def __init__(self, cache):
        self._cache, self._stop, self.seen = cache, threading.Event(), Counter()

    def _read(self):
        for number in itertools.cycle(range(20)):
            if self._stop.wait(0.002):
                return
            assert self._cache.get_or_set(f"row{number}", lambda number=number: number, 0.2) == number
            self.seen["answered"] += 1

    def _count(self):
        while not self._stop.wait(0.002):
            try:
                self._cache.incr("counter", ignore_key_check=True)
            except RedisError:
                self.seen["refused"] += 1
            else:
                self.seen["counted"] += 1

    def goes_on(self):
        before = self.seen.copy()
        eventually(lambda: all(self.seen[what] > before[what] + 20 for what in ("answered", "counted")), 30, self.seen)

    @contextmanager
    def running(self):
        threads = [in_thread(self._read), in_thread(self._count)]
        try:
            self.goes_on()
            yield self
            self.goes_on()
        finally:
            self._stop.set()
            for thread in threads:
                thread.result(30)
