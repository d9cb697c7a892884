"""Whichever calls are cancelled, and whenever, the others get their own replies."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from tests.support.callers import Loader
from tests.support.properties import examples


def test_cancelled_tasks_leave_their_replies_to_nobody(make_cache, loop):
    cache = make_cache()
    cache.set_many({str(number): f"value {number}" for number in range(60)})

    async def call(number):
        if number % 3 == 0:
            assert await cache.aset(f"written {number}", number) is True
        elif number % 3 == 1:
            assert await cache.aget(str(number)) == f"value {number}"
        else:
            assert await cache.aget_or_set(str(number), Loader()) == f"value {number}"

    async def cancel_some(order, victims):
        tasks = [asyncio.create_task(call(number)) for number in order]
        for victim, lets_others_run in victims.items():
            if lets_others_run:
                await asyncio.sleep(0)
            tasks[victim].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    seen = set()

    # One loop for all examples, so that a reply that is left on a connection would reach a later call.
    @examples(30)
    @given(
        order=st.permutations(range(60)),
        victims=st.dictionaries(st.integers(0, 59), st.booleans(), min_size=5, max_size=20),
    )
    def check(order, victims):
        outcomes = asyncio.run_coroutine_threadsafe(cancel_some(order, victims), loop).result(30)
        assert set(map(type, outcomes)) <= {type(None), asyncio.CancelledError}
        seen.update(map(type, outcomes))

    check()
    assert seen == {type(None), asyncio.CancelledError}
