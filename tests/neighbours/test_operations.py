"""Job queues, health checks and metrics."""

import asyncio

import pytest
from django.core.cache import cache, caches

from tests.support.outages import breaker_opens, cut_off
from tests.support.servers import eventually

from .project import project


def job():
    cache.invalidate("report")
    return cache.get_or_set("report", lambda: "from the job", 600), cache.drain()


@project("django_rq", apps=["django_rq"], RQ_QUEUES={"default": {"USE_REDIS_CACHE": "default"}})
def test_an_rq_worker_forks_and_leaves_our_pools_alone(relay):
    import django_rq
    from redis.client import PubSub

    # If its listener wakes before it is told to stop, an RQ worker's exit waits out the listener's minute of sleep.
    listen = PubSub.run_in_thread
    PubSub.run_in_thread = lambda self, **options: listen(self, **options | {"sleep_time": 0.1})
    cache.set("report", "old")
    queued = django_rq.enqueue(job)
    django_rq.get_worker().work(burst=True, logging_level="WARNING")
    assert queued.return_value() == ("from the job", True)
    assert cache.get("report") == "from the job"
    # RQ has raised the raw pool's timeout to minutes. Ours must still give up.
    relay.swallowing = True
    assert cache.get_or_set("report", lambda: "loaded", 60) == "loaded"


@project("health_check", apps=["health_check"])
def test_health_check_leaks_no_connection_and_reports_an_outage(relay):
    from django_redis import get_redis_connection
    from health_check.checks import Cache
    from health_check.exceptions import ServiceReturnedUnexpectedResult

    def connections():
        return get_redis_connection().info("clients")["connected_clients"]

    before = connections()
    for _ in range(20):
        asyncio.run(Cache().run())
    eventually(lambda: connections() <= before + 2)
    with cut_off(relay):
        for _ in range(2):
            with pytest.raises(ServiceReturnedUnexpectedResult, match="Connection Error"):
                asyncio.run(Cache().run())
            breaker_opens(caches["default"])


@project(
    "django_prometheus",
    apps=["django_prometheus"],
    MIDDLEWARE=[f"django_prometheus.middleware.Prometheus{when}Middleware" for when in ("Before", "After")],
)
def test_django_prometheus_exports_its_cache_counters_as_before(relay):
    from django.test import Client
    from django_prometheus.exports import ExportToDjangoView

    from django_resicache.contrib import prometheus

    from .project import mount

    prometheus.install(django_prometheus_names=True)
    mount(ExportToDjangoView)
    cache.get("key")
    cache.set("key", "value")
    cache.get("key")
    exported = Client().get("/").content.decode()
    for name, count in {"get": 2, "get_hits": 1, "get_misses": 1}.items():
        assert f'django_cache_{name}_total{{backend="redis"}} {count}.0' in exported
