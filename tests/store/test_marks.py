"""From just before a commit until just after it, nothing that it invalidates can be stored from the database."""

import pytest
from django.db import connections, transaction

from django_resicache._delivery.invalidation import Invalidation, clear, deliver, mark
from django_resicache._runtime.drivers import run
from django_resicache._store import marks
from tests.support.callers import Loader, QueryingLoader, Stepper, assert_take_turns, runtime_of
from tests.support.outages import cut_off
from tests.support.postgres import elsewhere
from tests.support.servers import eventually

pytestmark = pytest.mark.every_topology
on_one_server = pytest.mark.topologies("single")


@pytest.fixture(params=["key", "tag"])
def target(request, backend):
    engine = backend._engine
    if request.param == "key":
        return Invalidation.of(keys=[engine.names.key("k")])
    return Invalidation.of(tags=engine.tags("t"))


def is_stored(cache):
    """Whether a load that reads the database can be stored now."""
    runtime_of(cache).flights.contention.records.clear()
    loader = QueryingLoader()
    for _ in range(2):
        assert cache.get_or_set("k", loader, tags="t") == "loaded"
    return loader.calls < 2


def test_a_mark_ends_the_entry_and_lets_nothing_be_stored_until_it_is_cleared(backend, other, target):
    other.get_or_set("k", lambda: "old", tags="t")
    assert run(mark(runtime_of(backend), target, "a"))
    assert not is_stored(other)
    run(clear(runtime_of(backend), target, "a"))
    assert is_stored(other)


def test_a_load_that_makes_no_query_is_stored_behind_a_mark_until_the_clear(backend, other, target):
    run(mark(runtime_of(backend), target, "a"))
    assert (other.get_or_set("k", int, tags="t"), other.incr("k"), other.get("k")) == (0, 1, 1)
    assert other.get_or_set("k", Loader(), tags="t") == 1
    run(clear(runtime_of(backend), target, "a"))
    assert other.get("k") is None


@on_one_server
def test_a_load_that_queries_is_not_stored_through_such_an_entry(backend, other, target):
    def inner():
        return other.get_or_set("k", int, tags="t")

    def outer(row):
        return other.get_or_set("outer", lambda: (inner(), QueryingLoader(row)())[1])

    run(mark(runtime_of(backend), target, "killed"))
    inner()
    assert [outer("before the commit"), outer("after it")] == ["before the commit", "after it"]


@on_one_server
def test_a_load_that_queries_is_not_stored_if_it_shares_a_load_behind_a_mark(backend, other, target):
    run(mark(runtime_of(backend), target, "killed"))
    first = Stepper.get_or_set(other, "k", int, tags="t").to_load()
    outers, inners = [Stepper.get_or_set(other, key, QueryingLoader()).to_load() for key in "ab"], []
    for outer in outers:
        with outer.effect.scope.entered():
            inners.append(Stepper.get_or_set(other, "k", int, tags="t").to_wait())
    first.finish()
    inners[0].to_load()
    inners[1].step().to_wait()
    assert [call.finish() for call in inners + outers] == [0, 0, "loaded", "loaded"]
    assert other.get_many(["a", "b"]) == {}


@on_one_server
def test_once_the_mark_has_lapsed_a_load_is_stored_with_that_entry_in_it(backend, other, target):
    run(mark(runtime_of(backend), target, "killed"))
    other.get_or_set("k", int, tags="t")
    client = other.client.get_client()
    client.delete(*client.keys("*~resicache~marks*"), *target.tags)
    other.get_or_set("outer", lambda: (other.get_or_set("k", int, tags="t"), QueryingLoader()()))
    assert other.get("outer") == (0, "loaded")


def test_an_invalidation_overtakes_such_a_load_too(backend, other, target):
    run(mark(runtime_of(backend), target, "a"))
    slow = Stepper.get_or_set(other, "k", lambda: "old", tags="t").past_load()
    run(deliver(runtime_of(backend), target))
    assert (slow.finish(), other.get("k")) == ("old", None)


def test_callers_behind_a_mark_take_turns_and_get_no_load_that_began_before_them(backend, other, target):
    run(mark(runtime_of(backend), target, "killed"))
    other.get_or_set("k", QueryingLoader(), tags="t")
    assert_take_turns(lambda value: Stepper.get_or_set(backend, "k", QueryingLoader(value), tags="t"))


def test_a_mark_refuses_a_load_that_is_under_way(backend, other, target):
    slow = Stepper.get_or_set(other, "k", lambda: "old", tags="t").past_load()
    run(mark(runtime_of(backend), target, "a"))
    assert (slow.finish(), other.get("k")) == ("old", None)


def test_a_writer_lifts_only_its_own_mark(backend, other, target):
    runtime = runtime_of(backend)
    for writer in "ab":
        run(mark(runtime, target, writer))
    run(clear(runtime, target, "b"))
    assert not is_stored(other)
    run(clear(runtime, target, "a"))
    assert is_stored(other)


def test_each_mark_has_its_own_deadline(backend, other, target, monkeypatch):
    runtime = runtime_of(backend)
    run(mark(runtime, target, "alive"))
    monkeypatch.setattr(marks, "LIFE_MS", 1)
    run(mark(runtime, target, "killed"))
    assert not is_stored(other)
    run(clear(runtime, target, "alive"))
    eventually(lambda: is_stored(other))


@pytest.mark.parametrize(
    "write",
    [
        lambda cache: cache.delete("k"),
        lambda cache: cache.invalidate_tags("t"),
        lambda cache: cache.clear(),
        lambda cache: cache.delete_pattern("k*"),
    ],
    ids=["delete", "invalidate_tags", "clear", "delete_pattern"],
)
def test_no_other_invalidation_lifts_it(backend, other, target, write):
    run(mark(runtime_of(backend), target, "a"))
    write(other)
    assert not is_stored(other)


@on_one_server
def test_a_replayed_invalidation_lifts_no_mark(backend, make_cache, relay, target):
    cache = make_cache(location=relay.url)
    run(mark(runtime_of(backend), target, "a"))
    with cut_off(relay):
        cache.invalidate("k"), cache.invalidate_tags("t")
    assert cache.drain()
    assert not is_stored(backend)


def test_nobody_waits_for_a_load_that_a_mark_refuses(backend, other, target):
    run(mark(runtime_of(backend), target, "a"))
    loading = [Stepper.get_or_set(cache, "k", Loader(), tags="t").to_load() for cache in (backend, other)]
    assert [caller.finish() for caller in loading] == ["loaded"] * 2


@on_one_server
def test_a_full_server_takes_a_mark(backend, make_cache, start_server, target):
    server = start_server()
    cache = make_cache(location=server.url)
    cache.set("filler", "x")
    server.client.config_set("maxmemory", 1)
    assert run(mark(runtime_of(cache), target, "a"))
    server.client.config_set("maxmemory", 0)
    assert not is_stored(cache)


@on_one_server
@pytest.mark.parametrize("invalidate", ["invalidate", "invalidate_tags"])
def test_a_reader_just_after_the_commit_gets_nothing_old(backend, other, database, invalidate, monkeypatch):
    connection, seen = connections[database], []
    commit = connection._commit

    def read(value):
        def load():
            connections[database].cursor().execute("SELECT 1")
            return value

        return elsewhere(other.get_or_set, "k", load, tags="k").result(30)

    def commit_between_two_reads():
        read("old")
        commit()
        seen.append(read("new"))

    with monkeypatch.context() as patch, transaction.atomic(database):
        patch.setattr(connection, "_commit", commit_between_two_reads)
        getattr(backend, invalidate)("k")
        read("old")
    assert seen == ["new"]
    runtime_of(other).flights.contention.records.clear()
    assert (read("stored"), other.get("k")) == ("stored", "stored")


@on_one_server
def test_a_mark_does_not_wait_for_a_server_that_has_just_failed_the_invalidation(backend, make_cache, relay, target):
    cache = make_cache(location=relay.url, FALLBACK_AFTER=0.2)
    cache.get_or_set("connects", Loader())
    with relay.partitioned():
        cache.invalidate("k")
        marking = Stepper(mark(runtime_of(cache), target, "a"))
        assert (marking.done, marking.result) == (True, False)


@on_one_server
def test_each_of_many_writers_keeps_its_mark(backend, other, target):
    """So many that a script's first read of the tag doesn't get them all."""
    runtime, writers = runtime_of(backend), [f"{number:016x}" for number in range(40)]
    for writer in writers:
        run(mark(runtime, target, writer))
    for writer in writers:
        assert not is_stored(other)
        run(clear(runtime, target, writer))
    assert is_stored(other)


def test_tags_that_are_ended_together_each_keep_their_own_marks(backend, other):
    runtime, tags = runtime_of(backend), backend._engine.tags
    one, several = Invalidation.of(tags=tags("t")), Invalidation.of(tags=tags(["s", "t", "u"]))
    run(mark(runtime, one, "first"))
    run(mark(runtime, several, "second"))
    run(clear(runtime, several, "second"))
    loader = QueryingLoader()
    for _ in range(2):
        other.get_or_set("beside", loader, tags=["s", "u"])
    assert loader.calls == 1
    assert not is_stored(other)
