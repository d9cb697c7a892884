"""What an event loop, and the one thread that runs its sync code, must not suffer."""

import asyncio
import threading
import time

import pytest

from tests.support.callers import Loader
from tests.support.timings import DEADLINE_S


def test_a_sync_loader_does_not_wait_for_one_that_needs_its_thread(backend):
    def outer():
        while b":1:inner" not in backend._engine.runtime.flights.active:
            threading.Event().wait(0.001)
        return backend.get_or_set("inner", Loader())

    async def request():
        first = asyncio.create_task(backend.aget_or_set("outer", outer))
        while not any(
            flight.load_began < time.monotonic() for flight in backend._engine.runtime.flights.active.values()
        ):
            await asyncio.sleep(0.001)
        return await asyncio.gather(first, backend.aget_or_set("inner", Loader()))

    assert asyncio.run(request()) == ["loaded", "loaded"]
    assert backend.counters()["wait_timeout"] == 0


def test_a_blocked_loop_is_not_taken_for_a_timeout(make_cache):
    cache = make_cache(FALLBACK_AFTER=DEADLINE_S)
    cache.set("k", "stored")

    async def request():
        call = asyncio.create_task(cache.aget_or_set("k", Loader()))
        for _ in range(3):
            await asyncio.sleep(0)
            time.sleep(1.25 * DEADLINE_S)
        return await call

    assert asyncio.run(request()) == "stored"
    assert cache.counters()["fallback"] == 0


def test_cancelling_every_task_leaves_the_pool_usable(backend):
    async def request():
        call = asyncio.create_task(backend.aget("k"))
        await asyncio.sleep(0)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.wait([call])
        return await backend.aget("k", "absent")

    assert asyncio.run(request()) == "absent"


def test_stop_iteration_from_a_sync_loader_ends_the_call(backend):
    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(backend.aget_or_set("k", lambda: next(iter(()))))
