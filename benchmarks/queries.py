"""The option QUERIES on PostgreSQL: a hit beside django-cachalot's, and reads that can't hit."""

import itertools
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec

from django.db import connection, models

from tests.support.postgres import any_postgres
from tests.support.servers import any_redis

from . import models as shared
from .harness import describe, forking, print_table

ROUNDS, REPEATS = 21, 40
READS = ("one row by primary key", "20 rows, filtered and ordered", "a count", "a parameter that never repeats")

_reads = {}  # In a contender's process.


def prepare(contender, place):
    """Each patches the ORM, so each has a process, and a table, of its own."""
    shared._place.update(place)
    if contender == "cachalot":
        shared.set_up("cachalot", "django-redis")
    else:
        shared.set_up(options={"TRACK": "__all__", "QUERIES": "__all__"} if contender == "QUERIES" else {})
    rows, serial = shared.table(contender, models.Manager(), 100).objects, itertools.count()
    calls = (
        lambda: rows.get(pk=1),
        lambda: list(rows.filter(price__gt=1).order_by("slug")[:20]),
        rows.count,
        lambda: rows.filter(count=next(serial)).first(),
    )
    _reads.update(zip(READS, calls, strict=True))
    for call in calls[:-1]:
        call()
        with shared.queries() as seen:
            call()
        assert len(seen) == (contender == "uncached"), f"{contender} is not caching as it was set up to"
    connection.close()


def time_us(read):
    call, began = _reads[read], time.perf_counter()
    for _ in range(REPEATS):
        call()
    return (time.perf_counter() - began) / REPEATS * 1e6


def main():
    contenders = ["uncached", "QUERIES", *(["cachalot"] if find_spec("cachalot") else [])]
    with any_redis() as redis, any_postgres() as postgres, ExitStack() as stack:
        describe(redis, "psycopg", *(["django-cachalot"] if "cachalot" in contenders else []))
        pools = [stack.enter_context(ProcessPoolExecutor(1, forking)) for _ in contenders]
        for contender, pool in zip(contenders, pools, strict=True):
            pool.submit(prepare, contender, {"url": redis.url, "database": postgres.settings}).result()
        rows = []
        for read in READS:  # They take turns, so that a change in the machine's load hits them all.
            rounds = [[pool.submit(time_us, read).result() for pool in pools] for _ in range(ROUNDS)]
            rows.append((read, *(f"{statistics.median(times):.0f} µs" for times in zip(*rounds, strict=True))))
        print_table(["Read", *contenders], rows)


if __name__ == "__main__":
    main()
