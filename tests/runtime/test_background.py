"""`EARLY_EXPIRATION: "background"`: no caller waits for a reload, which still sees the caller's world."""

import asyncio
import threading
from contextvars import ContextVar, copy_context

import pytest
from asgiref.local import Local
from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async
from django.contrib.auth.models import Group
from django.db import connections, transaction
from django.utils import timezone, translation

from django_resicache._runtime import background
from django_resicache.decorators import cached
from tests.support.callers import Loader, make_due
from tests.support.servers import eventually

tenant, local = ContextVar("tenant", default=None), Local()


@pytest.fixture
def backend(make_cache):
    return make_cache("default", EARLY_EXPIRATION="background")


@pytest.fixture(params=["sync", "async", "async loader", "async_to_sync", "async_to_sync, async loader"])
def request_for(request, backend, loop):
    """Makes one request, which has ended when this returns. `prepare` stands for its middleware."""

    def call(key, loader, prepare=lambda: None, **options):
        async def aloader():
            return await sync_to_async(loader)()

        async def view():
            prepare()
            return await backend.aget_or_set(key, aloader if "loader" in request.param else loader, 60, **options)

        async def asgi():
            async with ThreadSensitiveContext():
                return await view()

        def wsgi():
            prepare()
            return backend.get_or_set(key, loader, 60, **options)

        if request.param.startswith("async_to_sync"):
            return copy_context().run(async_to_sync(view))
        if request.param == "sync":
            return copy_context().run(wsgi)
        return asyncio.run_coroutine_threadsafe(asgi(), loop).result(10)

    return call


def store_due(backend, key, **options):
    backend.get_or_set(key, lambda: "old", 60, **options)
    make_due(backend, key)


def test_nobody_waits_for_the_one_reload(backend, other, request_for):
    store_due(backend, "k")
    loader = Loader("new", gated=True)
    assert request_for("k", loader) == "old"
    assert loader.entered.wait(10)
    assert [request_for("k", loader) for _ in range(5)] == ["old"] * 5
    assert other.get_or_set("k", loader, 60, early_expiration="background") == "old"
    assert other.drain()
    loader.go.set()
    assert backend.drain()
    assert (backend.get("k"), loader.calls) == ("new", 1)
    assert backend.ttl("k") > 45


def test_a_miss_is_loaded_by_its_caller(request_for):
    assert request_for("k", Loader()) == "loaded"


def test_the_reload_has_the_callers_language_time_zone_and_tenant(backend, request_for):
    def middleware():
        translation.activate("de")
        timezone.activate("Asia/Tokyo")
        tenant.set("acme")
        local.schema = "acme_schema"

    def loader():
        return translation.get_language(), timezone.get_current_timezone_name(), tenant.get(), local.schema

    store_due(backend, "k")
    assert request_for("k", loader, middleware) == "old"
    assert backend.drain()
    assert backend.get("k") == ("de", "Asia/Tokyo", "acme", "acme_schema")


def test_one_reloads_context_does_not_reach_the_next(backend, request_for):
    for key in ("first", "second"):
        store_due(backend, key)
    request_for("first", lambda: (translation.activate("de"), tenant.set("acme")) and "done")
    assert backend.drain()
    request_for("second", lambda: (translation.get_language(), tenant.get()))
    assert backend.drain()
    assert backend.get_many(["first", "second"]) == {"first": "done", "second": ("en-us", None)}


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("fails", [False, True])
def test_the_reload_has_its_own_database_connection_and_closes_it(backend, request_for, monkeypatch, fails):
    callers, used = connections["default"], []
    # Django never closes an in-memory database. The caller's connection is enough to keep this one.
    monkeypatch.setattr(type(callers), "is_in_memory_db", lambda self: self is callers)

    def loader():
        used.append((Group.objects.count(), connections["default"]))
        return Loader(KeyError() if fails else "new")()

    Group.objects.create(name="committed")
    store_due(backend, "k")
    request_for("k", loader)
    assert backend.drain()
    ((count, connection),) = used
    assert count == 1
    assert connection is not callers
    assert connection.connection is None
    assert callers.connection is not None


def test_a_failed_reload_is_logged_and_the_value_stands(backend, request_for, caplog):
    store_due(backend, "k")
    loader = Loader(KeyError("database down"))
    for _ in range(3):
        assert request_for("k", loader) == "old"
        assert backend.drain()
    assert loader.calls == backend.counters()["early_reload_failed"] == 1
    assert "database down" in caplog.text


@pytest.mark.parametrize("drop", ["invalidate_tags", "invalidate"])
def test_an_invalidation_beats_the_reload(backend, other, request_for, drop):
    store_due(backend, "k", tags="k")
    loader = Loader("outdated", gated=True)
    request_for("k", loader, tags="k")
    assert loader.entered.wait(10)
    getattr(other, drop)("k")
    loader.go.set()
    assert backend.drain()
    assert request_for("k", Loader("new"), tags="k") == "new"


def test_running_and_queued_reloads_are_bounded(backend, request_for, monkeypatch):
    monkeypatch.setattr(background, "QUEUE_SIZE", background.WORKERS + 2)
    keys, entered, go = list(map(str, range(background.QUEUE_SIZE + 3))), [], threading.Event()
    for key in keys:
        store_due(backend, key)
    assert {request_for(key, lambda: entered.append(1) or go.wait(30)) for key in keys} == {"old"}
    eventually(lambda: len(entered) >= background.WORKERS)
    assert not backend.drain(0.05)
    running = len(entered)
    go.set()
    assert backend.drain()
    assert (running, len(entered)) == (background.WORKERS, background.QUEUE_SIZE)
    assert backend.counters()["background_dropped"] == 3


def test_a_loop_that_ends_does_not_wait_for_its_reload(backend):
    async def request():
        entered = asyncio.Event()

        async def never():
            entered.set()
            await asyncio.Event().wait()

        value = await backend.aget_or_set("k", never, 60)
        await asyncio.wait_for(entered.wait(), 10)
        return value

    store_due(backend, "k")
    assert asyncio.run(request()) == "old"
    assert backend.drain()
    assert backend.get("k") == "old"


def test_a_function_can_ask_for_it_alone(make_cache):
    cache, loader = make_cache("default"), Loader("old")
    function = cached(60, name="f", early_expiration="background")(lambda: loader())
    function()
    make_due(cache, function.key())
    loader.value = "new"
    assert function() == "old"
    assert cache.drain()
    assert function() == "new"


@pytest.mark.django_db(transaction=True)
def test_the_reload_is_no_part_of_the_requests_transaction(backend):
    def loader():
        backend.invalidate("other")  # It must not be repeated when the request commits.
        return connections["default"].in_atomic_block

    store_due(backend, "k")
    with transaction.atomic():
        Group.objects.create(name="draft")
        backend.get_or_set("k", loader, 60)
        assert backend.drain()
        backend.set("other", "kept")
    assert backend.get_many(["k", "other"]) == {"k": False, "other": "kept"}


def test_a_reload_whose_argument_has_changed_is_not_stored(backend):
    gate = Loader()

    @cached(60, name="search")
    def search(filters):
        gate()
        return filters["page"]

    filters = {"page": 1}
    search(filters)
    make_due(backend, search.key(filters))
    gate.go.clear()
    search(filters)
    filters["page"] = 2
    gate.go.set()
    assert backend.drain()
    assert backend.get(search.key({"page": 1})) == 1


def test_a_database_that_the_caller_has_not_opened_is_not_asked(backend, monkeypatch):
    attempts, unused = [], connections["postgres"].copy()
    unused.settings_dict["NAME"] = "never asked"
    monkeypatch.setattr(unused, "ensure_connection", lambda: attempts.append(1) or 1 / 0)
    original, connections["postgres"] = connections["postgres"], unused
    try:
        store_due(backend, "k")
        assert backend.get_or_set("k", Loader("new"), 60) == "old"
        assert backend.drain()
    finally:
        connections["postgres"] = original
    assert (backend.get("k"), attempts) == ("new", [])
