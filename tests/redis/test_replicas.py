"""An exact read that a replica can't answer is answered elsewhere."""

import pytest
from redis.exceptions import AuthenticationError, BusyLoadingError, ResponseError

from django_resicache._redis.topologies import replicas
from tests.support.callers import in_thread
from tests.support.deployments import Sentinel, replicate
from tests.support.servers import HOST, eventually, free_port, skip_without_binary


def lose_primary(replica):
    replica.client.config_set("replica-serve-stale-data", "no")
    replica.client.replicaof(HOST, free_port())


def refusals(server):
    return server.client.info("commandstats").get("cmdstat_get", {}).get("rejected_calls", 0)


def refuses_with(server, kind):
    try:
        server.client.get("any")
    except kind:
        return True


@pytest.fixture
def servers(start_server):
    """Each holds its own name, so that a read shows who answered."""
    started = [start_server("--enable-debug-command", "yes") for _ in range(3)]
    for number, server in enumerate(started):
        server.client.set(":1:who", number)
    return started


@pytest.fixture
def cache(make_cache, servers, drive):
    return drive(make_cache(location=[server.url for server in servers[:2]]))


def test_a_replica_that_answers_masterdown_is_avoided(cache, servers, monkeypatch):
    monkeypatch.setattr(replicas, "REST_SECONDS", 600)
    lose_primary(servers[1])
    assert [cache.get("who") for _ in range(5)] == [0] * 5
    assert (cache.get_many(["who"]), cache.has_key("who")) == ({"who": 0}, True)
    assert refusals(servers[1]) == cache.counters()["redis_error"] == 1


def test_a_replica_that_has_recovered_is_used_again(cache, servers, monkeypatch):
    monkeypatch.setattr(replicas, "REST_SECONDS", 0.05)
    lose_primary(servers[1])
    assert cache.get("who") == 0
    servers[1].client.replicaof("NO", "ONE")
    eventually(lambda: cache.get("who") == 1)


def test_another_replica_answers_while_the_primary_is_dead(make_cache, servers, monkeypatch):
    monkeypatch.setattr(replicas, "REST_SECONDS", 0)
    cache = make_cache(location=[server.url for server in servers])
    servers[0].kill()
    lose_primary(servers[1])
    assert {cache.get("who") for _ in range(30)} == {2}


def test_a_replica_that_is_loading_is_passed_by(cache, servers):
    client = servers[1].client
    client.execute_command("DEBUG", "POPULATE", 2000, "filler", 2000)
    client.config_set("rdbcompression", "no")
    client.config_set("loading-process-events-interval-bytes", 1024)
    client.config_set("key-load-delay", 20_000)
    in_thread(client.execute_command, "DEBUG", "RELOAD")
    eventually(lambda: refuses_with(servers[1], BusyLoadingError))
    assert cache.get("who") == 0


def test_a_replica_that_a_script_holds_is_passed_by(cache, servers):
    servers[1].client.config_set("lua-time-limit", 1)
    in_thread(servers[1].client.eval, "while true do end", 0)
    eventually(lambda: refuses_with(servers[1], ResponseError))
    assert cache.get("who") == 0


def test_a_wrong_password_for_a_replica_is_not_hidden(cache, servers):
    servers[1].client.config_set("requirepass", "for-tests")
    with pytest.raises(AuthenticationError):
        cache.get("who")


def test_a_replica_that_the_sentinels_still_list_is_avoided(make_cache):
    skip_without_binary()
    with Sentinel() as servers:
        cache = make_cache(location=servers.location, **servers.options)
        cache.set("k", "value")
        replicate(servers.primaries[0])
        with servers.sentinel.frozen():
            lose_primary(servers.replicas[0])
            assert cache.get("k") == "value"
        assert refusals(servers.replicas[0]) == 1
