"""One set of events feeds signals, logs, Prometheus and OpenTelemetry."""

import asyncio
import gc
import logging
import os
import re
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from redis.exceptions import ResponseError

from django_resicache._core import events
from django_resicache.contrib import opentelemetry, prometheus
from django_resicache.signals import cache_event
from tests import ROOT

from .support.callers import runtime_of
from .support.outages import breaker_opens, cut_off, recovers
from .support.servers import eventually

SESSION = "k3v9x0q2m7c4b8n1z5l6j0h2g4f7d9s1"


@pytest.fixture
def connect():
    connected = []

    def connect(receiver, sender=None):
        cache_event.connect(receiver, sender)
        connected.append((receiver, sender))

    yield connect
    for receiver, sender in connected:
        cache_event.disconnect(receiver, sender)
    assert not events.listeners


@pytest.fixture
def registry():
    registry = CollectorRegistry()
    uninstall = prometheus.install(registry, django_prometheus_names=True)
    yield registry
    uninstall()


def counts(backend):
    return runtime_of(backend).events.counts


def test_the_manual_lists_every_event():
    page = (ROOT / "docs/observability.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| ([A-Z]*) ?\| (.+) \|$", page, re.MULTILINE)
    assert rows == [
        (name, logging.getLevelName(level) if level else "", meaning)
        for name, (level, meaning) in events.CATALOGUE.items()
    ]


def test_a_receiver_gets_the_events_of_its_sender(cache, connect):
    names, loads = [], []
    connect(lambda sender, **kwargs: names.append(sender))
    connect(lambda event, **kwargs: loads.append(event), "".join(["lo", "ad"]))
    for _ in range(2):
        cache.get_or_set("report", lambda: "value")
    assert names == ["miss", "load", "hit"]
    assert [(event.alias, event.key, event.seconds >= 0) for event in loads] == [("default", ":1:report", True)]


def test_a_misspelt_sender_is_refused():
    with pytest.raises(ValueError, match="breaker_opened"):
        cache_event.connect(lambda **kwargs: None, sender="breaker_open")


def test_a_collected_receiver_stops_costing_anything(backend):
    cache_event.connect(lambda **kwargs: None)
    gc.collect()
    backend.get("key")
    assert not events.listeners


def test_receivers_that_raise_break_nothing(cache, backend, connect, caplog):
    seen = []
    connect(lambda **kwargs: 1 / 0, "miss")
    connect(lambda **kwargs: {}["missing"], "miss")
    connect(lambda sender, **kwargs: seen.append(sender), "miss")
    assert [cache.get_or_set(f"key{n}", lambda: "value") for n in range(20)] == ["value"] * 20
    assert (len(seen), counts(backend)["listener_failed"], len(caplog.records)) == (20, 40, 1)


def test_a_receiver_may_use_the_cache(cache, backend, connect):
    seen = []
    connect(lambda **kwargs: seen.append(backend.get_or_set("own", lambda: "inner")))
    assert cache.get_or_set("key", lambda: "outer") == "outer"
    assert seen == ["inner", "inner"]


def test_async_receivers_are_reached_and_may_use_the_cache_or_raise(cache, backend, connect):
    seen = []

    async def reads(event, **kwargs):
        seen.append((event.name, await backend.aget("absent")))

    async def raises(**kwargs):
        await asyncio.sleep(0)
        raise RuntimeError

    connect(raises, "miss")
    connect(reads, "miss")
    assert cache.get("key") is None
    eventually(lambda: seen and counts(backend)["listener_failed"])
    assert (seen, counts(backend)["listener_failed"]) == ([("miss", None)], 1)


def test_an_ignored_error_reaches_receivers(make_cache, relay, connect):
    cache, seen = make_cache(location=relay.url, IGNORE_EXCEPTIONS=True), []
    connect(lambda event, **kwargs: seen.append(event.name), "redis_error")
    with cut_off(relay):
        assert cache.get("key") is None
    assert seen == ["redis_error"]


def test_an_outage_under_load_logs_a_few_lines_and_no_secret(make_cache, relay, caplog):
    caplog.set_level(logging.INFO, "django_resicache")
    cache = make_cache(location=relay.url.replace("//", "//default:hunter2@"))
    with cut_off(relay):
        for n in range(1000):
            assert cache.get_or_set(f"{SESSION}:{n}", lambda: "private value") == "private value"
            cache.invalidate(f"{SESSION}:{n}")
        breaker_opens(cache)
    recovers(cache)
    eventually(lambda: "a server is back" in caplog.text)
    logged = [record.event for record in caplog.records]
    assert logged.count("breaker_opened") == logged.count("breaker_closed") == 1
    assert len(logged) <= 5
    assert not re.search(f"hunter2|private value|{SESSION}", caplog.text)


@pytest.mark.parametrize("prefix", ["django.contrib.sessions.cache", "." * 168])
def test_damaged_entries_log_a_few_lines_without_their_content(backend, server, caplog, prefix):
    for n in range(50):
        server.client.set(backend.make_key(f"{prefix}{SESSION}:{n}"), b"private value")
        assert backend.get(f"{prefix}{SESSION}:{n}") is None
    assert [record.event for record in caplog.records] == ["undecodable"] * 5
    assert not re.search(f"private value|{SESSION[:9]}", caplog.text)


def test_an_error_s_text_is_logged_without_arguments_or_session_keys(caplog):
    quoted = ResponseError("unknown command 'EVAL', with args beginning with: 'private value'")
    events.Events("default").emit("misconfigured", error=quoted)
    events.Events("default").emit("redis_error", error=ResponseError(f"no access to the '{SESSION}' key"))
    assert "unknown command 'EVAL'" in caplog.text
    assert not re.search(f"private value|{SESSION}", caplog.text)


def test_prometheus_counts_once_and_has_no_key_in_a_label(cache, registry):
    prometheus.install(registry)
    for n in range(30):
        cache.get_or_set(f"product{n % 10}", lambda: "value")
    sample = registry.get_sample_value
    assert sample("resicache_events_total", {"cache": "default", "event": "hit"}) == 20
    assert sample("resicache_event_seconds_count", {"cache": "default", "event": "load"}) == 10
    familiar = [sample(f"django_cache_get{name}_total", {"backend": "redis"}) for name in ("", "_hits", "_misses")]
    assert familiar == [30, 20, 10]
    assert sample("resicache_open_breakers", {"cache": "default"}) == 0
    assert b"product" not in generate_latest(registry)


def test_prometheus_gauges_follow_an_outage(make_cache, relay, registry):
    cache = make_cache(location=relay.url, IGNORE_EXCEPTIONS=True)

    def gauges():
        cache.get_or_set("key", lambda: "value")
        names = ("resicache_open_breakers", "resicache_journal_depth")
        return [registry.get_sample_value(name, {"cache": "default"}) for name in names]

    with cut_off(relay):
        cache.delete_pattern("product:*")
        eventually(lambda: gauges() == [1, 1])
    eventually(lambda: gauges() == [0, 0])


def test_prometheus_adds_up_several_processes(server, tmp_path):
    script = f"""
from django.conf import settings
settings.configure(CACHES={{"default": {{"BACKEND": "django_resicache.cache.ResiCache", "LOCATION": "{server.url}"}}}})
from django.core.cache import cache
from django_resicache.contrib import prometheus
prometheus.install()
cache.get("key")
"""
    environment = os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    children = [subprocess.Popen([sys.executable, "-c", script], env=environment) for _ in range(2)]
    assert [child.wait() for child in children] == [0, 0]
    registry = CollectorRegistry()
    MultiProcessCollector(registry, str(tmp_path))
    assert registry.get_sample_value("resicache_events_total", {"cache": "default", "event": "miss"}) == 2
    assert registry.get_sample_value("resicache_journal_depth", {"cache": "default"}) == 0


def test_opentelemetry_gets_metrics_and_a_span_under_the_caller_s(cache):
    reader, spans, tracing = InMemoryMetricReader(), InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    metering = MeterProvider([reader])
    opentelemetry.install(metering, tracing)
    uninstall = opentelemetry.install(metering, tracing)
    try:
        with tracing.get_tracer("site").start_as_current_span("request"):
            for _ in range(3):
                cache.get_or_set("product", lambda: "value")
    finally:
        uninstall()
    cache.get("product")
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    assert {p.attributes["event"]: p.value for p in points["resicache.events"]} == {"miss": 1, "load": 1, "hit": 2}
    [duration] = points["resicache.event.duration"]
    assert (duration.count, duration.explicit_bounds[0]) == (1, 0.005)
    assert [point.value for point in points["resicache.open_breakers"]] == [0]
    load, request = spans.get_finished_spans()
    assert (load.name, dict(load.attributes)) == ("resicache load", {"cache": "default"})
    assert load.parent.span_id == request.context.span_id


def test_the_manual_s_examples_run(server):
    page = (ROOT / "docs/observability.md").read_text()
    caches = {"default": {"BACKEND": "django_resicache.cache.ResiCache", "LOCATION": server.url}}
    script = [
        *re.findall(r"```python\n(.*?)```", page, re.DOTALL),
        "import django, django.conf, django.core.cache, prometheus_client",
        f"django.conf.settings.configure(CACHES={caches!r}, LOGGING=LOGGING); django.setup()",
        "django.core.cache.cache.get('key'); print(prometheus_client.generate_latest().decode())",
    ]
    output = subprocess.check_output([sys.executable, "-c", "\n".join(script)], text=True)
    assert 'resicache_events_total{cache="default",event="miss"} 1.0' in output
