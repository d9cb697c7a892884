"""Protected calls as a site makes them: from real threads, tasks and processes."""

import asyncio
import json
import subprocess
import sys
import threading
import time

import pytest
import redis

from tests.support.callers import Loader, entry_of, in_thread, lease_name, make_due, raw_client
from tests.support.servers import eventually


class Removable:
    pass


def slow():
    time.sleep(0.015)  # Longer than a quick load.
    return "slow"


def test_a_burst_on_a_cold_key_loads_once_and_shares_no_object(backend, other, drive):
    loader = Loader(["value"], gated=True)
    calls = [in_thread(drive(cache).get_or_set, "k", loader) for cache in (backend, other) * 8]
    eventually(lambda: backend.counters()["miss"] + other.counters()["miss"] == 16)
    loader.go.set()
    values = [call.result(20) for call in calls]
    assert (values, loader.calls) == ([["value"]] * 16, 1)
    assert len(set(map(id, values))) == 16


def test_a_burst_of_tasks_awaits_an_async_loader_once(backend):
    loads = []

    async def load():
        loads.append(1)
        while backend.counters()["miss"] < 200:
            await asyncio.sleep(0.005)
        return "v"

    async def burst():
        return await asyncio.gather(*(backend.aget_or_set("k", load, wait_timeout=30) for _ in range(200)))

    assert (asyncio.run(burst()), loads) == (["v"] * 200, [1])


def test_either_driver_takes_an_async_loader(cache):
    async def load(keys=None):
        return dict.fromkeys(keys, "v") if keys else "v"

    assert cache.get_or_set("a", load) == cache.get_or_set("b", lambda: load()) == "v"
    assert cache.get_or_set_many(["c"], load) == {"c": "v"}
    assert cache.get_many("abc") == dict.fromkeys("abc", "v")


def test_jitter_only_shortens_timeouts(cache):
    keys = [str(number) for number in range(50)]
    cache.get_or_set_many(keys, lambda missing: dict.fromkeys(missing, slow()), 1000)
    timeouts = {entry_of(cache, key).timeout_ms for key in keys}
    assert len(timeouts) > 25
    assert 900_000 <= min(timeouts) <= max(timeouts) <= 1_000_000


def test_no_early_expiration_means_no_jitter(cache):
    cache.get_or_set("k", slow, 1000, early_expiration=None)
    assert (entry_of(cache, "k").timeout_ms, entry_of(cache, "k").window_ms) == (1_000_000, 0)


def test_a_quick_load_keeps_its_exact_timeout(cache):
    def load_was_quick():
        cache.delete("k")
        cache.get_or_set("k", lambda: "token", 1000)
        return entry_of(cache, "k").load_ms < 10

    eventually(load_was_quick)
    assert (entry_of(cache, "k").timeout_ms, entry_of(cache, "k").window_ms) == (1_000_000, 0)


@pytest.mark.parametrize(("timeout", "cap"), [(1000, 60), (None, 60), (20, 20)])
def test_none_is_cached_for_a_short_time(cache, timeout, cap):
    loader = Loader(None)
    assert [cache.get_or_set("k", loader, timeout), cache.get_or_set("k", loader, timeout)] == [None, None]
    assert loader.calls == 1
    assert cap * 0.7 < cache.ttl("k") <= cap


def test_a_timeout_of_zero_stores_nothing(cache):
    assert (cache.get_or_set("k", Loader(), 0), cache.has_key("k")) == ("loaded", False)


def test_a_bulk_loader_is_asked_only_for_what_is_missing_and_only_once(cache):
    asked = []
    cache.set("hit", 1)

    def load(keys):
        asked.append(keys)
        return {"miss": 2, "none": None, "unasked": 3}

    for _ in range(2):
        found = cache.get_or_set_many(["miss", "hit", "absent", "none", "miss"], load)
        assert list(found.items()) == [("miss", 2), ("hit", 1), ("none", None)]
    assert cache.get_or_set_many([], load) == {}
    assert asked == [["miss", "absent", "none"]]
    assert (cache.has_key("absent"), cache.has_key("unasked"), cache.add("absent", 1)) == (False, False, True)


def test_a_loader_may_ask_for_its_own_key(backend, cache):
    assert cache.get_or_set("k", lambda: backend.get_or_set("k", lambda: "inner") + " outer") == "inner outer"
    assert (cache.get("k"), cache.counters()["wait_timeout"]) == ("inner outer", 0)


@pytest.mark.parametrize("processes", [1, 2])
def test_two_loaders_that_need_each_other_finish(backend, other, drive, processes):
    both_loading, wait = threading.Barrier(2), 60 if processes == 1 else 0.2

    def call(cache, mine, theirs):
        def load():
            both_loading.wait(10)
            return cache.get_or_set(theirs, lambda: "inner", wait_timeout=wait)

        return in_thread(drive(cache).get_or_set, mine, load)

    calls = [call(backend, "a", "b"), call(backend if processes == 1 else other, "b", "a")]
    assert [call.result(20) for call in calls] == ["inner", "inner"]


def test_a_sync_call_on_a_loops_thread_does_not_wait_for_that_loop(backend):
    async def main():
        entered, go = asyncio.Event(), asyncio.Event()

        async def load():
            entered.set()
            await go.wait()
            return "async"

        task = asyncio.create_task(backend.aget_or_set("k", load))
        await entered.wait()
        value = backend.get_or_set("k", lambda: "sync")
        go.set()
        return value, await task

    assert asyncio.run(main()) == ("sync", "sync")
    assert backend.counters()["wait_timeout"] == 0


HOLDER = """
import json, sys
from django.conf import settings
settings.configure(CACHES={"default": json.loads(sys.argv[1])})
from django.core.cache import cache
cache.get_or_set("k", lambda: (print("loading", flush=True), sys.stdin.read()))
"""


def test_one_waiter_takes_over_from_a_killed_holder(backend, other, settings):
    command = [sys.executable, "-c", HOLDER, json.dumps(settings.CACHES["default"])]
    loader = Loader()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"loading\n"
        calls = [in_thread(cache.get_or_set, "k", loader, wait_timeout=15) for cache in (backend, other) * 3]
        eventually(lambda: backend.counters()["miss"] + other.counters()["miss"] == 6)
        assert loader.calls == 0
        holder.kill()
    assert ([call.result(20) for call in calls], loader.calls) == (["loaded"] * 6, 1)
    assert backend.counters()["wait_timeout"] == other.counters()["wait_timeout"] == 0


def test_a_holder_whose_lease_is_evicted_answers_but_stores_nothing(cache):
    assert cache.get_or_set("k", lambda: raw_client(cache, "k").delete(lease_name(cache, "k"))) == 1
    assert not cache.has_key("k")


@pytest.mark.parametrize("kind", [ValueError, KeyError, TimeoutError, redis.ConnectionError])
def test_a_loaders_exception_arrives_unchanged_and_is_not_cached(make_cache, drive, kind):
    cache, error = drive(make_cache(IGNORE_EXCEPTIONS=True)), kind("from the loader")
    with pytest.raises(kind) as raised:
        cache.get_or_set("k", Loader(error))
    assert raised.value.args == error.args
    assert cache.get_or_set("k", Loader()) == "loaded"


def test_a_loaders_stop_iteration_is_not_turned_into_another_error(backend):
    with pytest.raises(StopIteration):
        backend.get_or_set("k", lambda: next(iter([])))


def test_a_value_that_cannot_be_pickled_is_still_returned(cache):
    lock = threading.Lock()
    assert cache.get_or_set("k", lambda: lock) is lock
    assert (cache.has_key("k"), cache.counters()["fill_failed"]) == (False, 1)


def test_an_object_whose_class_is_gone_is_a_logged_counted_miss(cache, monkeypatch, caplog):
    cache.set("k", Removable())
    monkeypatch.delitem(globals(), "Removable")
    assert (cache.get("k", "miss"), cache.counters()["undecodable"]) == ("miss", 1)
    assert "could not be decoded" in caplog.text
    assert cache.get_or_set("k", Loader()) == cache.get("k") == "loaded"


@pytest.mark.parametrize("raw", [b"", b"garbage", b"x" * 40 + b"\x02\xfeRC\xfd", b"\x01\xfeRC\xfd"])
def test_unreadable_bytes_are_replaced_by_a_load(cache, raw):
    raw_client(cache, "k").set(cache.make_key("k"), raw)
    assert cache.get("k", "miss") == "miss"
    assert cache.get_or_set("k", Loader()) == cache.get("k") == "loaded"


def test_a_due_entry_is_reloaded_while_others_keep_the_value(cache):
    cache.get_or_set("k", slow, 100)
    make_due(cache, "k")
    loader = Loader(gated=True)
    reload = in_thread(cache.get_or_set, "k", loader, 100)
    assert loader.entered.wait(10)
    assert cache.get_or_set("k", loader, 100) == "slow"
    loader.go.set()
    assert (reload.result(10), cache.get("k"), loader.calls) == ("loaded", "loaded", 1)


def test_wrappers_with_djangos_own_signatures_see_each_protected_call(backend, cache):
    seen, get, get_many = [], backend.get, backend.get_many
    backend.get = lambda key, default=None, version=None: seen.append(key) or get(key, default, version)
    backend.get_many = lambda keys, version=None: seen.extend(keys) or get_many(keys, version)
    for _ in range(2):
        assert cache.get_or_set("k", Loader()) == "loaded"
        assert cache.get_or_set_many(["j"], lambda keys: {"j": 1}) == {"j": 1}
    assert (seen, backend.counters()["load"]) == (["k", "j"] * 2, 2)
