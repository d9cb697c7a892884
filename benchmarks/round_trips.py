"""Round trips to Redis, and what each call takes when Redis is a millisecond away. The database is PostgreSQL."""

import itertools
import statistics
import time

from django.core.cache import cache
from django.db import transaction
from django.http import HttpResponse
from django.test import RequestFactory

from django_resicache.decorators import cache_page
from tests.support.postgres import any_postgres
from tests.support.relay import Relay
from tests.support.servers import any_redis

from .harness import print_table
from .models import Servers, _place, cached_manager, describe_servers, queries, set_up, table
from .tracking import LISTING_PAGE, OURS, renderer, stock

DELAY_S = 0.001
WARM_UPS, SAMPLES = 3, 31  # The first calls open the connection and load the scripts.
CALLS = WARM_UPS + SAMPLES


def measure(relay, name, call):
    """`call` is given 1, 2, 3 and so on, so that it can miss each time. The figures are medians."""
    samples = []
    for number in range(1, CALLS + 1):
        with relay.recorded() as writes, queries() as seen:
            began = time.perf_counter()
            call(number)
            samples.append((len(writes), len(seen), time.perf_counter() - began))
    trips, statements, time_s = map(statistics.median, zip(*samples[WARM_UPS:], strict=True))
    return name, trips, statements, f"{time_s * 1000:.1f} ms"


def values_and_rows():
    set_up(options={"FALLBACK_AFTER": 10})
    objects = table("Cached", cached_manager(lookups=["slug"]), 40 * CALLS).objects
    unread = itertools.count(2 * CALLS + 1)

    def invalidate_in_a_transaction(number):
        with transaction.atomic():
            cache.invalidate_tags("a")

    return {
        "`get_or_set`, a miss": lambda n: cache.get_or_set(f"plain:{n}", list),
        "`get_or_set`, a hit": lambda n: cache.get_or_set(f"plain:{n}", list),
        "With two tags, a miss": lambda n: cache.get_or_set(f"tagged:{n}", list, tags=["a", "b"]),
        "With two tags, a hit": lambda n: cache.get_or_set(f"tagged:{n}", list, tags=["a", "b"]),
        "`invalidate_tags`": lambda n: cache.invalidate_tags("a"),
        "`invalidate_tags` in a transaction, with its commit": invalidate_in_a_transaction,
        "`get_cached(pk=…)`, a miss": lambda n: objects.get_cached(pk=n),
        "`get_cached(pk=…)`, a hit": lambda n: objects.get_cached(pk=n),
        "`get_cached(slug=…)`, a miss": lambda n: objects.get_cached(slug=f"row-{CALLS + n}"),
        "`get_cached(slug=…)`, a hit": lambda n: objects.get_cached(slug=f"row-{CALLS + n}"),
        "`in_bulk_cached`, 30 misses": lambda n: objects.in_bulk_cached(list(itertools.islice(unread, 30))),
        "`in_bulk_cached`, 100 hits": lambda n: objects.in_bulk_cached(range(1, 101)),
    }


def tracked_pages():
    (Title, _, _), render, requests = stock(OURS, 20 * CALLS), renderer(LISTING_PAGE), RequestFactory()
    title = Title.objects.get(pk=1)

    def listing(request, number):
        return HttpResponse(render(titles=Title.objects.filter(pk__gt=20 * (number - 1)).order_by("pk")[:19]))

    def asking(view):
        return lambda number: view(requests.get(f"/titles/{number}/"), number)

    cached = asking(cache_page(600)(listing))
    return {
        "A page of 20 queries on two tables, uncached": asking(listing),
        "That page with `TRACK`, cold": cached,
        "That page with `TRACK`, a hit": cached,
        "`save()` of a tracked row, in autocommit": lambda number: title.save(),
    }


def measure_all(prepare):
    with Relay(_place["port"]) as relay:
        _place["url"] = relay.url
        calls = prepare()
        relay.delay_seconds = DELAY_S
        return [measure(relay, name, call) for name, call in calls.items()]


def main():
    with any_redis() as server, any_postgres() as postgres:
        servers = Servers(server, postgres)
        describe_servers(server, servers)
        rows = [row for prepare in (values_and_rows, tracked_pages) for row in servers.run(measure_all, prepare)]
        print_table(["Call", "Round trips to Redis", "Queries", f"Time, with Redis {DELAY_S * 1000:.0f} ms away"], rows)


if __name__ == "__main__":
    main()
