"""Tracked readers that say whether a write has ended them."""

import itertools
import threading
import time
from contextlib import contextmanager

from django.db import connections

_serial = itertools.count()


class Reader:
    """A cached result of one queryset. It is loaded at once."""

    def __init__(self, cache, queryset):
        self._cache, self._queryset, self._key = cache, queryset, f"reader{next(_serial)}"
        self._loads = 0
        self.get()

    def _select(self):
        return list(self._queryset.order_by("pk").values())

    def _load(self):
        self._loads += 1
        return self._select()

    def get(self):
        return self._cache.get_or_set(self._key, self._load)

    def was_ended(self):
        """Either way, its answer must be the database's."""
        before = self._loads
        assert self.get() == self._select()
        return self._loads > before


def readers(cache, model, column, values):
    return [Reader(cache, model._base_manager.filter(**{column: value})) for value in values]


def ended(some):
    return [reader.was_ended() for reader in some]


@contextmanager
def in_thread(function):
    """Runs beside the block, on connections of its own. Gives a list that will hold its result."""
    results, errors = [], []

    def run():
        try:
            results.append(function())
        except Exception as error:
            errors.append(error)
        finally:
            connections.close_all()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield results
    finally:
        thread.join(20)
    assert not errors
    assert results


def elsewhere(function):
    with in_thread(function) as results:
        pass
    return results[0]


def wait_until_blocked(database):
    """Until another PostgreSQL session waits for a lock."""
    deadline = time.monotonic() + 10
    with connections[database].cursor() as cursor:
        while True:
            cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")
            if cursor.fetchone()[0]:
                return
            assert time.monotonic() < deadline
