"""Time per call beside the other Redis backends, and the in-process tier. README.md has the method."""

import argparse
import asyncio
import logging
import pickle
import socket
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import django
from django.apps import apps
from django.conf import settings
from django.core.cache import caches
from django.core.management import call_command
from django.http import HttpResponse
from django.test import RequestFactory
from django.views.decorators.cache import cache_page as djangos_cache_page

from django_resicache.decorators import cache_page
from tests.support.relay import Relay
from tests.support.servers import any_redis, eventually

from .harness import BACKENDS, PATIENCE, configure, describe, forking, microseconds, p99, print_table

FLOOR, CACHEX, VCACHE, OURS = "bare socket", "django-cachex", "django-vcache", "django-resicache"
LOCAL, TRACKING = "local", "tracking"
CONTENDERS = {
    "Django": ("django.core.cache.backends.redis.RedisCache", {}),
    "django-redis": (BACKENDS["django-redis"], {}),
    CACHEX: ("django_cachex.cache.RedisCache", {}),
    # It compresses from 1 KB by default. Nobody else does, and on loopback that only costs time.
    VCACHE: ("django_vcache.backend.ValkeyCache", {"SERIALIZER": "pickle", "COMPRESS_MIN_LEN": 0}),
    OURS: (BACKENDS[OURS], {}),
}
NEEDS_PYTHON = {CACHEX: "3.14", VCACHE: "3.12"}
PLOT = Path(__file__).parent.parent / "docs" / "speed.svg"

FLAT = {f"field{number}": f"{number:040}" for number in range(20)}
NESTED = {"rows": [{"id": number, "name": f"{number:030}", "sizes": [1, 2, 3]} for number in range(18)]}
MANY = {f"many{number}": FLAT for number in range(100)}
TIMEOUT = 3600
TASKS, GETS_PER_TASK = 50, 10
WRITES = 500
DEPENDENCIES = 50


def checked(call, expected):
    """So that no backend is timed on a miss."""
    assert call() == expected
    return call


def no_load():
    raise AssertionError("This should have been a hit.")


def get(name):
    return checked(partial(caches[name].get, "flat"), FLAT)


def get_or_set(name):
    return checked(partial(caches[name].get_or_set, "flat", no_load, TIMEOUT), FLAT)


def put(name):
    return partial(caches[name].set, "written", FLAT, TIMEOUT)


def get_many(name):
    return checked(partial(caches[name].get_many, list(MANY)), MANY)


def page(name):
    bodies = ["x" * 1000]  # A second render fails.
    decorator = cache_page if name == OURS else djangos_cache_page
    view = decorator(TIMEOUT, cache=name)(lambda request: HttpResponse(bodies.pop()))
    call = partial(view, RequestFactory().get("/page/", headers={"Host": "example.com"}))
    assert call().content == call().content
    return call


def aget(loop, name):
    cache = caches[name]

    async def task():
        for _ in range(GETS_PER_TASK):
            value = await cache.aget("flat")
        return value

    async def together():
        return await asyncio.gather(*(task() for _ in range(TASKS)))

    return checked(lambda: loop.run_until_complete(together()), [FLAT] * TASKS)


def command(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words)


def floors(connection):
    """Ready bytes out and a known number of bytes back: no key function, parser or pickle."""
    payload = pickle.dumps(FLAT)
    reply = b"$%d\r\n%b\r\n" % (len(payload), payload)
    keys = [key.encode() for key in MANY]

    def exchange(request, expected):
        buffer = bytearray(len(expected))

        def call():
            connection.sendall(request)
            connection.recv_into(buffer, len(buffer), socket.MSG_WAITALL)
            return buffer

        return checked(call, expected)

    exchange(command(b"MSET", *(word for key in keys for word in (key, payload))), b"+OK\r\n")
    read = exchange(command(b"GET", keys[0]), reply)
    return {
        get: read,
        get_or_set: read,
        put: exchange(command(b"SET", b"written", payload, b"EX", b"%d" % TIMEOUT), b"+OK\r\n"),
        get_many: exchange(command(b"MGET", *keys), b"*%d\r\n" % len(keys) + reply * len(keys)),
    }


def time_calls(names, connection, loop, rounds):
    """Microseconds, by row and then by backend."""
    bare, results = floors(connection), {}
    for label, build, repeats, operations in (
        ("`get`", get, 300, 1),
        ("`get_or_set` hit", get_or_set, 300, 1),
        ("`set`", put, 300, 1),
        ("`get_many` of 100", get_many, 30, 1),
        ("page hit", page, 100, 1),
        (f"`aget`, {TASKS} tasks at once", partial(aget, loop), 1, TASKS * GETS_PER_TASK),
    ):
        calls = {name: build(name) for name in names} | ({FLOOR: bare[build]} if build in bare else {})
        times = microseconds(list(calls.values()), rounds, repeats)
        results[label] = {name: each / operations for name, each in zip(calls, times, strict=True)}
    return results


def cells(times, columns, rivals):
    """Each column's time, then the ratio of ours to each rival's."""
    return [
        *(f"{times[name]:.1f}" if name in times else "not installed" * (name != FLOOR) for name in columns),
        *(f"{times[OURS] / times[name]:.2f}" if name in times else "" for name in rivals),
    ]


def tracked_page(alias, rows):
    """A call that is a hit. Its page read this many rows by primary key, and so depends on each."""

    @cache_page(TIMEOUT, cache=alias)
    def view(request):
        for pk in range(rows):
            apps.get_model("auth.Group").objects.filter(pk=pk).exists()
        return HttpResponse("x" * 1000)

    call = partial(view, RequestFactory().get(f"/rows/{rows}/"))
    eventually(lambda: "; hit" in call()["Cache-Status"], what="the page is stored")
    return call


def tracked_hits(url, port, rounds):
    """Run it in a process of its own, since no other row has a database or `TRACK`."""
    with tempfile.TemporaryDirectory() as folder, Relay(port) as relay:
        tracked = {"BACKEND": BACKENDS[OURS], "LOCATION": url, "OPTIONS": {"TRACK": "__all__", "STATS": False}}
        settings.configure(
            CACHES={"default": tracked, "relayed": tracked | {"LOCATION": relay.url}},
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(folder, "site.db")}},
            INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django_resicache"],
            ALLOWED_HOSTS=["*"],
            SECRET_KEY="for benchmarks only",
        )
        django.setup()
        call_command("migrate", verbosity=0)
        none, many = microseconds([tracked_page("default", rows) for rows in (0, DEPENDENCIES)], rounds, 100)
        relayed = tracked_page("relayed", DEPENDENCIES)
        with relay.recorded() as writes:
            for _ in range(100):
                relayed()
        reads = [write for write in writes if b"MGET" in write]  # Background threads use the relay too.
        assert reads[0].count(b"~tag:data:") >= DEPENDENCIES
        logging.disable(logging.WARNING)  # The relay is about to go.
    return ["tracked page hit", f"{none:.1f}", f"{many:.1f}", f"{many / none:.2f}", f"{len(reads) / 100:g}"]


def local_hits(names, rounds):
    for label, key, value in (("flat 1 KB dict", "flat", FLAT), ("nested 1 KB dict", "nested", NESTED)):
        calls = {OURS: partial(caches[LOCAL].get_or_set, key, no_load, TIMEOUT)}
        caches[LOCAL].set(key, value, TIMEOUT)
        if CACHEX in names:  # Its `get` is quicker than its `get_or_set`.
            caches[TRACKING].set(key, value, TIMEOUT)
            calls[CACHEX] = partial(caches[TRACKING].get, key)
        for call in calls.values():
            eventually(partial(stays_in_process, checked(call, value)), what="the tier holds the value")
        times = dict(zip(calls, microseconds(list(calls.values()), rounds, 1000), strict=True))
        yield [label, *cells(times, [CACHEX, OURS], [CACHEX])]


def stays_in_process(call):
    server = caches["django-redis"].client.get_client()
    before = server.info("stats")["keyspace_hits"]
    call()
    return server.info("stats")["keyspace_hits"] == before


def delays():
    """Milliseconds from just before another process's `set` until this one's tier gives the new value."""
    here, there = forking.Pipe()

    def write():
        for _ in range(WRITES):
            there.recv()
            caches[LOCAL].set("news", time.monotonic(), TIMEOUT)

    caches[LOCAL].set("news", 0.0, TIMEOUT)
    read = partial(caches[LOCAL].get_or_set, "news", no_load, TIMEOUT)
    writer = forking.Process(target=write, daemon=True)
    writer.start()
    for _ in range(WRITES):
        old, deadline = read(), time.monotonic() + PATIENCE
        eventually(partial(stays_in_process, read))
        here.send(None)
        while (written := read()) == old:
            assert time.monotonic() < deadline
            time.sleep(0.0001)  # As a worker would wait for I/O. The link's thread needs the GIL.
        yield (time.monotonic() - written) * 1000
    writer.join()


def draw(results, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    colours = {OURS: "#0b7a5c", FLOOR: "#dcdfe3"}
    with rc_context({"font.size": 9, "svg.hashsalt": "speed"}):
        figure = Figure(figsize=(9, 4.4), layout="constrained")
        figure.suptitle("Microseconds per call, with a 1 KB value on loopback. Shorter is faster.")
        names = [name for name in (*CONTENDERS, FLOOR) if any(name in times for times in results.values())]
        for axes, (label, times) in zip(figure.subplots(2, 3, sharey=True).flat, results.items(), strict=True):
            places = [names.index(name) for name in times]
            bars = axes.barh(places, list(times.values()), color=[colours.get(name, "#98a2ad") for name in times])
            axes.bar_label(bars, [f"{each:.{int(each < 20)}f}" for each in times.values()], padding=3)
            axes.set_title(label.replace("`", ""), loc="left", fontweight="bold", fontsize=10)
            axes.set(xticks=[], xlim=(0, max(times.values()) * 1.2), ylim=(len(names) - 0.4, -0.6))
            axes.set_yticks(range(len(names)), names)
            axes.tick_params(left=False)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--plot", type=Path, default=PLOT)
    arguments = parser.parse_args()
    names = [name for name, (backend, _) in CONTENDERS.items() if find_spec(backend.partition(".")[0])]
    with any_redis() as server:
        with ProcessPoolExecutor(1, forking) as process:
            tracked = process.submit(tracked_hits, server.url, server.port, arguments.rounds).result()

        def alias(prefix, backend, options):
            return {prefix: {"BACKEND": backend, "LOCATION": server.url, "KEY_PREFIX": prefix, "OPTIONS": options}}

        aliases = alias(LOCAL, BACKENDS[OURS], {"LOCAL": True})
        aliases |= alias(TRACKING, CONTENDERS[CACHEX][0], {"tracking": True})
        for name in names:
            aliases |= alias(name, *CONTENDERS[name])
        configure(aliases)
        describe(server, *(name for name in NEEDS_PYTHON if name in names))
        for name in (missing := [name for name in CONTENDERS if name not in names]):
            print(f"{name} is not installed. It needs Python {NEEDS_PYTHON[name]} or later.\n")

        # First, since it forks, and the peers have yet to start their threads.
        arrivals = list(delays())
        hits = list(local_hits(names, arguments.rounds))
        for name in names:
            caches[name].set_many({"flat": FLAT, **MANY}, TIMEOUT)
        loop = asyncio.new_event_loop()
        with socket.create_connection((urlsplit(server.url).hostname, server.port)) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            results = time_calls(names, connection, loop, arguments.rounds)
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
        logging.disable(logging.WARNING)  # Both tiers are about to report that the server has gone.

    columns, rivals = [*CONTENDERS, FLOOR], ["django-redis", VCACHE]
    print_table(
        ["µs per call", *columns, *(f"Ours ÷ {name}" for name in rivals)],
        [[label, *cells(times, columns, rivals)] for label, times in results.items()],
    )
    print_table(["µs per call", "No dependencies", f"{DEPENDENCIES} rows", "Ratio", "Round trips"], [tracked])
    print_table(["µs per hit in the process", f"{CACHEX}, `tracking`", f"{OURS}, `LOCAL`", "Ratio"], hits)
    print_table(
        ["`LOCAL`", "Median", "p99"],
        [["another process's write is read after", f"{statistics.median(arrivals):.2f} ms", f"{p99(arrivals):.2f} ms"]],
    )
    if missing and arguments.plot == PLOT:
        print("The README's plot shows every backend, so it was not redrawn. Name another file with --plot.\n")
    else:
        draw(results, arguments.plot)


if __name__ == "__main__":
    main()
