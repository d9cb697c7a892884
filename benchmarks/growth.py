"""How costs grow with the number of keys and the size of a value. README.md has the method."""

import os
import random
import subprocess
import time
from functools import partial

from django.core.cache import caches

from tests.support.servers import any_redis

from .harness import BACKENDS, configure, describe, microseconds, print_table, sites_keys

THEIRS, OURS = BACKENDS
DATABASE_SIZES = (10_000, 100_000, 1_000_000)
BATCH_SIZES = (1_000, 10_000, 100_000)
VALUE, TIMEOUT = "x" * 100, 3600
CHUNK = 5_000
SLOW_US = 100


def entries(start, stop):
    return {f"item:{number}": VALUE for number in range(start, stop)}


def fill(start, stop):
    for first in range(start, stop, CHUNK):
        caches[OURS].set_many(entries(first, min(first + CHUNK, stop)), TIMEOUT)


def resident_megabytes():
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1024


def beside_django_redis(method, size, *arguments):
    """On random keys. django-redis is the control: it shows what the server and the machine add."""

    def call(bound):
        assert bound(f"item:{random.randrange(size)}", *arguments)

    theirs, ours = microseconds([partial(call, getattr(caches[name], method)) for name in BACKENDS], rounds=15)
    return f"{ours:.0f} µs ({ours / theirs:.2f})"


def bulk(redis, call, size):
    """The time per key, and the longest that one of the call's commands held the server."""
    redis.slowlog_reset()
    began = time.perf_counter()
    call()
    seconds = time.perf_counter() - began
    logged = [entry for entry in redis.slowlog_get(-1) if not entry["command"].startswith(b"SLOWLOG")]  # The reset.
    longest = max((entry["duration"] for entry in logged), default=SLOW_US)
    return f"{seconds / size * 1e6:.1f} µs, {longest / 1000:.1f} ms"


def print_columns(title, sizes, columns):
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    print_table([title, *(f"{size:,}" for size in sizes)], rows)


def whole_database(redis):
    cache, single, sweeps = caches[OURS], [], []
    for size in DATABASE_SIZES:
        fill(0, size)
        single.append(
            {
                "`get` (ratio to django-redis)": beside_django_redis("get", size),
                "`get_or_set` hit": beside_django_redis("get_or_set", size, str, TIMEOUT),
                "`set`": beside_django_redis("set", size, VALUE, TIMEOUT),
                "the process's memory": f"{resident_megabytes():.0f} MB",
            }
        )
        sweeps.append({"`delete_pattern`": bulk(redis, partial(cache.delete_pattern, "item:*"), size)})
        assert sites_keys(redis) == 0
        fill(0, size)
        sweeps[-1]["`clear`"] = bulk(redis, cache.clear, size)
        assert sites_keys(redis) == 0
    print_columns("Keys in Redis", DATABASE_SIZES, single)
    print_columns("Keys removed: time per key, longest command", DATABASE_SIZES, sweeps)


def batches(redis):
    cache, columns = caches[OURS], []
    for size in BATCH_SIZES:
        data = entries(0, size)
        calls = {"`set_many`": partial(cache.set_many, data, TIMEOUT), "`get_many`": partial(cache.get_many, data)}
        columns.append({label: bulk(redis, call, size) for label, call in calls.items()})
        assert cache.get_many(data) == data
        cache.clear()
    print_columns("Keys in the call: time per key, longest command", BATCH_SIZES, columns)


def large_values():
    value = os.urandom(10_000_000)
    for method, arguments in (("set", [value, TIMEOUT]), ("get", []), ("get_or_set", [bytes, TIMEOUT])):
        calls = [partial(getattr(caches[name], method), f"large {name}", *arguments) for name in BACKENDS]
        assert all(call() in (True, value) for call in calls)
        theirs, ours = microseconds(calls, rounds=31, repeats=2)
        yield [f"`{method}` of 10 MB", f"{theirs / 1000:.1f} ms", f"{ours / 1000:.1f} ms", f"{ours / theirs:.2f}"]


def entry_sizes(redis):
    """Redis rounds each allocation up, so its memory is averaged over values of many lengths."""
    lengths, stored, used = range(100, 1100), [], []
    for name in BACKENDS:
        data = {f"sized:{length}": "x" * length for length in lengths}
        caches[name].set_many(data, TIMEOUT)
        keys = [str(caches[name].make_key(key)) for key in data]
        stored.append(sum(map(redis.strlen, keys)) / len(keys))
        used.append(sum(map(redis.memory_usage, keys)) / len(keys))
        redis.delete(*keys)
    for label, (theirs, ours) in (("an entry: bytes stored", stored), ("an entry: bytes of Redis's memory", used)):
        yield [label, f"{theirs:.0f}", f"{ours:.0f}", f"{ours - theirs:+.0f}"]


def main():
    with any_redis() as server:
        # One prefix, so that both read the same keys.
        configure(
            {name: {"BACKEND": path, "LOCATION": server.url, "KEY_PREFIX": "g"} for name, path in BACKENDS.items()}
        )
        describe(server)
        server.client.config_set("slowlog-log-slower-than", SLOW_US)
        server.client.config_set("slowlog-max-len", 100_000)
        whole_database(server.client)
        batches(server.client)
        print_table(["", *BACKENDS, "Ratio or difference"], [*large_values(), *entry_sizes(server.client)])


if __name__ == "__main__":
    main()
