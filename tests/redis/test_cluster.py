"""Redis Cluster: slots, migrations and failovers."""

from contextlib import suppress

import pytest
from django_redis import get_redis_connection
from redis.cluster import RedisCluster
from redis.exceptions import ConnectionError, ResponseError

from tests.support.callers import Loader, Stepper, lease_name, runtime_of
from tests.support.commands import resicache_json
from tests.support.deployments import Cluster, Migration, cluster_command
from tests.support.recoveries import stores_again
from tests.support.servers import eventually, skip_without_binary
from tests.support.traffic import Traffic

pytestmark = pytest.mark.topologies("cluster")

start = Stepper.get_or_set
ROWS = {f"row{number}": number for number in range(60)}
KEY = b":1:k"


@pytest.fixture
def cluster(shared_deployment, deployment):
    return shared_deployment("cluster")


@pytest.fixture
def own_cluster():
    skip_without_binary()
    with Cluster() as cluster:
        yield cluster


@pytest.mark.parametrize("key", ["{user}:1", "a{}b", "{", "}", "}{", "{{a}}", "{}{a}", "é{ü"])
def test_a_key_with_braces_is_loaded_and_revoked(cache, backend, cluster, key):
    slow = start(backend, key, lambda: "old").past_load()
    cache.delete(key)
    assert (slow.finish(), cache.get_or_set(key, lambda: "new", stale_if_error=9)) == ("old", "new")
    assert (cache.get(key), cache.keys("*")) == ("new", [key])
    cache.clear()
    assert not cluster.names()


def test_calls_with_many_keys_span_the_slots(cache, cluster):
    cache.set_many(ROWS)
    assert all(primary.names() for primary in cluster.primaries)
    assert cache.get_many([*ROWS, "absent"]) == ROWS
    assert cache.delete_many([*ROWS, "absent"]) == len(ROWS)
    assert cache.get_or_set_many(ROWS, lambda keys: {key: ROWS[key] for key in keys}, tags=["a", "b"]) == ROWS
    assert cache.get_many(ROWS) == ROWS
    cache.invalidate_tags("b", "c")
    assert cache.get_many(ROWS) == {}


def test_a_version_change_moves_the_entry_to_another_slot(cache):
    cache.set("k", "value")
    assert (cache.incr_version("k"), cache.get("k"), cache.get("k", version=2)) == (2, None, "value")


def test_the_raw_client_and_locks_speak_to_the_cluster(backend, other):
    client = get_redis_connection()
    assert isinstance(client, RedisCluster)
    backend.set_many(ROWS)
    assert client.exists(*map(backend.make_key, ROWS)) == len(ROWS)
    with backend.lock("job", timeout=60):
        assert not other.lock("job").acquire(blocking=False)
    assert other.lock("job").acquire(blocking=False)
    assert (backend.sadd("set", "a"), other.smembers("set")) == (1, {"a"})


def test_a_scan_through_the_raw_client_covers_every_primary(backend, cluster):
    backend.set_many(ROWS)
    assert backend.delete_pattern("row*", client=get_redis_connection()) == len(ROWS)
    assert not cluster.names()


def test_one_node_in_location_is_enough(make_cache, cluster, drive):
    cache = drive(make_cache(location=cluster.location[1], CLUSTER=True))
    cache.set_many(ROWS)
    assert len(cluster.names()) == len(ROWS)


def test_the_command_sees_every_primary(backend):
    backend.set_many(ROWS)
    assert len(resicache_json("keys")) == len(ROWS)
    loading = start(backend, "a{}b", Loader()).to_load()
    assert resicache_json("inspect", "a{}b")["lease"]
    loading.finish()


def test_a_cluster_without_the_option_is_a_configuration_error(make_cache, cluster, drive):
    for node in set(cluster.primaries) - {cluster.owner(KEY)}:  # For its own keys, a node is like a sharding proxy.
        cache = drive(make_cache(location=node.url))
        with pytest.raises(ResponseError):
            cache.get_or_set("k", Loader())
        assert (cache.counters()["misconfigured"], cache.counters()["redis_error"]) == (1, 0)


def test_the_option_without_a_cluster_is_a_configuration_error(make_cache, server, drive):
    cache = drive(make_cache(location=server.url, CLUSTER=True))
    with pytest.raises(ResponseError, match="cluster support disabled"):
        cache.get_or_set("k", Loader())


@pytest.mark.parametrize("moved", [False, True], ids=["before the key moves", "after it"])
def test_exact_calls_work_while_their_slot_migrates(cache, cluster, moved):
    cache.set("k", 1)
    with Migration(cluster, KEY) as migration:
        migration.move(*[KEY] * moved)
        assert (cache.get("k"), cache.incr("k"), cache.touch("k", 50), cache.add("k", 9)) == (1, 2, True, False)
        assert cache.get_or_set("k", Loader()) == 2
        cache.set("k", "new")
        assert (cache.get("k"), cache.delete("k"), cache.delete("k"), cache.add("k", 5)) == ("new", True, False, True)
    assert (cache.incr("k"), migration.target.client.get(KEY)) == (6, b"6")


def test_a_miss_answers_while_its_slot_migrates_and_is_stored_afterwards(cache, cluster):
    with Migration(cluster, KEY):
        assert cache.get_or_set("k", Loader("during")) == "during"
    assert (cache.get_or_set("k", Loader("after")), cache.get("k")) == ("after", "after")


@pytest.mark.parametrize("moved", ["nothing", "entry", "lease", "both"])
def test_a_delete_during_a_migration_revokes_the_lease_first(backend, other, cluster, moved):
    # The migration ends, and the holder commits, at every point of the delete.
    lease = lease_name(backend, "k")
    for steps in range(30):
        slow = start(backend, "k", lambda: "old").past_load()
        cluster.owner(KEY).client.set(KEY, 1)
        with Migration(cluster, KEY) as migration:
            migration.move(*{"nothing": [], "entry": [KEY], "lease": [lease], "both": [KEY, lease]}[moved])
            delete = Stepper(other._calls.delete("k", None, None, None))
            for _ in range(steps):
                if not delete.done:
                    delete.step()
            assert KEY in cluster.names() or lease not in cluster.names()
            was_done = delete.done
        slow.finish()
        assert delete.finish()
        assert backend.get("k") is None
        if was_done:
            return
    pytest.fail("delete() never finished")


def test_no_count_is_lost_or_doubled_by_migrations_under_load(cache, cluster):
    with Traffic(cache).running() as traffic:
        for _ in range(3):
            with Migration(cluster, b":1:counter") as migration:
                traffic.goes_on()
                migration.move(b":1:counter")
                traffic.goes_on()
    assert (cache.get("counter"), traffic.seen["refused"]) == (traffic.seen["counted"], 0)


def test_clear_reaches_a_primary_that_has_just_joined(make_cache, own_cluster):
    cache = make_cache(location=own_cluster.location, CLUSTER=True)
    cache.set("k", 1)
    with Migration(own_cluster, KEY, own_cluster.add_primary()):
        pass
    eventually(lambda: len({repr(sorted(cluster_command(node, "SLOTS"))) for node in own_cluster.nodes}) == 1)
    cache.clear()
    assert not own_cluster.names()


def test_a_failover_under_load(make_cache, own_cluster, drive):
    primary = own_cluster.owner(KEY)
    replica = own_cluster.add_replica(primary)
    backend = make_cache(location=own_cluster.location, CLUSTER=True)
    cache = drive(backend)
    cache.get_or_set("k", lambda: "old")
    eventually(lambda: KEY in replica.names())
    raw = get_redis_connection()
    assert raw.exists(KEY)
    with Traffic(cache).running() as traffic:
        primary.kill()
        cache.invalidate("k")
        assert cache.get_or_set("k", lambda: "uncached") == "uncached"
        cluster_command(replica, "FAILOVER", "TAKEOVER")  # Saves waiting for the node timeout and an election.
        eventually(lambda: runtime_of(backend).topology.primary_of(KEY).endpoint.address[1] == replica.port, 30)
        assert cache.drain(30)
    cache.get("k")
    stores_again(cache)
    assert (cache.get_or_set("k", lambda: "new"), cache.get("k")) == ("new", "new")
    assert cache.get("counter") <= traffic.seen["counted"] + traffic.seen["refused"]
    cache.clear()

    def raw_client_follows():  # It learns of the failover from calls that fail.
        with suppress(ConnectionError):
            return raw.exists(KEY) == 0

    eventually(raw_client_follows, 30)
