"""Two sites share one outbox table and the alias "default". Each row must reach the Redis that it is for."""

import time
from contextlib import suppress

import pytest
import redis
from django.db import connections
from django.db.models import F

from django_resicache._delivery.journal.pending import Failed, PendingInvalidation
from django_resicache._delivery.outbox import courier, recipient
from django_resicache._delivery.outbox.model import Outbox
from django_resicache._delivery.outbox.table import OutboxTable
from django_resicache._ops.operations import outbox
from django_resicache._ops.operations.keyspace import Keyspace
from tests.support.callers import runtime_of
from tests.support.outages import cut_off
from tests.support.servers import eventually

pytestmark = pytest.mark.databases("postgres", "mariadb")

either_writer = pytest.mark.parametrize("has_reached_redis", [True, False], ids=["cut off", "started in the outage"])


@pytest.fixture
def start(live, make_cache, monkeypatch):
    """Starts a new process, which never polls, and waits until it has dealt with the rows that it found."""
    monkeypatch.setattr(courier.Courier, "_poll", lambda self: None)
    started = []

    def start(url, *, waits=True, **options):
        for earlier in started:
            runtime_of(earlier).close()
        started[:] = [make_cache("default", location=url, **options)]
        runtime = runtime_of(started[0])
        if waits:
            eventually(lambda: not runtime.journal.has_pending and not any(runtime.outbox._taken.copy().values()))
        return started[0]

    return start


@pytest.fixture
def fail_a_delete(start, relay):
    """Leaves "old" under the key "k" in the Redis behind the relay, and a row that deletes it."""

    def fail(has_reached_redis=True):
        writer = start(relay.url)
        writer.set("k", "old", None)
        with cut_off(relay):
            writer = writer if has_reached_redis else start(relay.url, waits=False)
            runtime = runtime_of(writer)
            with suppress(redis.ConnectionError):
                writer.delete("k")
            runtime.outbox.settle()
            runtime.close()
        assert Outbox.objects.exists()

    return fail


@either_writer
def test_another_site_leaves_a_row_for_its_own_redis(start, start_server, relay, fail_a_delete, has_reached_redis):
    fail_a_delete(has_reached_redis)
    start(start_server().url)
    assert start(relay.url).get("k") is None
    assert not Outbox.objects.exists()


def test_two_servers_with_one_url_are_told_apart(start, start_server, server, relay, fail_a_delete, monkeypatch):
    monkeypatch.setattr(recipient, "_digest_of_settings", lambda runtime: "the_same")
    fail_a_delete()
    start(start_server().url)
    assert start(relay.url).get("k") is None


def test_localhost_on_another_host_is_another_server(start, start_server, relay, fail_a_delete, monkeypatch):
    fail_a_delete(has_reached_redis=False)
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    start(relay.url)
    assert Outbox.objects.exists()


def test_another_sites_row_ends_no_session_and_is_not_counted(start, start_server, fail_a_delete):
    url = start_server().url
    start(url).set("k", "session", None)
    fail_a_delete()
    other = start(url)
    assert other.get("k") == "session"
    assert runtime_of(other).outbox.state()["outbox_depth"] == 0  # So an idle process may rest.
    assert [size.depth for size in outbox.sizes(Keyspace("default"))] == [0]


def test_the_same_redis_under_another_url_takes_the_row(start, server, fail_a_delete):
    fail_a_delete()
    assert start(server.url).get("k") is None
    assert not Outbox.objects.exists()


def test_a_row_that_names_no_known_redis_is_delivered_once_and_deleted_in_time(start, server, fail_a_delete):
    fail_a_delete(has_reached_redis=False)
    moved = start(server.url)
    assert moved.get("k") is None
    moved.set("k", "new", None)
    assert (start(server.url).get("k"), Outbox.objects.exists()) == ("new", True)
    Outbox.objects.update(saved_at_s=F("saved_at_s") - recipient.KEEP_S - 1)
    assert (start(server.url).get("k"), Outbox.objects.exists()) == ("new", False)


def test_a_redis_whose_id_was_evicted_still_gets_its_row(start, server, relay, fail_a_delete):
    fail_a_delete()
    assert server.client.delete(*server.client.keys("*outbox-id*")) == 1
    assert start(relay.url).get("k") is None


def test_an_overflow_leaves_another_sites_rows_as_they_are(live, start, start_server, relay):
    other = start(start_server().url)
    pending = PendingInvalidation(Failed.DELETE, b":1:k", time.monotonic())
    address = runtime_of(other).outbox._recipient.address
    cache = start(relay.url, JOURNAL_SIZE=2)
    with cut_off(relay):
        OutboxTable.find(connections[live], "default").insert([pending] * 3, address)
        cache.invalidate("mine")
        runtime_of(cache).outbox.settle()
        assert Outbox.objects.get(id__startswith=address).size == 3
