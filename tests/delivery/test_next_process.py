"""A writer fails a delete and exits. The site's next process must deliver it in full, once, whatever has changed."""

from contextlib import suppress

import pytest
import redis

from django_resicache._delivery.outbox import courier
from django_resicache._delivery.outbox.model import Outbox
from tests.support.callers import runtime_of
from tests.support.outages import cut_off
from tests.support.servers import eventually

pytestmark = pytest.mark.databases("postgres", "mariadb")


@pytest.fixture
def start(live, make_cache, relay, monkeypatch):
    """Starts the next process, which never polls, and waits until it has dealt with the rows that it found."""
    monkeypatch.setattr(courier.Courier, "_poll", lambda self: None)
    started = []

    def start(*, waits=True):
        for earlier in started:
            runtime_of(earlier).close()
        started[:] = [make_cache("default", location=relay.url)]
        runtime = runtime_of(started[0])
        if waits:
            eventually(lambda: not runtime.journal.has_pending and not any(runtime.outbox._taken.copy().values()))
        return started[0]

    return start


def fail_a_delete_and_exit(writer):
    with suppress(redis.ConnectionError):
        writer.delete("k")
    runtime_of(writer).outbox.settle()
    runtime_of(writer).close()
    assert Outbox.objects.exists()


def test_a_session_is_deleted_after_evictions_by_a_container_with_a_new_name(start, server, relay, monkeypatch):
    writer = start()
    writer.set("k", "session", 600)
    with cut_off(relay):
        fail_a_delete_and_exit(writer)
    for evicted in set(server.client.keys()) - {writer.make_key("k").encode()}:
        server.client.delete(evicted)
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    assert start().get("k") is None


def test_a_delivered_delete_ends_no_later_lock_though_redis_is_emptied(start, server, relay):
    writer = start()
    with cut_off(relay):
        fail_a_delete_and_exit(writer)
    server.client.flushall()
    worker = start()
    server.client.flushall()
    assert worker.add("k", "lock", None)
    assert start().get("k") == "lock"


def test_the_row_of_a_job_that_never_reached_redis_does_not_stay(start, relay, monkeypatch):
    with cut_off(relay):
        fail_a_delete_and_exit(start(waits=False))
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    start()
    assert not Outbox.objects.exists()
