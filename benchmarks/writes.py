"""What `TRACK` costs a writer, on PostgreSQL."""

import itertools
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from django.core.cache import cache
from django.db import connection
from django.db.models import F

from tests.support.postgres import any_postgres
from tests.support.relay import Relay
from tests.support.servers import HOST, any_redis

from .harness import forking, microseconds, print_table
from .models import Servers, _place, describe_servers
from .tracking import CACHEOPS, OURS, UNTRACKED, installed, set_up, stock

HOT_WRITERS, HOT_ROW_S = 8, 0.5

_saved = []  # In a process that saves: its row.


def prepare_saves(package, place, pk):
    _place.update(place)
    Title, _, _ = set_up(package)
    if package == OURS:
        cache.get_or_set("a reader", lambda: Title.objects.get(slug="title-1").author.titles.count(), 600)
    _saved.append(Title.objects.get(pk=pk))


def time_saves():
    def save():
        _saved[0].price += 1
        _saved[0].save()

    return microseconds([save], rounds=1, repeats=30)[0]


def only_stock():
    stock(UNTRACKED)


def saves(servers):
    servers.run(only_stock)
    packages = [UNTRACKED, OURS, *installed(CACHEOPS)]
    with ExitStack() as stack:
        pools = [
            stack.enter_context(ProcessPoolExecutor(1, forking, prepare_saves, (package, servers._place(), pk)))
            for pk, package in enumerate(packages, 1)
        ]
        rounds = [[pool.submit(time_saves).result() for pool in pools] for _ in range(31)]
    times = [statistics.median(samples) for samples in zip(*rounds, strict=True)]
    rows = [(name, f"{time:.0f} µs", f"{time / times[0]:.2f}") for name, time in zip(packages, times, strict=True)]
    print_table(["`save()` in autocommit", "Time", "Ratio"], rows)


def count_hot_writes(write, start, end):
    """`start` and `end` are by the monotonic clock, which processes share."""
    title, count = _saved[0], 0
    time.sleep(max(0, start - time.monotonic()))
    while time.monotonic() < end:
        if write == "save":
            title.price += 1
            title.save()
        else:
            type(title).objects.filter(pk=title.pk).update(price=F("price") + 1)
        count += 1
    return count


def delay_commits(delay_us):
    """The server waits so long before each flush, with its locks held, as it would for a slower disk."""
    with connection.cursor() as cursor:
        cursor.execute(f"SET commit_siblings = 0; SET commit_delay = {delay_us}")


def hot_rate(writers, write):
    start = time.monotonic() + 0.05
    counts = [writer.submit(count_hot_writes, write, start, start + HOT_ROW_S) for writer in writers]
    return sum(count.result() for count in counts) / (time.monotonic() - start)


def hot_row(servers):
    """On a PostgreSQL of its own, since the other doesn't wait for its disk."""
    with ExitStack() as stack:
        postgres = stack.enter_context(any_postgres(fsync="on"))
        Servers(servers.redis, postgres).run(only_stock)
        to_postgres, to_redis = (stack.enter_context(Relay(server.port)) for server in (postgres, servers.redis))
        to_postgres.delay_seconds = to_redis.delay_seconds = 0.001
        place = {"url": to_redis.url, "database": postgres.settings | {"HOST": HOST, "PORT": to_postgres.port}}
        crowds = [
            [
                stack.enter_context(ProcessPoolExecutor(1, forking, prepare_saves, (package, place, 1)))
                for _ in range(HOT_WRITERS)
            ]
            for package in (UNTRACKED, OURS)
        ]
        for started in [writer.submit(time_saves) for writers in crowds for writer in writers]:
            started.result()
        rows = []
        for name, write, delay_us in (
            ("`save()`", "save", 0),
            ("`update()` with `F`", "update", 0),
            ("`save()`, where a flush takes 1 ms more", "save", 1000),
        ):
            for writer in itertools.chain(*crowds):
                writer.submit(delay_commits, delay_us).result()
            rounds = [[hot_rate(writers, write) for writers in crowds] for _ in range(5)]
            untracked, tracked = (statistics.median(rates) for rates in zip(*rounds, strict=True))
            rows.append((name, f"{untracked:.0f}/s", f"{tracked:.0f}/s", f"{tracked / untracked:.2f}"))
    title = f"{HOT_WRITERS} writers of one row, with `fsync` on and both servers 1 ms away"
    print_table([title, "No `TRACK`", "With `TRACK`", "Ratio"], rows)


def main():
    with any_redis() as server, any_postgres() as postgres:
        servers = Servers(server, postgres)
        describe_servers(server, servers, *installed(CACHEOPS))
        saves(servers)
        hot_row(servers)


if __name__ == "__main__":
    main()
