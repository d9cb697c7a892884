"""A frozen Redis, and a delete during a partition."""

import logging
import time
from contextlib import suppress

from django.conf import settings
from django.core.cache import caches
from redis.exceptions import RedisError

from tests.support.callers import in_thread
from tests.support.relay import Relay
from tests.support.servers import RedisServer, redis_binary

from .harness import BACKENDS, microseconds, print_table, site

CALLS, WATCH = 100, 3


def connect(name, url, **options):
    alias = f"{name} {len(settings.CACHES)}"
    settings.CACHES[alias] = {"BACKEND": BACKENDS[name], "LOCATION": url, "KEY_PREFIX": alias, "OPTIONS": options}
    return caches[alias]


def time_until(condition):
    began = time.monotonic()
    while not condition():
        if time.monotonic() - began > WATCH:
            return f"not in {WATCH} s"
        time.sleep(0.005)
    return f"{time.monotonic() - began:.2f} s"


def frozen(name, server):
    cache, answered = connect(name, server.url), []
    cache.get_or_set("warm", dict)

    def ask():
        with suppress(RedisError):
            for n in range(CALLS):
                cache.get_or_set(f"k{n}", dict)
                answered.append(time.monotonic() - began)

    with server.frozen():
        began = time.monotonic()
        asking = in_thread(ask)
        time.sleep(WATCH)
        times = list(answered)
    resumed = time_until(lambda: cache.get_or_set("new", time.monotonic) == cache.get_or_set("new", time.monotonic))
    asking.result()
    return {
        f"frozen: `get_or_set` calls answered in {WATCH} s": f"{len(times)} of {CALLS}"
        + (f", in {times[-1]:.2f} s" if times else ""),
        "frozen: from the thaw until values are cached again": resumed,
    }


def partitioned(name, server):
    writes = {
        "a loaded entry": lambda cache: cache.get_or_set("k", lambda: "old", 300),
        "an entry from `set`": lambda cache: cache.set("k", "old", 300),
    }

    def after_a_lost_delete(write, observe):
        with Relay(server.port) as relay:
            cache = connect(name, relay.url, SOCKET_TIMEOUT=0.5)
            write(cache)
            with relay.partitioned():
                with suppress(RedisError):
                    cache.delete("k")
                time.sleep(1)
            return observe(cache)

    def reads(cache):
        def is_old():
            with suppress(RedisError):
                return cache.get("k") == "old"
            time.sleep(0.01)
            return False

        return f"{sum(is_old() for _ in range(CALLS))} of {CALLS}"

    def gone(cache):
        return time_until(lambda: not server.client.exists(cache.make_key("k")))

    rows = {}
    for what, write in writes.items():
        rows[f"lost `delete` of {what}: old values read after the heal"] = after_a_lost_delete(write, reads)
        rows[f"lost `delete` of {what}: from the heal until it leaves Redis"] = after_a_lost_delete(write, gone)
    return rows


def overhead(server):
    healthy, away = caches["django-redis"], connect("django-resicache", server.url)
    value = {f"field{n}": "x" * 40 + str(n) for n in range(20)}
    with server.frozen():
        while not away.counters()["breaker_opened"]:
            away.get_or_set("k", lambda: value)
        hit, fallback = microseconds([lambda c=cache: c.get_or_set("k", lambda: value) for cache in (healthy, away)])
    return [
        "a healthy hit, beside a call with the breaker open",
        f"{hit:.0f} µs (1.00)",
        f"{fallback:.0f} µs ({fallback / hit:.2f})",
    ]


def main():
    if not redis_binary():
        print("Outages are not measured: that needs redis-server or valkey-server on PATH.")
        return
    logging.disable(logging.ERROR)
    with site(), RedisServer() as server:
        columns = [frozen(name, server) | partitioned(name, server) for name in BACKENDS]
        rows = [[row, *(column[row] for column in columns)] for row in columns[0]]
        print_table(["", *BACKENDS], [*rows, overhead(server)])


if __name__ == "__main__":
    main()
