"""The checks around a load: tags, stale copies, holders and failed write-backs, stepped as in test_protocol."""

import asyncio
import time

import pytest
from redis.exceptions import ConnectionError

from django_resicache._runtime.drivers import run
from tests.support.callers import Loader, Stepper, lease_name, make_due, raw_client, runtime_of, set_ttl, stop_heartbeat

pytestmark = pytest.mark.every_topology

start = Stepper.get_or_set


def load_or_stale(cache, **options):
    return cache.get_or_set("k", Loader(KeyError()), 100, **{"stale_if_error": 60, **options})


def expired_with_copy(cache, **options):
    cache.get_or_set("k", lambda: "old", 100, stale_if_error=60, **options)
    set_ttl(cache, "k", 0)


def test_a_stale_copy_is_served_only_when_the_loader_raises(cache, backend):
    expired_with_copy(backend)
    assert (cache.get("k"), load_or_stale(cache)) == (None, "old")
    assert cache.get_or_set("k", lambda: "new") == "new"


def test_a_reader_may_allow_less_staleness_than_the_writer(backend):
    expired_with_copy(backend)
    copy = runtime_of(backend).topology.companion(backend.make_key("k").encode(), b"~resicache~stale")
    raw_client(backend, "k").pexpire(copy, 50_000)  # Ten seconds past the timeout.
    assert load_or_stale(backend, stale_if_error=20) == "old"
    for allowed in (5, 0):
        with pytest.raises(KeyError):
            load_or_stale(backend, stale_if_error=allowed)


@pytest.mark.parametrize(
    "invalidate",
    [
        lambda cache: cache.delete("k"),
        lambda cache: cache.delete_pattern("k"),
        lambda cache: cache.clear(),
        lambda cache: cache.invalidate_tags("t"),
        lambda cache: (cache.set("k", "new"), set_ttl(cache, "k", 0)),
    ],
)
def test_no_stale_copy_is_served_after_an_invalidation(backend, other, invalidate):
    expired_with_copy(backend, tags="t")
    invalidate(other)
    with pytest.raises(KeyError):
        load_or_stale(backend)


def test_a_refused_commit_leaves_no_stale_copy(backend, other):
    slow = start(backend, "k", lambda: "old", 100, stale_if_error=60).past_load()
    other.delete("k")
    slow.finish()
    with pytest.raises(KeyError):
        load_or_stale(backend)


def test_a_stale_copy_is_never_shared(backend):
    expired_with_copy(backend)
    leader = start(backend, "k", Loader(KeyError()), 100, stale_if_error=60)
    while not runtime_of(backend).flights.active:
        leader.step()
    follower = start(backend, "k", lambda: "own").to_wait()
    assert (leader.finish(), follower.finish()) == ("old", "own")


def test_a_tag_invalidated_during_a_load_wins(backend, other):
    assert backend.get_or_set("k", lambda: other.invalidate_tags("t") or "old", tags="t") == "old"
    assert backend.get_or_set("k", lambda: "new", tags="t") == "new"


def test_the_value_that_refuses_a_commit_is_checked_against_its_tags(backend, other):
    slow = start(backend, "k", lambda: "own").past_load()
    other.set("k", "dead", tags="t")
    other.invalidate_tags("t")
    assert slow.finish() == "own"


def test_the_value_that_a_claim_finds_is_checked_against_its_tags(backend, other):
    late = start(backend, "k", lambda: "own")
    while not backend.counters()["miss"]:
        late.step()
    other.set("k", "dead", tags="t")
    other.invalidate_tags("t")
    assert (late.finish(), backend.get("k")) == ("own", "own")


def test_a_failed_write_back_does_not_fail_the_call(backend):
    assert start(backend, "k", Loader()).past_load().throw(ConnectionError()).finish() == "loaded"
    assert backend.counters()["fill_failed"] == 1


def test_a_failed_early_reload_serves_nothing_past_its_timeout(backend, monkeypatch):
    backend.get_or_set("k", lambda: "old", 100, early_expiration="sync")
    make_due(backend, "k")
    reloading = start(backend, "k", Loader(KeyError()), 100).to_load()
    later = time.monotonic() + 100
    monkeypatch.setattr("django_resicache._core.load.filling.time", type("Clock", (), {"monotonic": lambda: later}))
    with pytest.raises(KeyError):
        reloading.finish()


def test_a_holder_that_was_replaced_cannot_keep_the_heartbeat(backend, other):
    slow = start(backend, "k", Loader()).to_load()
    ((_, leases, _),) = runtime_of(backend).heartbeat._loads.values()
    stop_heartbeat(backend, "k")
    successor = start(other, "k", Loader()).to_load()
    runtime_of(other).heartbeat.close()
    stop_heartbeat(backend, "k")
    run(runtime_of(backend).store.renew(leases, ()))
    assert raw_client(backend, "k").pttl(lease_name(backend, "k")) <= 60_000
    assert slow.finish() == successor.finish()


def test_a_revoked_holder_cannot_release_the_next_lease(backend, other):
    old = start(backend, "k", Loader()).to_load()
    other.delete("k")
    new = start(other, "k", lambda: "new").past_load()
    with pytest.raises(asyncio.CancelledError):
        old.throw(asyncio.CancelledError()).finish()
    assert (new.finish(), backend.get("k")) == ("new", "new")


def test_incr_on_a_loaded_integer_revokes_its_early_reload(backend, other):
    backend.get_or_set("k", lambda: 1, 100, early_expiration="sync")
    make_due(backend, "k")
    reloading = start(backend, "k", lambda: 1, 100).past_load()
    other.incr("k")
    set_ttl(backend, "k", 0)
    reloading.finish()
    assert backend.get("k") is None


def test_a_delete_does_not_throw_earlier_callers_off_their_flight(backend):
    leader = start(backend, "k", Loader())
    while not runtime_of(backend).flights.active:
        leader.step()
    follower = start(backend, "k", Loader("unused")).to_wait()
    leader.past_load()
    backend.delete("k")
    newcomer = start(backend, "k", lambda: "new").to_load()
    follower.step().to_wait()
    assert (leader.finish(), follower.finish(), newcomer.finish()) == ("loaded", "loaded", "new")
