"""Sentinel, with django-redis's settings."""

import pytest
from django_redis import get_redis_connection
from redis.exceptions import AuthenticationError, ConnectionError

from tests.support.callers import Loader, runtime_of
from tests.support.deployments import Sentinel, replicate
from tests.support.recoveries import stores_again
from tests.support.servers import HOST, eventually, free_port, skip_without_binary
from tests.support.timings import DEADLINE_S
from tests.support.traffic import Traffic

pytestmark = pytest.mark.topologies("sentinel")


@pytest.fixture
def site():
    skip_without_binary()
    with Sentinel() as site:
        yield site


def port_in_use(cache):
    return runtime_of(cache).topology.primary_of(b"").endpoint.address[1]


@pytest.mark.parametrize("how", ["killed", "planned"])
def test_a_failover_under_load(make_cache, site, drive, how):
    (primary,), (replica,) = site.primaries, site.replicas
    cache = drive(make_cache(location=site.location, **site.options))
    cache.get_or_set("k", lambda: "old")
    cache.set("session", "alive")
    replicate(primary)
    with Traffic(cache).running() as traffic:
        if how == "killed":
            primary.kill()
            cache.invalidate("k")
            assert cache.get_or_set("k", lambda: "uncached") == "uncached"
            site.notice_failures_after(down_after_ms=500, failover_timeout_ms=3000)
        else:
            site.sentinel.client.execute_command("SENTINEL", "FAILOVER", "site")
        eventually(lambda: port_in_use(cache) == replica.port, 60)
        site.notice_failures_after()
        if how == "planned":  # The old primary is still there, and would accept this.
            cache.invalidate("k")
        assert cache.drain(30)
    stores_again(cache)
    assert (cache.get_or_set("k", lambda: "new"), cache.get("k"), cache.get("session")) == ("new", "new", "alive")
    assert int(replica.client.get(":1:counter")) <= traffic.seen["counted"] + traffic.seen["refused"]
    eventually(lambda: not site.sentinel.client.sentinel_master("site")["is_sdown"])
    assert get_redis_connection().info("server")["tcp_port"] == replica.port


def test_calls_go_on_without_the_sentinels(make_cache, site, drive):
    cache = drive(make_cache(location=site.location, FALLBACK_AFTER=DEADLINE_S, **site.options))
    cache.set("k", 1)
    with site.sentinel.frozen():
        eventually(lambda: runtime_of(cache).topology._error)
        assert (cache.incr("k"), cache.get_or_set("k", Loader())) == (2, 2)


def test_a_dead_sentinel_is_passed_over(make_cache, deployment, drive):
    cache = drive(make_cache(SENTINELS=[(HOST, free_port()), *deployment[1]["SENTINELS"]]))
    assert (cache.get_or_set("k", Loader()), cache.get("k")) == ("loaded", "loaded")


def test_with_no_primary_protected_calls_answer_and_exact_ones_raise(make_cache, deployment, drive):
    cache = drive(make_cache(location="redis://unknown/0", **deployment[1]))
    assert cache.get_or_set("k", Loader()) == "loaded"
    with pytest.raises(ConnectionError, match="No Sentinel names a primary for 'unknown'"):
        cache.get("k")


def test_the_connection_factory_alone_selects_sentinel(make_cache, deployment, shared_deployment):
    location, options = deployment
    cache = make_cache(location=location, **{name: options[name] for name in ("CONNECTION_FACTORY", "SENTINELS")})
    cache.set("k", 1)
    assert shared_deployment("sentinel").names() == {b":1:k"}


def test_a_wrong_password_for_the_sentinels_is_a_configuration_error(make_cache, site):
    site.sentinel.client.execute_command("ACL", "SETUSER", "default", "resetpass", ">right")

    def make(password):
        return make_cache(location=site.location, SENTINEL_KWARGS={"password": password}, **site.options)

    assert make("right").add("k", 1)
    with pytest.raises(AuthenticationError, match="SENTINEL_KWARGS"):
        make("wrong").get("k")
