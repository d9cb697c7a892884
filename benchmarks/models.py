"""Cached models on PostgreSQL: speed, staleness, write-behind under kills, and the Bloom filter."""

import argparse
import gc
import io
import os
import platform
import random
import statistics
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from importlib.metadata import version
from importlib.util import find_spec

import django
import psycopg
from django.conf import settings
from django.core.cache import cache
from django.core.management import call_command
from django.db import connection, models, transaction
from django.db.models import F, Sum
from django.db.models.functions import Now

from tests.models.exchanges import exchanges_counted
from tests.support.postgres import any_postgres
from tests.support.servers import any_redis

from .harness import BACKENDS, crowd, forking, microseconds, print_table

OPERATIONS = 100_000
ROUND = 20_000  # Operations per crowd, which must end within the harness's patience.
SAVES = 1000
HOT_ROWS, WRITERS, READS_PER_WRITE = 10, 8, 19
COUNTED_ROWS, PRODUCERS, FLUSHERS = 2000, 2, 2


class Servers:
    def __init__(self, redis, postgres):
        self.redis, self.postgres = redis, postgres

    def run(self, function, *args):
        """In a new process, on empty servers. The other packages patch the ORM, and so do our managers."""
        self.redis.client.flushall()
        self.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        with ProcessPoolExecutor(1, forking, initializer=_place.update, initargs=[self._place()]) as pool:
            return pool.submit(function, *args).result()

    def _place(self):
        return {"url": self.redis.url, "port": self.redis.port, "database": self.postgres.settings}

    def sql(self, statement):
        given = {name.lower(): self.postgres.settings[name] for name in ("HOST", "PORT", "USER", "PASSWORD")}
        with psycopg.connect(dbname=self.postgres.settings["NAME"], autocommit=True, **given) as database:
            database.execute(statement)
            return database.info.parameter_status("server_version").split()[0]


_place = {}  # Where the servers are, in a process that `Servers.run` started.


def set_up(app="django_resicache", backend="django-resicache", options=None, **more):
    alias = {"BACKEND": BACKENDS[backend], "LOCATION": _place["url"], "OPTIONS": options or {}}
    settings.configure(
        CACHES={"default": alias},
        DATABASES={"default": _place["database"]},
        INSTALLED_APPS=[app, "benchmarks"],
        SECRET_KEY="for benchmarks only",
        **more,
    )
    django.setup()
    call_command("migrate", verbosity=0)


def cached_manager(**arguments):
    from django_resicache.models import CachedManager  # It needs the apps to be loaded.

    return CachedManager(**arguments)


def table(name, manager, rows):
    """Its primary keys run from 1."""
    body = {
        "__module__": __name__,
        "Meta": type("Meta", (), {"app_label": "benchmarks"}),
        "id": models.BigAutoField(primary_key=True),
        "slug": models.SlugField(unique=True),
        "name": models.CharField(max_length=100, default="Sencha"),
        "price": models.DecimalField(max_digits=8, decimal_places=2, default=8),
        "created": models.DateTimeField(db_default=Now()),
        "count": models.IntegerField(default=0),
        "objects": manager,
    }
    model = type(name, (models.Model,), body)
    with connection.schema_editor() as editor:
        editor.create_model(model)
    model.objects.bulk_create((model(slug=f"row-{n}") for n in range(1, rows + 1)), batch_size=5000)
    return model


@contextmanager
def queries():
    seen = []

    def note(execute, sql, *args):
        seen.append(sql)
        return execute(sql, *args)

    with connection.execute_wrapper(note):
        yield seen


def total(model):
    return model.objects.aggregate(total=Sum("count"))["total"]


def time_hit(package):
    if package == "django-resicache":
        set_up()
        read = table("Cached", cached_manager(), 100).objects.get_cached
    else:
        if package == "django-cacheops":
            profiles = {"benchmarks.cached": {"ops": "get", "timeout": 300}}
            set_up("cacheops", "django-redis", CACHEOPS_REDIS=_place["url"], CACHEOPS=profiles)
        else:
            set_up("cachalot", "django-redis", CACHALOT_UNCACHABLE_TABLES=["benchmarks_plain", "django_migrations"])
        read = table("Cached", models.Manager(), 100).objects.get
    plain = table("Plain", models.Manager(), 100).objects.get
    for call, expected in ((plain, 1), (read, 0)):
        call(pk=1)
        with queries() as seen:
            call(pk=1)
        assert len(seen) == expected, f"{package} is not caching as it was set up to"
    baseline, hit = microseconds([lambda: plain(pk=1), lambda: read(pk=1)], repeats=100)
    return package, f"{baseline:.0f} µs", f"{hit:.0f} µs", f"{hit / baseline:.2f}"


def speed(servers):
    rows = [servers.run(time_hit, "django-resicache")]
    for package in ("django-cacheops", "django-cachalot"):
        if find_spec(package.removeprefix("django-")):
            rows.append((f"{package} {version(package)}", *servers.run(time_hit, package)[1:]))
        else:
            rows.append((package, "not installed", "", ""))
    print_table(["One row by primary key", "`objects.get`, uncached", "A hit", "Ratio"], rows)


def save_many():
    with exchanges_counted() as round_trips:
        set_up(options={"FALLBACK_AFTER": 10})
        rows = list(table("Saved", cached_manager(strategy="write-through"), SAVES).objects.all())
        for _ in range(2):  # The first loads the scripts.
            round_trips.clear()
            with queries() as seen, transaction.atomic():
                for row in rows:
                    row.save()
    selects = sum(sql.startswith("SELECT") for sql in seen)
    return f"Write-through, {SAVES:,} saves in a transaction", f"{selects} `SELECT`s, {len(round_trips)} round trips"


def read_many_cold():
    set_up(options={"FALLBACK_AFTER": 10})
    objects, ids = table("Many", cached_manager(), OPERATIONS).objects, range(1, OPERATIONS + 1)

    def cpu_s(read):
        cache.clear()
        gc.collect()
        began = time.process_time()
        assert len(read(ids)) == OPERATIONS
        return time.process_time() - began

    def peak_bytes(read):
        cache.clear()
        tracemalloc.start()
        read(ids)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    cpu = statistics.median(cpu_s(objects.in_bulk_cached) / cpu_s(objects.in_bulk) for _ in range(3))
    memory = peak_bytes(objects.in_bulk_cached) / peak_bytes(objects.in_bulk)
    what = f"A cold `in_bulk_cached` of {OPERATIONS:,} rows, against `in_bulk`"
    return what, f"{cpu:.1f} times the CPU, {memory:.1f} times the memory"


def bulk(servers):
    print_table(["Many rows at once", "Cost"], [servers.run(save_many), servers.run(read_many_cold)])


def race(strategy, operations):
    # On a crowded machine, a deadline that passes would send an invalidation to the journal, unfinished.
    set_up(options={"FALLBACK_AFTER": 10})
    by_hand = strategy not in ("cache-aside", "write-through")
    objects = table("Hot", models.Manager() if by_hand else cached_manager(strategy=strategy), HOT_ROWS).objects
    finished, callers = forking.Array("q", HOT_ROWS + 1), forking.Value("i", 0)
    # These keep the two sides in step, so that neither finishes early and leaves the other with no race.
    due, room = forking.Semaphore(0), forking.Semaphore(2 * WRITERS)
    turns = ROUND // WRITERS // (READS_PER_WRITE + 1)

    def write(pk):
        with transaction.atomic():
            objects.filter(pk=pk).update(count=F("count") + 1)
            count = objects.values_list("count", flat=True).get(pk=pk)
        if by_hand:
            cache.delete(f"row:{pk}")
        with finished.get_lock():
            finished[pk] = max(finished[pk], count)

    def read(pk):
        if not by_hand:
            return objects.get_cached(pk=pk).count
        if (count := cache.get(f"row:{pk}")) is None:
            cache.set(f"row:{pk}", count := objects.get(pk=pk).count)
        return count

    def writer():
        for _ in range(turns):
            due.acquire()
            write(random.randint(1, HOT_ROWS))
            room.release()
        return turns, 0, 0, 0

    def reader():
        stale = 0
        with queries() as seen:
            for _ in range(turns):
                room.acquire()
                due.release()
                for pk in random.choices(range(1, HOT_ROWS + 1), k=READS_PER_WRITE):
                    at_least = finished[pk]
                    stale += read(pk) < at_least
        return 0, turns * READS_PER_WRITE, len(seen), stale

    def work():
        with callers.get_lock():
            callers.value += 1
            role = writer if callers.value % 2 else reader
        with closing(connection):
            return role()

    connection.close()  # Children must not share it.
    results = []
    for _ in range(operations // ROUND):
        results += crowd(work, lambda: connection.ensure_connection(), processes=4, threads=WRITERS // 2)
    return strategy, *(f"{sum(column):,}" for column in zip(*results, strict=True))


def races(servers):
    runs = ("cache-aside", OPERATIONS), ("write-through", OPERATIONS), ("`get`, `set` and `delete` by hand", ROUND)
    rows = [servers.run(race, *run) for run in runs]
    print_table(["8 writers, 8 readers, 10 rows", "Writes", "Reads", "Readers' queries", "Stale reads"], rows)


def kill_flushers():
    set_up(options={"FALLBACK_AFTER": 10})  # An increment whose reply times out is not repeated.
    from django_resicache.models import flush

    model = table("Counted", cached_manager(write_behind=["count"]), COUNTED_ROWS)
    connection.close()

    def produce():
        for n in range(OPERATIONS // PRODUCERS):
            model.objects.update_later(n % COUNTED_ROWS + 1, count=F("count") + 1)

    def keep_flushing():
        while True:
            flush()

    def start(target):
        process = forking.Process(target=target, daemon=True)
        process.start()
        return process

    producers, flushers = [start(produce) for _ in range(PRODUCERS)], [start(keep_flushing) for _ in range(FLUSHERS)]
    kills = 0
    while flushers:
        time.sleep(random.uniform(0.05, 0.5))
        victim = flushers.pop(random.randrange(len(flushers)))
        assert victim.is_alive(), "a flusher failed by itself"
        victim.kill()
        victim.join()
        kills += 1
        if any(producer.is_alive() for producer in producers):
            flushers.append(start(keep_flushing))
    assert not any(producer.exitcode for producer in producers)
    before = total(model)
    while flush():
        pass
    return [
        (f"{OPERATIONS:,} increments: flushers killed", kills),
        ("the database's total, from those flushers alone", f"{before:,}"),
        ("the database's total, after a last flush", f"{total(model):,}"),
    ]


def flush_memory(scale):
    set_up(options={"FALLBACK_AFTER": 10})
    from django_resicache.models import flush

    rows, each = COUNTED_ROWS * scale, OPERATIONS // COUNTED_ROWS
    model = table("Counted", cached_manager(write_behind=["count"]), rows)
    for pk in range(1, rows + 1):  # Increments merge as they arrive, so this leaves the queue that single ones would.
        model.objects.update_later(pk, count=F("count") + each)
    tracemalloc.start()
    flush()
    peak = tracemalloc.get_traced_memory()[1]
    return f"a flush of {total(model):,} increments on {rows:,} rows: peak memory", f"{peak / 1000:.0f} KB"


def behind(servers):
    rows = [*servers.run(kill_flushers), *(servers.run(flush_memory, scale) for scale in (1, 10))]
    print_table(["Write-behind", ""], rows)


def scan(bloom, lookups):
    set_up()
    from django_redis import get_redis_connection

    model = table("Scanned", cached_manager(bloom=bloom), OPERATIONS if bloom else 1)
    if bloom:
        call_command("resicache", "bloom", "rebuild", stdout=io.StringIO(), stderr=io.StringIO())
    keys, found = get_redis_connection().dbsize(), 0
    with queries() as seen:
        for pk in range(OPERATIONS + 1, OPERATIONS + 1 + lookups):
            try:
                found += bool(model.objects.get_cached(pk=pk))
            except model.DoesNotExist:
                continue
    assert not found
    added = get_redis_connection().dbsize() - keys
    return f"`bloom={bloom}`", f"{lookups:,}", f"{len(seen):,} ({len(seen) / lookups:.2%})", f"{added:,}"


def bloom(servers):
    rows = [servers.run(scan, True, OPERATIONS), servers.run(scan, False, 1000)]
    print_table(["Ids that don't exist", "Lookups", "Queries", "New keys in Redis"], rows)


ITEMS = {item.__name__: item for item in (speed, bulk, races, behind, bloom)}


def describe_servers(redis, servers, *more_packages):
    names = "Django", "psycopg", "redis", "hiredis", *more_packages
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; "
        f"Redis {redis.client.info()['redis_version']}; PostgreSQL {servers.sql('SELECT 1')}; "
        f"Python {platform.python_version()}, {', '.join(f'{name} {version(name)}' for name in names)}\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=ITEMS, help="run one item")
    only = parser.parse_args().only
    with any_redis() as redis, any_postgres() as postgres:
        servers = Servers(redis, postgres)
        describe_servers(redis, servers)
        for item in [ITEMS[only]] if only else ITEMS.values():
            item(servers)


if __name__ == "__main__":
    main()
