"""Connections, threads, memory and round trips stay bounded, and no reply reaches the wrong caller."""

import asyncio
import contextvars
import gc
import os
import threading
import tracemalloc
from itertools import pairwise

import pytest
import redis
from asgiref.sync import async_to_sync
from django.core.cache import caches
from django.db import connections as databases

from tests.support.callers import Loader, in_thread, runtime_of
from tests.support.servers import eventually


def request(key):
    cache = caches.create_connection("default")
    assert cache.get_or_set(key, Loader()) == cache.get(key) == "loaded"
    cache.close()


async def arequest(key):
    cache = caches.create_connection("default")
    assert await cache.aget_or_set(key, Loader()) == await cache.aget(key) == "loaded"
    await cache.aclose()


SERVERS = {
    "a thread each": lambda key, loop: in_thread(request, key).result(10),
    "async_to_sync": lambda key, loop: async_to_sync(arequest)(key),
    "a loop each": lambda key, loop: asyncio.run(arequest(key)),
    "one loop": lambda key, loop: asyncio.run_coroutine_threadsafe(arequest(key), loop).result(10),
}


@pytest.mark.parametrize("serve", SERVERS.values(), ids=SERVERS)
def test_connections_and_threads_level_off(backend, server, loop, serve):
    # On Python 3.10 with asgiref 3.9, looking for an unused alias leaves a cycle that holds one of asgiref's threads.
    databases.all()
    connections, threads = len(server.client.client_list()), threading.active_count()
    gc.disable()  # Or a collection could hide a leak.
    try:
        for number in range(500):
            serve(str(number % 50), loop)
        eventually(lambda: len(server.client.client_list()) <= connections + 4)
        eventually(lambda: threading.active_count() <= threads + 4)
    finally:
        gc.enable()


async def every_kind_of_call(cache):
    await cache.aget_or_set("k", Loader(), tags=["tag"])
    await cache.aset("k", "v")
    await cache.ainvalidate("k")
    await cache.ainvalidate_tags("tag")
    await cache.adelete("k")


@pytest.mark.databases("default")
def test_a_thread_that_serves_many_requests_gathers_no_context_variables(backend, database):
    """asgiref copies them back from each `async_to_sync`, and visits them all at every later switch."""

    def variables_after(requests):
        for _ in range(requests):
            request("k")
            async_to_sync(every_kind_of_call)(backend)
        return len(contextvars.copy_context())

    assert variables_after(3) == variables_after(20)


def test_two_aliases_on_one_url_keep_their_own_timeouts(make_cache, drive, relay):
    hasty, retrying = (drive(make_cache(location=relay.url, SOCKET_TIMEOUT=seconds)) for seconds in (0.5, 30))
    retrying.set("k", "v")
    with relay.replies_held() as held:
        waiting = in_thread(retrying.get, "k")
        assert held.wait(10)
        with pytest.raises(redis.TimeoutError):
            hasty.get("k")
    assert waiting.result(10) == "v"
    pools = [cache.client.get_client().connection_pool for cache in (hasty, retrying)]
    assert [pool.connection_kwargs["socket_timeout"] for pool in pools] == [0.5, 30]


def test_a_cancelled_read_leaves_its_reply_to_nobody(make_cache, relay):
    cache = make_cache(location=relay.url)

    async def main():
        await cache.aset_many({"a": "a's", "b": "b's"})
        with relay.replies_held() as held:
            first = asyncio.create_task(cache.aget("a"))
            assert await asyncio.to_thread(held.wait, 10)
            first.cancel()
            with pytest.raises(asyncio.CancelledError):
                await first
        return await cache.aget("b")

    assert asyncio.run(main()) == "b's"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_parent_and_child_get_their_own_replies_after_a_fork(backend):
    def reads_its_own(name):
        return all(backend.get_or_set(name, Loader(name)) == backend.get(name) == name for _ in range(200))

    assert reads_its_own("parent")
    if not (child := os.fork()):
        status = 1
        try:
            status = int(not (reads_its_own("child") and backend.counters()["load"] == 1))
            runtime_of(backend).close()
            gc.collect()
        finally:
            os._exit(status)
    assert reads_its_own("parent")
    assert os.waitpid(child, 0)[1] == 0
    assert reads_its_own("parent")


def test_memory_does_not_grow_with_the_keys_seen(cache):
    def held_after(numbers):
        for key in map(str, numbers):
            cache.get_or_set(key, lambda: "v")
            cache.get(f"template.cache.{key}")
            cache.invalidate(key)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        # A leak shows in every stretch. A loop's cancelled timers, which come and go, don't.
        held = [held_after(range(start, start + 300)) for start in range(0, 1200, 300)]
        assert min(after - before for before, after in pairwise(held)) < 300 * 40  # Less than one small object a key.
    finally:
        tracemalloc.stop()


HITS = {
    "get": lambda cache: cache.get("k"),
    "get_or_set": lambda cache: cache.get_or_set("k", Loader()),
    "get_many": lambda cache: cache.get_many(["k", "j"])["j"],
    "get_or_set_many": lambda cache: cache.get_or_set_many(["k", "j"], dict)["j"],
    "a fragment": lambda cache: cache.get("template.cache.k"),
}


@pytest.mark.parametrize("hit", HITS.values(), ids=HITS)
def test_a_fresh_hit_is_one_round_trip(make_cache, drive, relay, hit):
    cache = drive(make_cache(location=relay.url))
    cache.set_many(dict.fromkeys(["k", "j", "template.cache.k"], "v"))
    hit(cache)
    with relay.recorded() as requests:
        assert hit(cache) == "v"
    assert len(requests) == 1
