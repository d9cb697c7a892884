"""Sentry and the debug toolbar replace methods on each backend, and must see protected calls through them."""

import asyncio

import pytest
from django.core.cache import cache, caches
from django.http import HttpResponse
from django.test import Client

from tests.support.outages import cut_off

from .project import mount, project


def start_sentry():
    """Gives a function that makes a call, and tells its result and whether each of its cache spans was a hit."""
    import sentry_sdk
    from sentry_sdk.integrations.django import DjangoIntegration
    from sentry_sdk.transport import Transport

    envelopes = []

    class InMemory(Transport):
        def capture_envelope(self, envelope):
            envelopes.append(envelope)

    integrations = [DjangoIntegration(cache_spans=True)]
    sentry_sdk.init(transport=InMemory(), traces_sample_rate=1, integrations=integrations, default_integrations=False)

    def traced(call, *args):
        sentry_sdk.flush()
        envelopes.clear()
        with sentry_sdk.start_span(name="request"):
            result = call(*args)
        sentry_sdk.flush()
        items = [item for envelope in envelopes for item in envelope.items if item.type == "span"]
        spans = [span["attributes"] for item in items for span in item.payload.json["items"]]
        return result, [span["cache.hit"]["value"] for span in spans if "cache.hit" in span]

    return traced


def by_length(keys):
    return {key: len(key) for key in keys}


@project("sentry_sdk")
def test_sentry_sees_each_protected_call_as_one_hit_or_miss(relay):
    from django_resicache.decorators import cache_page, cached

    traced = start_sentry()
    mount(cache_page(60)(lambda request: HttpResponse("page")))
    for call, result in [
        (lambda: cache.get_or_set("loaded", lambda: "value", 60), "value"),
        (lambda: cache.get_or_set("none", lambda: None, 60), None),
        (lambda: cache.get_or_set("given", "value", 60), "value"),
        (lambda: cache.get_or_set_many(iter(["a", "bb"]), by_length, 60), {"a": 1, "bb": 2}),
        (lambda: asyncio.run(cache.aget_or_set("async", lambda: "value", 60)), "value"),
        (lambda: asyncio.run(cache.aget_or_set_many(["ccc"], by_length, 60)), {"ccc": 3}),
        (cached(60)(answer), 42),
    ]:
        assert [traced(call), traced(call)] == [(result, [False]), (result, [True])]
    assert traced(lambda: Client().get("/").content)[1][-1] is False
    assert traced(lambda: Client().get("/").content) == (b"page", [True])


def answer():
    return 42


@project("sentry_sdk")
def test_sentry_adds_no_round_trip(relay):
    traced = start_sentry()
    cache.get_or_set("key", answer, 60)
    relay.recording = True
    assert traced(cache.get_or_set, "key", answer, 60) == (42, [True])
    assert len(relay.requests) == 1


@project("sentry_sdk", options={"LOCAL": True})
def test_under_sentry_the_local_tier_still_answers(relay):
    from tests.support.servers import eventually

    traced = start_sentry()
    eventually(lambda: cache.get_or_set("key", answer, 60) and cache.counters().get("local_hit"))
    assert traced(cache.get_or_set, "key", answer, 60) == (42, [True])


@project("sentry_sdk")
def test_under_sentry_a_loader_still_raises_and_answers_in_an_outage(relay):
    traced = start_sentry()
    with pytest.raises(StopIteration):
        traced(cache.get_or_set, "key", iter(()).__next__, 60)
    assert traced(cache.get_or_set, "key", answer, 60) == (42, [False])
    with cut_off(relay):
        assert traced(cache.get_or_set, "key", lambda: "loaded", 60) == ("loaded", [False])


@project("debug_toolbar", apps=["django.contrib.staticfiles", "debug_toolbar"])
def test_the_toolbar_lists_each_protected_call_once(relay):
    from debug_toolbar.toolbar import DebugToolbar
    from django.test import RequestFactory

    from django_resicache.decorators import cached

    request = RequestFactory().get("/")
    panel = DebugToolbar(request, lambda request: HttpResponse()).get_panel_by_id("CachePanel")
    panel.enable_instrumentation()
    cache.get_or_set_many(["a"], by_length, 60)
    assert cache.get_or_set_many(["a", "bb", "ccc"], by_length, 60) == {"a": 1, "bb": 2, "ccc": 3}
    assert (panel.hits, panel.misses) == (1, 3)
    assert cache.get_or_set("key", answer, 60) == cached(60)(answer)() == 42
    assert [call["name"] for call in panel.calls] == ["get_many", "get_many", "get_or_set", "get"]
    panel.generate_stats(request, HttpResponse())
    assert "get_or_set" in panel.content


@project("sentry_sdk", apps=["tests.shop"])
def test_sentry_sees_a_cached_manager(relay):
    from tests.shop.models import Product
    from tests.support.rows import cached

    traced = start_sentry()
    del caches["default"]  # `migrate` has made it, and Sentry sees only the backends that are made after it starts.
    assert [traced(lambda: cached(Product, pk=1)) for _ in range(2)] == [(None, [False]), (None, [True])]
