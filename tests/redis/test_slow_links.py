"""A deadline bounds a server's silence, not a whole transfer."""

import os
from urllib.parse import urlsplit

import pytest

from tests.support.callers import Loader
from tests.support.relay import Relay
from tests.support.servers import HOST
from tests.support.timings import DEADLINE_S


@pytest.mark.topologies("single", "tls")
def test_a_value_that_takes_several_deadlines_to_send_is_cached(make_cache, deployment, drive):
    url, value = urlsplit(deployment[0]), os.urandom(5_000_000)
    with Relay(url.port) as relay:
        relay.throttle(bytes_per_second=len(value) / (2 * DEADLINE_S))
        location = f"{url.scheme}://{HOST}:{relay.port}/0"
        cache = drive(make_cache(location=location, FALLBACK_AFTER=DEADLINE_S, **deployment[1]))
        loader = Loader(value)
        assert [cache.get_or_set("k", loader) == value for _ in range(2)] == [True, True]
    assert (loader.calls, cache.counters()["redis_error"]) == (1, 0)


@pytest.mark.topologies("tls")
def test_a_server_that_takes_several_deadlines_to_connect_to_is_used(make_cache, deployment, drive):
    with Relay(urlsplit(deployment[0]).port) as relay:
        relay.delay_seconds = 0.3 * DEADLINE_S
        location = f"rediss://{HOST}:{relay.port}/1?client_name=site"
        cache = drive(make_cache(location=location, FALLBACK_AFTER=DEADLINE_S, **deployment[1]))
        make_cache(location=deployment[0].removesuffix("0") + "1", **deployment[1]).set("k", "stored")
        assert cache.get_or_set("k", Loader()) == "stored"


@pytest.mark.topologies("single", "tls")
def test_a_server_that_is_silent_from_the_start_is_given_up_on(make_cache, deployment, start_server, drive):
    own = start_server()
    location = own.url.replace("redis", urlsplit(deployment[0]).scheme)
    cache = drive(make_cache(location=location, FALLBACK_AFTER=0.2, **deployment[1]))
    with own.frozen():
        assert cache.get_or_set("k", Loader()) == "loaded"


def test_a_server_that_freezes_before_a_large_write_is_given_up_on(make_cache, start_server, drive):
    own, value = start_server(), bytes(20_000_000)
    cache = drive(make_cache(location=own.url, FALLBACK_AFTER=DEADLINE_S))
    assert len(cache.get_or_set("k", lambda: own.freeze() or value)) == len(value)
    assert cache.counters()["fill_failed"] == 1
