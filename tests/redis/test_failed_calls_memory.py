"""A failed call lets go of its value at once, without the cycle collector."""

import asyncio
import gc
import logging
import sys
import weakref
from contextlib import ExitStack, suppress
from functools import partial

import pytest
import redis
from django.db import connections

from tests.support.outages import cut_off, no_patience
from tests.support.relay import Relay
from tests.support.servers import HOST, eventually


class Value:
    """Stands for a large value, and for whatever else the caller's frame holds."""


def fail(value):
    raise LookupError


CALLS = {
    "get": lambda cache, value: cache("get")("k", value),
    "get_many": lambda cache, value: cache("get_many")(["k", "j"]),
    "set": lambda cache, value: cache("set")("k", value),
    "tagged set": lambda cache, value: cache("set")("k", value, tags="t"),
    "set_many": lambda cache, value: cache("set_many")({"k": value, "j": value}),
    "add": lambda cache, value: cache("add")("k", value),
    "incr": lambda cache, value: cache("incr")("k", ignore_key_check=True),
    "touch": lambda cache, value: cache("touch")("k"),
    "delete": lambda cache, value: cache("delete")("k"),
    "clear": lambda cache, value: cache("clear")(),
    "keys": lambda cache, value: cache("keys")("*"),
    "invalidate": lambda cache, value: cache("invalidate")("k"),
    "invalidate_tags": lambda cache, value: cache("invalidate_tags")("t"),
    "get_or_set": lambda cache, value: cache("get_or_set")("k", lambda: value),
    "get_or_set with a value": lambda cache, value: cache("get_or_set")("k", value),
    "get_or_set_many": lambda cache, value: cache("get_or_set_many")(["k"], lambda keys: {"k": value}),
    "a loader that raises": lambda cache, value: cache("get_or_set")("f", partial(fail, value), stale_if_error=9),
    "a fragment's get": lambda cache, value: cache("get")("template.cache.k", value),
    "a fragment's set": lambda cache, value: cache("set")("template.cache.k", value),
}
# On Python 3.10, `sync_to_async` makes a cycle of its own, whether or not the call fails.
WITH_SYNC_LOADER = ("get_or_set", "get_or_set_many", "a loader that raises")


def refused(server, stack):
    server.kill()
    return {"location": server.url}


def closed_by_a_proxy(server, stack):
    relay = stack.enter_context(Relay(server.port))
    stack.enter_context(cut_off(relay))
    return {"location": relay.url}


def frozen(server, stack):
    stack.enter_context(server.frozen())
    return {"location": server.url, "SOCKET_TIMEOUT": 0.02, "FALLBACK_AFTER": 0.02, "PROTECT": False}


def away_for_long(server, stack):
    return refused(server, stack) | {"SOCKET_TIMEOUT": 0.02}


def wrong_password(server, stack):
    server.client.config_set("requirepass", "right")
    return {"location": f"redis://:wrong@{HOST}:{server.port}/0"}


def no_password(server, stack):
    server.client.config_set("requirepass", "right")
    return {"location": server.url}


def no_such_database(server, stack):
    return {"location": f"redis://{HOST}:{server.port}/99"}


def out_of_memory(server, stack):
    server.client.config_set("maxmemory", 1)
    return {"location": server.url}


def at_maxclients(server, stack):
    server.client.config_set("maxclients", 1)
    return {"location": server.url}


def dead_shards(server, stack):
    server.kill()
    shards = {"location": [server.url, server.url + "1"], "CLIENT_CLASS": "django_redis.client.ShardClient"}
    return shards | {"SOCKET_TIMEOUT": 0.02}


def dead_cluster(server, stack):
    return refused(server, stack) | {"CLUSTER": True}


FAULTS = [
    *(refused, closed_by_a_proxy, frozen, away_for_long, wrong_password, no_password, no_such_database),
    *(out_of_memory, at_maxclients, dead_shards, dead_cluster),
]


def call_sync(backend, call):
    connections.all()  # On Python 3.10, asking Django for one that it has not built makes a cycle inside asgiref.
    value = Value()
    with suppress(redis.RedisError, LookupError):
        call(partial(getattr, backend), value)
    return weakref.ref(value)


async def call_async(backend, call):
    connections.all()
    value = Value()
    with suppress(redis.RedisError, LookupError):
        await call(lambda name: getattr(backend, "a" + name), value)
    return weakref.ref(value)


@pytest.fixture
def no_collector():
    logging.disable()  # pytest keeps each record, and so its error.
    gc.disable()
    yield
    gc.enable()
    logging.disable(logging.NOTSET)


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("ignore", [False, True], ids=["raising", "ignoring"])
@pytest.mark.parametrize("driver", ["sync", "async"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_call_frees_its_value(make_cache, start_server, loop, fault, driver, ignore):
    with ExitStack() as stack:
        settings = fault(start_server(), stack)
        if "SOCKET_TIMEOUT" not in settings:
            stack.enter_context(no_patience())
        backend, values = make_cache(IGNORE_EXCEPTIONS=ignore, **settings), {}
        for name, call in CALLS.items():
            if driver == "sync":
                values[name] = call_sync(backend, call)
            elif sys.version_info >= (3, 11) or name not in WITH_SYNC_LOADER:
                values[name] = asyncio.run_coroutine_threadsafe(call_async(backend, call), loop).result(30)
        with suppress(AssertionError):  # Another thread may be about to let go.
            eventually(lambda: not any(value() for value in values.values()), 4)
        assert [name for name, value in values.items() if value()] == []


def test_the_error_that_a_caller_was_handling_keeps_its_traceback(make_cache, relay):
    cache = make_cache(location=relay.url)
    try:
        raise OSError("the site's own")
    except OSError as error:
        with cut_off(relay), pytest.raises(redis.ConnectionError):
            cache.get("k")
        kept = error.__traceback__
    assert kept is not None


def test_a_redis_error_from_a_loader_keeps_the_loaders_frames(cache):
    def load():
        raise redis.ConnectionError("the site's own")

    with pytest.raises(redis.ConnectionError) as caught:
        cache.get_or_set("k", load)
    assert caught.traceback[-1].name == "load"
