"""A failure says rightly whether its command can have run."""

import pytest
import redis

from django_resicache._redis.errors import certainly_did_not_run
from django_resicache.models import flush
from tests.counters.helpers import stored, view
from tests.counters.models import Post
from tests.support.outages import cut_off, no_patience


def failure_of(call, *args, **kwargs):
    with no_patience(), pytest.raises(redis.RedisError) as caught:
        call(*args, **kwargs)
    return caught.value


@pytest.mark.parametrize("number", [0, 1], ids=["no handshake", "handshake"])
@pytest.mark.parametrize("size", [1, 1_000_000])
def test_a_write_that_meets_maxclients_did_not_run(make_cache, start_server, drive, number, size):
    own = start_server()
    own.client.config_set("maxclients", 1)
    cache = drive(make_cache(location=own.url.removesuffix("0") + str(number), PROTECT=False))
    assert all(certainly_did_not_run(failure_of(cache.add, "k", bytes(size))) for _ in range(20))


@pytest.mark.databases("default")
def test_increments_that_meet_maxclients_go_to_the_database(make_cache, start_server, database):
    own = start_server()
    make_cache("default", location=own.url)
    Post.objects.create(pk=1)
    view()
    flush()
    own.client.config_set("maxclients", 1)
    own.client.client_kill_filter(_type="normal", skipme=True)
    for _ in range(100):
        view()
    assert stored() == 101


def test_a_write_to_a_proxy_with_no_server_did_not_run(make_cache, relay, drive):
    cache = drive(make_cache(location=relay.url))
    with cut_off(relay):
        assert certainly_did_not_run(failure_of(cache.incr, "n"))


@pytest.mark.parametrize("options", [{}, {"CLUSTER": True}], ids=["single", "cluster"])
def test_a_write_that_could_not_connect_to_a_frozen_server_did_not_run(make_cache, start_server, drive, options):
    own = start_server()
    cache = drive(make_cache(location=own.url, SOCKET_TIMEOUT=0.2, FALLBACK_AFTER=0.1, **options))
    with own.frozen():
        assert certainly_did_not_run(failure_of(cache.incr, "n", ignore_key_check=True))
    assert not own.names()


def test_a_write_whose_reply_was_lost_may_have_run(make_cache, relay, drive):
    cache = drive(make_cache(location=relay.url))
    cache.incr("n", ignore_key_check=True)
    relay.reset_next_reply()
    assert not certainly_did_not_run(failure_of(cache.incr, "n"))
