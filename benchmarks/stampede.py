"""Loads, stalls, stale fills and the cost of a hit, beside django-redis. README.md has the method."""

import time
from functools import partial
from itertools import pairwise

from django.core.cache import caches
from django.http import HttpResponse
from django.test import RequestFactory
from django.views.decorators.cache import cache_page

from tests.support.callers import Loader, in_thread

from .harness import BACKENDS, PATIENCE, SlowLoader, crowd, forking, microseconds, print_table, round_trips, site

LOAD = 0.2
STALL = LOAD / 2
HOT_TIMEOUT, HOT_SECONDS, PAUSE = 3, 10, 0.05
RACES = 20
OURS = "django-resicache"
CHURN_LOAD, CHURN_SECONDS, CHURN_INTERVALS = 0.3, 10, (0.01, 0.2, 0.31, 1)
VALUE = {f"field{number}": f"{number:040}" for number in range(20)}  # About 1 KB, pickled.


def connect(name):
    caches[name].get_or_set("connected", lambda: True)


def cold_key(name):
    loader = SlowLoader(LOAD)

    def call():
        caches[name].get_or_set("cold", loader, 60)
        return time.monotonic()

    returned = crowd(call, partial(connect, name))
    return loader.calls.value, f"{(max(returned) - loader.ended.value) * 1000:.0f} ms"


def keep_asking(name, loader, request):
    """The loads and the stalled requests, once the key is warm."""

    def ask():
        stalled, end = 0, time.monotonic() + HOT_SECONDS
        while (began := time.monotonic()) < end:
            request()
            stalled += time.monotonic() - began >= STALL
            time.sleep(PAUSE)
        return stalled

    request()
    loader.calls.value = 0
    stalled = sum(crowd(ask, partial(connect, name)))
    return [f"{loader.calls.value} and {stalled}"]


def hot_key(name):
    loader = SlowLoader(LOAD)
    return keep_asking(name, loader, lambda: caches[name].get_or_set("hot", loader, HOT_TIMEOUT))


def hot_page(name):
    loader, factory = SlowLoader(LOAD), RequestFactory()
    view = cache_page(HOT_TIMEOUT, cache=name)(lambda request: HttpResponse(loader()))
    return keep_asking(name, loader, lambda: view(factory.get("/hot/")))


def delete_during_load(name):
    cache, stale = caches[name], 0
    for race in range(RACES):
        key, loader = f"race{race}", Loader("old", gated=True)
        call = in_thread(cache.get_or_set, key, loader, 60)
        loader.entered.wait(PATIENCE)
        cache.delete(key)
        loader.go.set()
        call.result(PATIENCE)
        stale += cache.get(key) == "old"
    return [f"{stale} of {RACES}"]


def killed_holder(name):
    loading = forking.Event()

    def hang():
        loading.set()
        time.sleep(PATIENCE)

    holder = forking.Process(target=lambda: caches[name].get_or_set("orphan", hang, 60), daemon=True)
    holder.start()
    loading.wait(PATIENCE)
    holder.kill()
    killed = time.monotonic()
    holder.join()
    return [f"{caches[name].get_or_set('orphan', time.monotonic, 60) - killed:.1f} s"]


SCENARIOS = {
    cold_key: ["cold key: loader calls", "cold key: from the last load's end to the last return"],
    hot_key: ["hot key, `get_or_set`: loads and stalled requests"],
    hot_page: ["hot page, Django's `cache_page`: loads and stalled requests"],
    delete_during_load: ["`delete` during a load: the old value is cached"],
    killed_holder: ["loading process killed: until another caller loads"],
}
HITS = {
    "`get_or_set`": lambda cache: cache.get_or_set("fresh", VALUE.copy, 300),
    "`get`": lambda cache: cache.get("fresh"),
}


def fresh_hits(relay):
    for label, hit in HITS.items():
        yield [f"fresh hit, {label}: round trips", *(round_trips(relay, name, hit) for name in BACKENDS)]
        times = microseconds([partial(hit, caches[name]) for name in BACKENDS])
        yield [f"fresh hit, {label}: time", *(f"{each:.0f} µs ({each / times[0]:.2f})" for each in times)]


def answers_per_second(call):
    """Of 16 processes that each ask again at once, and the longest that one waited."""

    def ask():
        start = time.monotonic()
        times = [start]
        while times[-1] < start + CHURN_SECONDS:
            call()
            times.append(time.monotonic())
        return (len(times) - 1) / (times[-1] - start), max(after - before for before, after in pairwise(times))

    rates, longest = zip(*crowd(ask, partial(connect, OURS), processes=16, threads=1), strict=True)
    return sum(rates), max(longest)


def constant_invalidation():
    def load():
        time.sleep(CHURN_LOAD)
        return "loaded"

    def keep_invalidating(invalidate, interval):
        while True:
            invalidate()
            time.sleep(interval)

    uncached, _ = answers_per_second(load)
    yield "no cache", f"{uncached:.0f}", "1", f"{CHURN_LOAD:.2f} s"
    cache = caches[OURS]
    for kind, invalidate in (("key", cache.invalidate), ("tag", cache.invalidate_tags)):
        for interval in CHURN_INTERVALS:
            name = f"churn {kind} {interval}"
            writer = forking.Process(target=keep_invalidating, args=(partial(invalidate, name), interval), daemon=True)
            writer.start()
            rate, longest = answers_per_second(partial(paced, partial(cache.get_or_set, name, load, 60, tags=name)))
            writer.kill()
            writer.join()
            yield (
                f"its {kind}, every {interval * 1000:.0f} ms",
                f"{rate:.0f}",
                f"{rate / uncached:.2f}",
                f"{longest:.2f} s",
            )


def paced(call):
    """A millisecond of other work, or the hits between two invalidations would only count the cores."""
    call()
    time.sleep(0.001)


def main():
    with site() as relay:
        rows = []
        for scenario, labels in SCENARIOS.items():
            rows += zip(labels, *map(scenario, BACKENDS), strict=True)
        print_table(["", *BACKENDS], [*rows, *fresh_hits(relay)])
        print_table(["Invalidated", "Answers a second", "Ratio to no cache", "Longest call"], constant_invalidation())


if __name__ == "__main__":
    main()
