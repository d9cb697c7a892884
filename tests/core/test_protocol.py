"""The load protocol's promises, with callers stepped through an exact order. `other` is another process."""

import asyncio

import pytest

from django_resicache._core.steps import Wait
from tests.support.callers import Loader, Stepper, lease_name, make_due, raw_client, set_ttl, stop_heartbeat
from tests.support.servers import eventually

pytestmark = pytest.mark.every_topology

start = Stepper.get_or_set

WRITES = {
    "delete": lambda cache: cache.delete("k"),
    "delete_many": lambda cache: cache.delete_many(["j", "k"]),
    "invalidate": lambda cache: cache.invalidate("k"),
    "delete_pattern": lambda cache: cache.delete_pattern("k*"),
    "delete_pattern without a star": lambda cache: cache.delete_pattern("k"),
    "clear": lambda cache: cache.clear(),
    "set with no time": lambda cache: cache.set("k", "new", 0),
    "set, then expiry": lambda cache: (cache.set("k", "new"), set_ttl(cache, "k", 0)),
    "add, then expiry": lambda cache: (cache.add("k", "new"), set_ttl(cache, "k", 0)),
    "set_many, then expiry": lambda cache: (cache.set_many({"j": 1, "k": 2}), set_ttl(cache, "k", 0)),
    "set if present": lambda cache: cache.set("k", "new", xx=True),
    "expire": lambda cache: cache.expire("k", 0),
    "incr": lambda cache: pytest.raises(ValueError, cache.incr, "k"),
    "cache.client": lambda cache: cache.client.delete("k"),
    "client=": lambda cache: cache.delete("k", client=raw_client(cache, "k")),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_during_a_load_refuses_the_fill(backend, other, drive, write):
    slow = start(backend, "k", lambda: "old").past_load()
    write(drive(other))
    assert slow.finish() == "old"
    assert backend.get_or_set("k", lambda: "fresh") == "fresh"
    assert backend.counters()["fill_refused"] == 1


def test_a_refused_caller_gets_the_value_that_won(backend, other):
    slow = start(backend, "k", lambda: "old").past_load()
    other.set("k", "new")
    assert slow.finish() == "new"


def test_a_writer_that_cannot_revoke_still_wins(backend):
    slow = start(backend, "k", lambda: "old").past_load()
    raw_client(backend, "k").set(backend.make_key("k"), 7)
    assert slow.finish() == 7


def test_a_delete_does_not_count_the_lease_and_add_is_not_refused_for_it(backend, other):
    start(backend, "k", Loader()).to_load()
    assert other.delete("k") is False
    start(backend, "j", Loader()).to_load()
    assert other.add("j", "mine") is True


def test_clear_finishes_with_the_leases_before_it_looks_for_values(backend, other):
    # The commit is tried at every point of the clear.
    for steps_before_commit in range(40):
        backend.set("filler", 1)
        slow = start(backend, "k", lambda: "old").past_load()
        clear = Stepper(other._calls.clear(None))
        for _ in range(steps_before_commit):
            if not clear.done:
                clear.step()
        was_done = clear.done
        slow.finish()
        clear.finish()
        assert backend.get("k") is None
        if was_done:
            return
    pytest.fail("clear() never finished")


def test_the_claim_reads_again(backend, other):
    loader = Loader()
    late = start(backend, "k", loader)
    while not late.done and backend.counters()["miss"] == 0:
        late.step()
    other.get_or_set("k", lambda: "first")
    assert (late.finish(), loader.calls) == ("first", 0)


def test_another_process_waits_for_the_one_load(backend, other):
    loader = Loader()
    holder = start(backend, "k", loader).to_load()
    waiter = start(other, "k", loader).to_wait()
    assert (holder.finish(), waiter.finish(), loader.calls) == ("loaded", "loaded", 1)


def test_callers_in_one_process_send_one_contender(backend):
    holder = start(backend, "k", Loader()).to_load()
    follower = start(backend, "k", Loader("unused")).to_wait()
    assert isinstance(follower.effect, Wait)
    assert (holder.finish(), follower.finish()) == ("loaded", "loaded")


def test_a_waiter_takes_over_from_a_silent_holder_who_can_still_store(backend, other):
    slow = start(backend, "k", lambda: "slow").past_load()
    waiter = start(other, "k", lambda: "second").to_wait()
    stop_heartbeat(backend, "k")
    waiter.past_load()
    assert (slow.finish(), waiter.finish(), backend.get("k")) == ("slow", "slow", "slow")


def test_a_lease_taken_after_a_delete_does_not_revive_the_old_token(backend, other):
    slow = start(backend, "k", lambda: "old").past_load()
    other.delete("k")
    fresh = start(other, "k", lambda: "new").past_load()
    assert (slow.finish(), fresh.finish(), backend.get("k")) == ("old", "new", "new")


def test_the_heartbeat_never_recreates_a_revoked_lease(backend, other, quick_heartbeat):
    def load():
        other.delete("k")
        eventually(lambda: not backend._engine.runtime.flights.active, what="a heartbeat finds the lease gone")
        return "old"

    assert backend.get_or_set("k", load) == "old"
    assert not raw_client(backend, "k").exists(lease_name(backend, "k"))
    assert backend.get("k") is None


def test_the_heartbeat_is_kept_during_a_load(backend, quick_heartbeat):
    def load():
        stop_heartbeat(backend, "k")
        return eventually(lambda: raw_client(backend, "k").pttl(lease_name(backend, "k")) > 60_000)

    assert backend.get_or_set("k", load) is True


def test_a_caller_who_came_after_the_load_began_does_not_get_its_result(backend, other):
    leader = start(backend, "k", lambda: "old").past_load()
    other.delete("k")
    late = start(backend, "k", lambda: "new").to_wait()
    assert (leader.finish(), late.finish()) == ("old", "new")


def test_an_accepted_commit_is_not_shared_with_a_late_caller_either(backend, other):
    leader = start(backend, "k", lambda: "old").past_load()
    committed = leader.effect.run()
    while isinstance(committed[0], Exception):  # The server had yet to learn the script.
        leader._resume(leader._steps.send, committed)
        committed = leader.effect.run()
    other.delete("k")
    late = start(backend, "k", lambda: "new").to_wait()
    leader._resume(leader._steps.send, committed)
    assert (leader.finish(), late.finish()) == ("old", "new")


def test_a_caller_who_came_before_the_load_shares_it_but_not_the_object(backend, other):
    first = start(other, "k", Loader()).to_load()
    leader = start(backend, "k", lambda: ["loaded"]).to_wait()
    follower = start(backend, "k", Loader("unused")).to_wait()
    other.delete("k")
    leader.past_load()
    other.delete("k")
    mine, theirs = leader.finish(), follower.finish()
    assert mine == theirs == ["loaded"]
    assert mine is not theirs
    first.finish()


def test_a_failed_flight_wakes_its_followers_and_one_takes_over(backend):
    error = KeyError("the loader's own")
    leader = start(backend, "k", Loader(error)).to_load()
    followers = [start(backend, "k", Loader(name)).to_wait() for name in "ab"]
    with pytest.raises(KeyError) as raised:
        leader.finish()
    assert raised.value is error
    followers[0].to_load()
    followers[1].step().to_wait()
    assert [follower.finish() for follower in followers] == ["a", "a"]


def test_after_a_second_failure_nobody_waits(backend, other):
    for _ in range(2):
        with pytest.raises(KeyError):
            backend.get_or_set("k", Loader(KeyError()))
    loading = [start(cache, "k", Loader()).to_load() for cache in (backend, backend, other)]
    assert [caller.finish() for caller in loading] == ["loaded"] * 3
    assert backend.get("k") == "loaded"


def test_after_a_result_that_cannot_be_stored_nobody_waits(backend, other):
    unpicklable = (number for number in ())
    assert backend.get_or_set("k", lambda: unpicklable) is unpicklable
    assert backend.counters()["fill_failed"] == 1
    assert all(start(cache, "k", Loader()).to_load() for cache in (backend, backend, other))


@pytest.mark.parametrize("when", ["claiming", "loading"])
def test_a_cancelled_caller_gives_its_lease_up(backend, when):
    backend.get_or_set("warm", Loader())
    caller = start(backend, "k", Loader())
    while not raw_client(backend, "k").exists(lease_name(backend, "k")):
        reply = caller.effect.run()
        if when == "loading" or not raw_client(backend, "k").exists(lease_name(backend, "k")):
            caller._resume(caller._steps.send, reply)
    with pytest.raises(asyncio.CancelledError):
        caller.throw(asyncio.CancelledError()).finish()
    assert not raw_client(backend, "k").exists(lease_name(backend, "k"))
    assert not backend._engine.runtime.flights.active


def test_past_the_wait_timeout_one_caller_per_process_loads(backend, other, pass_time):
    stuck = start(other, "k", Loader("stuck")).to_load()
    loader = Loader()
    waiters = [start(backend, "k", loader, wait_timeout=30).to_wait() for _ in range(3)]
    pass_time(30)
    eventually(lambda: waiters[1].step().effect.__class__.__name__ == "Load")
    for waiter in (waiters[0], waiters[2]):
        for _ in range(10):
            waiter.step()
    assert [waiters[i].finish() for i in (1, 0, 2)] == ["loaded"] * 3
    assert loader.calls == 1
    assert stuck.finish() == "loaded"


def test_while_one_caller_reloads_early_the_others_keep_the_value(backend, other):
    backend.get_or_set("k", lambda: "old", 100, early_expiration="sync")
    make_due(backend, "k")
    reloading = start(backend, "k", lambda: "new", 100).to_load()
    unused = Loader()
    assert [cache.get_or_set("k", unused, 100) for cache in (backend, other)] == ["old", "old"]
    assert (reloading.finish(), other.get("k"), unused.calls) == ("new", "new", 0)


def test_a_failed_early_reload_gives_the_good_value_and_backs_off(backend, other):
    backend.get_or_set("k", lambda: "old", 100, early_expiration="sync")
    make_due(backend, "k")
    failing = Loader(KeyError())
    assert [cache.get_or_set("k", failing, 100) for cache in (backend, backend, other)] == ["old"] * 3
    assert (failing.calls, backend.counters()["early_reload_failed"]) == (1, 1)

    set_ttl(backend, "k", 0)
    assert start(other, "k", Loader(), 100).to_load().finish() == "loaded", "the back-off holds up no cold caller"


def test_bulk_calls_that_overlap_load_each_key_once(backend, other):
    asked = []

    def load(keys):
        asked.extend(keys)
        return {key: key.upper() for key in keys}

    def start_many(cache, keys):
        return Stepper.get_or_set_many(cache, keys, load)

    first = start_many(backend, ["a", "b"]).to_load()
    second = start_many(other, ["b", "c"]).past_load().to_wait()
    assert (first.finish(), second.finish()) == ({"a": "A", "b": "B"}, {"b": "B", "c": "C"})
    assert sorted(asked) == ["a", "b", "c"]
