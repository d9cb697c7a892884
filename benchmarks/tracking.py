"""Automatic invalidation on PostgreSQL: how precise it is, and what it costs readers."""

import argparse
import itertools
import statistics
import time
import tracemalloc
from importlib.util import find_spec

import django
import redis
from django.apps import apps
from django.conf import settings
from django.core.cache import cache
from django.core.management import call_command
from django.db import connection
from django.template import Context, Engine

from tests.support.postgres import any_postgres
from tests.support.servers import any_redis

from .harness import BACKENDS, forking, microseconds, print_table
from .models import Servers, _place, describe_servers, queries

PRODUCTS, ROWS_IN_A_LOAD, WRITES_PER_S = 1000, 10_000, 100
OURS, UNTRACKED, CACHALOT, CACHEOPS = "django-resicache", "no `TRACK`", "django-cachalot", "django-cacheops"

PRODUCT_PAGE = "{{ title.price }} {{ title.author.name }} {% for r in title.reviews.all %}{{ r.stars }}{% endfor %}"
# One query for the list, and one for each of its 19 rows.
LISTING_PAGE = (
    "{% for title in titles %}<li>{{ title.slug }} {{ title.price }} {{ title.author.name }}</li>{% endfor %}"
)


def set_up(package):
    """Gives the models Title, Author and Review."""
    app, backend, options, more = "django_resicache", OURS, {}, {}
    if package == OURS:
        options = {"TRACK": "__all__", "FALLBACK_AFTER": 10}  # A busy machine must not pass for an outage.
    elif package == CACHALOT:
        app, backend = "cachalot", "django-redis"
    elif package == CACHEOPS:
        app, backend = "cacheops", "django-redis"
        more = {"CACHEOPS_REDIS": _place["url"], "CACHEOPS": {"library.*": {"ops": "all", "timeout": 300}}}
    settings.configure(
        CACHES={"default": {"BACKEND": BACKENDS[backend], "LOCATION": _place["url"], "OPTIONS": options}},
        DATABASES={"default": _place["database"]},
        INSTALLED_APPS=[app, "django.contrib.contenttypes", "tests.library"],
        MIGRATION_MODULES={"contenttypes": None},
        DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
        ALLOWED_HOSTS=["*"],
        SECRET_KEY="for benchmarks only",
        **more,
    )
    django.setup()
    return [apps.get_model("library", name) for name in ("Title", "Author", "Review")]


def stock(package, products=PRODUCTS):
    """As `set_up`. Primary keys run from 1, and each title has an author and a review."""
    Title, Author, Review = set_up(package)
    call_command("migrate", run_syncdb=True, verbosity=0)
    numbers = range(1, products + 1)
    Author.objects.bulk_create(Author(name=f"Author {n}") for n in numbers)
    Title.objects.bulk_create(Title(slug=f"title-{n}", author_id=n) for n in numbers)
    Review.objects.bulk_create(Review(title_id=n) for n in numbers)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    return Title, Author, Review


def renderer(source):
    template = Engine().from_string(source)
    return lambda **values: template.render(Context(values))


def installed(*packages):
    return [package for package in packages if find_spec(package.removeprefix("django-"))]


def count_hits(package):
    (Title, _, Review), render = stock(package), renderer(PRODUCT_PAGE)

    def show(slug):
        def page():
            return render(title=Title.objects.get(slug=slug))

        with queries() as seen:
            cache.get_or_set(slug, page, 600) if package == OURS else page()
        return not seen

    def hits():
        return f"{sum(show(f'title-{n}') for n in range(1, PRODUCTS + 1)):,}"

    hits()
    unchanged, title = hits(), Title.objects.get(pk=1)
    title.price += 1
    title.save()
    after_price = hits()
    Review.objects.create(title_id=2)
    return package, unchanged, after_price, hits()


def precision(servers):
    rows = [servers.run(count_hits, package) for package in (OURS, *installed(CACHALOT))]
    print_table([f"Of {PRODUCTS:,} pages, those with no query", "No write", "A price changed", "A review added"], rows)


def time_cold_pages():
    (Title, _, _), render = stock(OURS, 20_000), renderer(LISTING_PAGE)
    serial, starts = itertools.count(), itertools.cycle(range(0, 19_980, 20))

    def listing(start):
        return render(titles=Title.objects.filter(pk__gt=start).order_by("pk")[:19])

    def tables():
        return [Title.objects.filter(price=0, pk__lt=n + 2).first() for n in range(20)]

    rows = []
    for name, page in (
        ("Each reads another row by its key", lambda: listing(next(starts))),
        ("All read one whole table", tables),
    ):
        calls = [page, lambda page=page: cache.get_or_set(f"page:{next(serial)}", page, 600)]
        uncached, cold = microseconds(calls, rounds=31, repeats=3)
        rows.append((name, f"{uncached / 1000:.1f} ms", f"{cold / 1000:.1f} ms", f"{cold / uncached:.2f}"))
    return rows


def cold(servers):
    print_table(["A page of 20 queries", "Uncached", "Cold, with `TRACK`", "Ratio"], servers.run(time_cold_pages))


def measure_long_loads():
    (Title, _, _), client, rows = stock(OURS, ROWS_IN_A_LOAD), redis.Redis.from_url(_place["url"]), []

    def scripts():
        return client.info("commandstats").get("cmdstat_evalsha", {}).get("calls", 0)

    def load(count):
        for pk in range(1, count + 1):
            Title.objects.filter(pk=pk).exists()

    cache.get_or_set("warm", lambda: load(1), 600)
    for count in (ROWS_IN_A_LOAD // 10, ROWS_IN_A_LOAD):
        client.delete(*client.keys("*tag:data:*"))
        before = scripts()
        tracemalloc.start()
        cache.get_or_set(f"long:{count}", lambda count=count: load(count), 600)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        tags, size = len(client.keys("*tag:data:*")), client.strlen(cache.make_key(f"long:{count}"))
        rows.append((f"{count:,}", scripts() - before, tags, f"{size} bytes", f"{peak // 1000} KB"))
    return rows


def long_loads(servers):
    header = ["Rows that a load reads one by one", "Scripts run", "Tags made", "The entry", "Peak memory"]
    print_table(header, servers.run(measure_long_loads))


def write_steadily(Title, stop):
    due = time.monotonic()
    while not stop.wait(max(0, due - time.monotonic())):
        Title.objects.filter(pk=1).update(price=int(due * 1000) % 1000)
        due += 1 / WRITES_PER_S


def time_busy_table():
    (Title, _, _), render, stop = stock(OURS), renderer(LISTING_PAGE), forking.Event()
    connection.close()
    writer = forking.Process(target=write_steadily, args=(Title, stop), daemon=True)
    writer.start()

    def listing():
        return render(titles=Title.objects.order_by("pk")[:19])

    def rate(call):
        began, count = time.perf_counter(), 0
        while (spent_s := time.perf_counter() - began) < 0.25:
            call()
            count += 1
        return count / spent_s

    rows = []
    for name, page in (("1 query", lambda: list(Title.objects.order_by("pk")[:19])), ("20 queries", listing)):
        calls = [page, lambda name=name, page=page: cache.get_or_set(f"busy:{name[0]}", page, 600)]
        rounds = [[rate(call) for call in calls] for _ in range(14)]
        uncached, tracked = (statistics.mean(rates) for rates in zip(*rounds, strict=True))
        rows.append((name, f"{uncached:.0f}/s", f"{tracked:.0f}/s", f"{tracked / uncached:.2f}"))
    stop.set()
    writer.join()
    return rows


def busy(servers):
    header = [f"Readers of a table written {WRITES_PER_S} times a second", "Uncached", "With `TRACK`", "Ratio"]
    print_table(header, servers.run(time_busy_table))


ITEMS = {"precision": precision, "cold": cold, "long": long_loads, "busy": busy}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=ITEMS, help="run one item")
    only = parser.parse_args().only
    with any_redis() as server, any_postgres() as postgres:
        servers = Servers(server, postgres)
        describe_servers(server, servers, *installed(CACHALOT))
        for item in [ITEMS[only]] if only else ITEMS.values():
            item(servers)


if __name__ == "__main__":
    main()
