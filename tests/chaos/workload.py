"""What a caller does. Each operation is a generator that yields its cache call, so sync and async share it."""

import asyncio
import os
import random
import sys
import time
from contextlib import suppress
from functools import partial

from redis.exceptions import AuthenticationError, RedisError

from django_resicache._core.steps import Either

from .board import Place
from .history import Kind

GROUP = 4  # Rows that share a tag and a key prefix. Those of odd groups carry the tag.
HOT, QUIET = range(32), range(32, 160)
INCRS_PER_COUNTER = 16


class LoaderFailed(Exception):
    pass


def key_of(row):
    return f"rows:{row // GROUP}:{row}"


def group_of(row):
    return range(row - row % GROUP, row - row % GROUP + GROUP)


def timeout_of(row):
    return 1 if row in HOT and row % GROUP == 0 else 300  # Some fall due and expire during the run.


class Caller:
    """One thread or task. A value is (row, how it was made, version); its version is the time of the query."""

    def __init__(self, cache, ours, board, recorder, seed, is_async):
        self._cache, self._ours, self._board, self._recorder = cache, ours, board, recorder
        self._random, self._is_async = random.Random(seed), is_async
        self._name, self._incrs = f"{os.getpid()}:{seed}", 0
        mix = self._mix()
        self._operations, self._weights = list(mix), list(mix.values())

    def _mix(self):
        """Each operation, with its weight."""
        mix = {self._get_or_set: 82, self._delete: 2, self._set: 1.5, self._delete_pattern: 0.2, self._incr: 3}
        if self._ours:
            mix |= {self._get_or_set_many: 8, self._invalidate: 2.3, self._invalidate_tags: 1}
        return mix

    def next_operation(self):
        return self._random.choices(self._operations, self._weights)[0]()

    def _call(self, name, *arguments, **options):
        call = partial(getattr(self._cache, "a" * self._is_async + name), *arguments, **options)
        return Either(call, call)

    def _tags(self, row):
        return {"tags": [f"group:{row // GROUP}"]} if self._ours and row // GROUP % 2 else {}

    def _row_to_read(self):
        return self._random.choice(HOT if self._random.random() < 0.6 else QUIET)

    def _row_to_change(self):
        # Quiet rows change only during faults, so that no later invalidation covers for a lost one.
        return self._random.choice(QUIET if self._board.faulty.value and self._random.random() < 0.5 else HOT)

    def _loader(self, result):
        def query():
            value = result(time.monotonic())
            self._board.obey_signal(Place.LOADER)
            if self._ours and self._random.random() < 0.01:
                raise LoaderFailed
            return value, self._random.choices([0, 0.002, 0.03], [80, 18, 2])[0]

        def load():
            value, seconds = query()
            time.sleep(seconds)
            return value

        async def aload():
            value, seconds = query()
            await asyncio.sleep(seconds)
            return value

        return aload if self._is_async else load

    def _get_or_set(self):
        row = self._row_to_read()
        loader = self._loader(lambda now: (row, Kind.READ_LOADED.value, now))
        call = self._call("get_or_set", key_of(row), loader, timeout_of(row), **self._tags(row))
        return self._read([row], call, lambda value, _: value)

    def _get_or_set_many(self):
        rows = self._random.sample(group_of(self._row_to_read()), 3)
        by_key = {key_of(row): row for row in rows}

        def load(keys):
            return self._loader(lambda now: {key: (by_key[key], Kind.READ_LOADED.value, now) for key in keys})()

        async def aload(keys):
            return await load(keys)

        loader = aload if self._is_async else load
        call = self._call("get_or_set_many", list(by_key), loader, timeout_of(rows[0]), **self._tags(rows[0]))
        return self._read(rows, call, lambda values, row: values.get(key_of(row)))

    def _read(self, rows, call, pick):
        began = time.monotonic()
        try:
            result = yield call
        except LoaderFailed:
            return
        except RedisError as error:
            self._record_error(error, rows[0], began)
            return
        ended = time.monotonic()
        for row in rows:
            value = pick(result, row)
            if isinstance(value, tuple) and value[0] == row:
                self._recorder.record(value[1], row, began, ended, version=value[2])
            else:
                self._recorder.record(Kind.WRONG_VALUE, row, began, ended)

    def _record_error(self, error, row, began):
        kind = Kind.REJECTED if isinstance(error, AuthenticationError) else Kind.RAISED
        self._recorder.record(kind, row, began, time.monotonic())
        if self._ours and kind is Kind.RAISED:
            print(f"{key_of(row)}: {error!r}", file=sys.stderr)

    def _journalled(self):
        return self._cache.counters().get("journalled", 0)

    def _change(self, kind, rows, call, version=0):
        # These never raise, so only the counter tells. Another caller's failure can only weaken what is checked.
        silent = kind in (Kind.INVALIDATE, Kind.INVALIDATE_TAGS)
        before, began = silent and self._journalled(), time.monotonic()
        try:
            yield call
            acknowledged = not silent or self._journalled() == before
        except RedisError as error:
            acknowledged = False
            if silent:
                self._record_error(error, rows[0], began)
        ended = time.monotonic()
        for row in rows:
            self._recorder.record(kind, row, began, ended, acknowledged, version)

    def _delete(self):
        row = self._row_to_change()
        return self._change(Kind.DELETE, [row], self._call("delete", key_of(row)))

    def _invalidate(self):
        row = self._row_to_change()
        return self._change(Kind.INVALIDATE, [row], self._call("invalidate", key_of(row)))

    def _invalidate_tags(self):
        row = self._row_to_change() | GROUP
        call = self._call("invalidate_tags", *self._tags(row)["tags"])
        return self._change(Kind.INVALIDATE_TAGS, group_of(row), call)

    def _delete_pattern(self):
        row = self._row_to_change()
        call = self._call("delete_pattern", f"rows:{row // GROUP}:*", itersize=100)
        return self._change(Kind.DELETE_PATTERN, group_of(row), call)

    def _set(self):
        row, version = self._row_to_change(), time.monotonic()
        kind = Kind.READ_TAGGED if self._tags(row) else Kind.READ_WRITTEN
        call = self._call("set", key_of(row), (row, kind.value, version), 300, **self._tags(row))
        return self._change(Kind.SET, [row], call, version)

    def _incr(self):
        # A counter is private and short-lived: what a restart takes from it would hide a double count.
        serial, earlier = divmod(self._incrs, INCRS_PER_COUNTER)
        self._incrs += 1
        key, began = f"counter:{self._name}:{serial}", time.monotonic()
        try:
            total = yield self._call("incr", key, ignore_key_check=True)
        except RedisError:
            total = None
        except TypeError:  # django-redis's, when the server is full.
            if self._ours:
                raise
            total = None
        self._recorder.record(Kind.INCR, earlier + 1, began, time.monotonic(), total is not None, total or 0)
        if earlier + 1 == INCRS_PER_COUNTER:
            with suppress(RedisError):
                yield self._call("delete", key)
