"""Write-behind on a Redis that is down, frozen, full, evicting or restricted."""

import pytest
from django.core.exceptions import ImproperlyConfigured
from redis.exceptions import RedisError

from django_resicache.models import flush
from tests.counters.helpers import shown, stored, view
from tests.counters.models import Post, Ticket
from tests.redis.test_topologies import documented_users
from tests.support.commands import resicache
from tests.support.outages import cut_off, recovers
from tests.support.servers import eventually
from tests.support.timings import DEADLINE_S

pytestmark = pytest.mark.databases("default")


@pytest.fixture
def use(make_cache, database):
    def use(server, **options):
        cache = make_cache("default", location=server.url, **options)
        Post.objects.create(pk=1)
        return cache

    return use


def test_changes_go_to_the_database_while_redis_is_down(use, relay):
    cache = use(relay)
    view()
    assert shown() == 1
    with cut_off(relay):
        assert shown() == 0
        for _ in range(10):
            view()
        assert stored() == 10
        with pytest.raises(RedisError):
            flush()
    recovers(cache)
    eventually(lambda: shown() == 11)
    assert (flush(), stored()) == (1, 11)


def test_the_first_change_after_redis_has_died_is_not_lost(use, start_server):
    use(server := start_server())
    view()
    flush()
    server.kill()
    view()
    assert stored() == 2


@pytest.mark.parametrize("connected", [True, False], ids=["open connection", "new connection"])
def test_a_frozen_server_neither_loses_nor_doubles_increments(use, start_server, connected):
    server = start_server()
    server.url = f"{server.url[:-1]}1"  # A new connection must then SELECT before it sends the change.
    cache = use(server, SOCKET_TIMEOUT=DEADLINE_S, FALLBACK_AFTER=DEADLINE_S)
    view()
    if not connected:
        server.client.client_kill_filter(_type="normal", skipme=True)
    with server.frozen():
        for _ in range(8):
            view()
    recovers(cache)
    flush()
    assert stored() == 9


def test_a_full_server_sends_changes_to_the_database_and_can_be_flushed(use, start_server):
    use(server := start_server())
    view()
    server.client.config_set("maxmemory", 1)
    view()
    assert (stored(), shown()) == (1, 2)
    assert (flush(), stored(), shown()) == (1, 2, 2)


def test_a_server_that_may_evict_changes_is_refused_even_if_vouched_for(use, start_server):
    use(start_server("--maxmemory-policy", "allkeys-lru"), ASSUME_NO_EVICTION=True)
    with pytest.raises(ImproperlyConfigured, match="allkeys-lru"):
        view()


def test_a_volatile_policy_is_accepted(use, start_server):
    use(start_server("--maxmemory-policy", "volatile-lru"))
    view()
    assert (stored(), shown()) == (0, 1)


def test_an_unreadable_policy_needs_vouching_for(use, make_cache, start_server):
    server = start_server()
    server.client.execute_command("ACL", "SETUSER", "default", "-info")
    use(server)
    with pytest.raises(ImproperlyConfigured, match="ASSUME_NO_EVICTION"):
        view()
    make_cache("default", location=server.url, ASSUME_NO_EVICTION=True)
    view()
    assert (stored(), shown()) == (0, 1)


@pytest.mark.parametrize("rules", documented_users(), ids=["by category", "by command"])
def test_the_documented_acl_rules_cover_write_behind_and_bloom_filters(use, start_server, rules):
    server = start_server()
    server.client.execute_command("ACL", "SETUSER", *rules)
    use(server, params={"KEY_PREFIX": "shop"}, USERNAME="shop", PASSWORD="change-me")
    view(times=-1)
    flush()
    view(times=3)
    resicache("flush", "--retry-failed")
    view()
    assert (stored(), shown()) == (2, 3)
    Post.objects.get().delete()
    resicache("bloom", "rebuild", "counters.Ticket")
    assert list(Ticket.objects.in_bulk_cached([Ticket.objects.create(pk=1).pk, 2])) == [1]
    assert [entry["object"] for entry in server.client.acl_log() if not entry["object"].startswith("client")] == []
