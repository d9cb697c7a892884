"""The fast paths keep every promise that the steps do."""

import asyncio
import signal
import threading

import pytest
import redis.asyncio
from redis.exceptions import RedisError

from django_resicache._store import entries
from tests.support.callers import Loader, Stepper, in_thread, lease_name, make_due, runtime_of
from tests.support.outages import cut_off, recovers
from tests.support.servers import eventually
from tests.support.timings import DEADLINE_S

RESP = b"\r\n$0\r\n\r\n*2\r\n$3\r\nDEL\r\n$9\r\n:1:canary\r\n+OK\r\n-ERR\r\n"


@pytest.mark.parametrize("value", ["written", 7], ids=["envelope", "integer"])
@pytest.mark.parametrize("reload", [False, True], ids=["miss", "early reload"])
def test_a_commit_between_a_plain_sets_two_commands_is_refused(backend, other, server, value, reload):
    if reload:
        backend.get_or_set("k", lambda: "old", 300, early_expiration="sync")
        make_due(backend, "k")
    load = Stepper.get_or_set(backend, "k", Loader("stale"), 300, early_expiration="sync").past_load()
    raw, lease = runtime_of(other).codec.encode(b":1:k", value, 60_000), lease_name(other, "k")
    write, revocation = entries.plain_set(b":1:k", [lease], raw, 60_000)
    server.client.execute_command(*write)
    assert server.client.exists(lease)
    load.finish()
    server.client.execute_command(*revocation)
    assert (other.get("k"), backend.counters()["fill_refused"]) == (value, 1)


def test_a_plain_set_revokes_the_lease(cache, other, server):
    cache.set("warm", 1)  # A process's first write takes no shortcut.
    load = Stepper.get_or_set(other, "k", Loader("stale")).past_load()
    cache.set("k", "written", 60)
    server.client.delete(":1:k")  # As an eviction would.
    load.finish()
    assert cache.get("k") is None


@pytest.mark.parametrize("timeout", [None, 9, 60])
@pytest.mark.parametrize("size", [0, 100, entries.BYTES_PER_SCRIPT - 1, 3_000_000])
def test_any_key_and_value_make_the_round_trip(cache, server, size, timeout):
    value = (RESP * (size // len(RESP) + 1))[:size]
    cache.set("canary", 1)
    for key in ("", "k", RESP.decode(), "$0\r\n", "é"):
        assert cache.set(key, value, timeout) is True
        assert cache.get(key) == cache.get_or_set(key, Loader()) == value
        assert (cache.ttl(key) is None) == (timeout is None)
    assert (cache.get("canary"), len(server.names())) == (1, 6)


def test_a_large_value_goes_under_an_empty_final_key(make_cache, drive, server):
    cache = drive(make_cache(params={"KEY_FUNCTION": lambda key, prefix, version: key}))
    cache.set("", RESP * 10_000)
    assert (cache.get(""), server.names()) == (RESP * 10_000, {b""})


def test_a_call_that_timed_out_leaves_its_reply_to_nobody(make_cache, relay, other, drive):
    cache = drive(make_cache(location=relay.url, SOCKET_TIMEOUT=DEADLINE_S))
    keys = [f"key {number}" for number in range(16)]
    other.set_many({key: key for key in keys})
    assert cache.get(keys[0]) == keys[0]
    with relay.replies_held():
        for call in [in_thread(cache.get, key) for key in keys]:
            assert isinstance(call.exception(30), RedisError)
    recovers(cache)
    assert [cache.get(key) for key in reversed(keys)] == keys[::-1]


@pytest.mark.parametrize("call", ["get", "get_or_set", "set"])
def test_an_interrupted_call_leaves_its_reply_to_nobody(make_cache, relay, other, call):
    class Interrupt(BaseException):
        pass

    def interrupt(*_):
        raise Interrupt

    cache = make_cache(location=relay.url)
    other.set_many({"a": "a", "b": "b"})
    cache.set("warm", 1)
    assert cache.get("b") == cache.get_or_set("b", Loader()) == "b"
    previous = signal.signal(signal.SIGUSR1, interrupt)
    main = threading.get_ident()
    try:
        with relay.replies_held() as held:
            in_thread(lambda: held.wait(10) and signal.pthread_kill(main, signal.SIGUSR1))
            with pytest.raises(Interrupt):
                getattr(cache, call)("a", Loader() if call == "get_or_set" else "value")
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert cache.get("b") == cache.get_or_set("b", Loader()) == "b"


def test_tasks_cancelled_while_their_replies_are_on_the_way_leave_them_to_nobody(make_cache, relay, other):
    cache, keys = make_cache(location=relay.url), [f"key {number}" for number in range(50)]
    other.set_many({key: key for key in keys})

    async def main():
        await cache.aget("connects")
        with relay.replies_held() as held:
            tasks = [asyncio.create_task(cache.aget(key)) for key in keys]
            assert await asyncio.to_thread(held.wait, 10)
            for task in tasks[::2]:
                task.cancel()
            later = [asyncio.create_task(cache.aget(key)) for key in reversed(keys)]
        assert await asyncio.gather(*tasks[1::2], *later) == keys[1::2] + keys[::-1]

    asyncio.run(main())


def test_the_commands_of_one_loop_turn_go_in_one_write(make_cache, relay, monkeypatch):
    cache, writes = make_cache(location=relay.url), []
    send = redis.asyncio.Connection.send_packed_command

    async def noting(connection, chunks, *args, **kwargs):
        writes.extend(chunks)
        await send(connection, chunks, *args, **kwargs)

    async def main():
        await cache.aset("k", "v")
        monkeypatch.setattr(redis.asyncio.Connection, "send_packed_command", noting)
        with relay.recorded() as requests:
            calls = [call for number in range(25) for call in (cache.aget("k"), cache.aset(str(number), number))]
            assert await asyncio.gather(*calls) == ["v", True] * 25
        return requests

    assert asyncio.run(main()) == writes
    assert len(writes) == 1


def test_a_set_that_failed_is_journalled(make_cache, relay, other, drive):
    cache = drive(make_cache(location=relay.url))
    cache.get_or_set("k", lambda: "old")
    with cut_off(relay):
        with pytest.raises(RedisError):
            cache.set("k", "new", 60)
        assert (cache.counters()["journalled"], other.get("k")) == (1, "old")
    eventually(lambda: other.get("k") is None)


def test_a_set_that_redis_refused_is_journalled(make_cache, start_server, drive):
    server = start_server()
    cache = drive(make_cache(location=server.url))
    cache.get_or_set("k", lambda: "old")
    server.client.config_set("maxmemory", 1)
    with pytest.raises(RedisError):
        cache.set("k", "new", 60)
    assert cache.get_or_set("k", Loader()) == "loaded"


def test_a_set_that_was_cancelled_is_journalled(make_cache, relay):
    cache = make_cache(location=relay.url)
    cache.get_or_set("k", lambda: "old")

    async def main():
        with relay.partitioned() as swallowed:
            call = asyncio.create_task(cache.aset("k", "new", 60))
            assert await asyncio.to_thread(swallowed.wait, 30)
            call.cancel()
            with pytest.raises(asyncio.CancelledError):
                await call

    asyncio.run(main())
    assert cache.counters()["journalled"] == 1
    assert cache.get_or_set("k", Loader()) != "old"


def test_a_set_whose_reply_is_lost_is_not_sent_again(make_cache, relay, drive):
    cache = drive(make_cache(location=relay.url))
    cache.set("warm", 1)
    relay.reset_next_reply()
    with relay.recorded() as requests, pytest.raises(redis.ConnectionError):
        cache.set("k", "once")
    assert b"".join(requests).count(b"once") == 1


@pytest.mark.parametrize(("tags", "miss"), [((), 3), ("t", 3)], ids=["plain", "tagged"])
def test_the_round_trips_of_a_miss_and_of_a_hit(make_cache, relay, drive, tags, miss):
    cache = drive(make_cache(location=relay.url))
    cache.get_or_set("connects, and loads the scripts", Loader(), tags=tags)
    for expected in (miss, 1):
        with relay.recorded() as requests:
            assert cache.get_or_set("k", Loader(), tags=tags) == "loaded"
        assert len(requests) == expected, requests


def test_a_get_of_a_tagged_entry_reads_it_once(make_cache, relay, drive):
    cache = drive(make_cache(location=relay.url))
    cache.set("k", "value", tags="t")
    with relay.recorded() as requests:
        assert cache.get("k") == "value"
    assert len(requests) == 2
