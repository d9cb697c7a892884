"""A server that refuses TIME takes no marks. What is saved in their place must still be delivered."""

import time
from contextlib import suppress
from functools import partial

import pytest
from django.contrib.auth.models import Group
from django.db import transaction
from redis.exceptions import ResponseError

from django_resicache._delivery.journal import Failed, replay
from django_resicache._delivery.outbox.model import Outbox
from django_resicache._ops.operations import doctor, servers
from django_resicache._ops.operations.keyspace import Keyspace
from tests.support.callers import runtime_of
from tests.support.servers import eventually

pytestmark = pytest.mark.databases("postgres")


@pytest.fixture(params=["by its ACL", "altogether", "only in scripts"])
def backend(request, live, make_cache, start_server, monkeypatch):
    make = partial(make_cache, "default", TRACK=["auth.Group"])
    if request.param == "by its ACL":
        server = start_server("--user", "site", "on", ">for-tests", "~*", "+@all", "-time")
        return make(location=server.url, USERNAME="site", PASSWORD="for-tests")
    if request.param == "only in scripts":  # Redis has no such setting, so a direct TIME is answered here.

        def read_clocks(executor, keys, mode):
            yield from ()
            return [divmod(time.time_ns() // 1000, 10**6)] * len(keys), replay._RoundTrip(*[time.monotonic()] * 2)

        monkeypatch.setattr(replay, "_read_clocks", read_clocks)
    return make(location=start_server("--rename-command", "TIME", "").url)


def test_without_time_commits_invalidate_and_leave_no_row_behind(live, backend):
    backend.get_or_set("k", lambda: "old", 600)
    backend.get_or_set("tagged", lambda: "old", 600, tags=["t"])
    assert len(backend.get_many(["k", "tagged"])) == 2
    for number in range(10):
        with transaction.atomic(live):
            backend.invalidate("k")
            with suppress(ResponseError):  # As for any right that the ACL lacks.
                backend.invalidate_tags("t", f"t{number}")
        Group.objects.create(name=str(number))
    assert runtime_of(backend).events.counts["outbox_saved"]
    assert Group.objects.count() == 10
    eventually(lambda: not Outbox.objects.exists() and not len(runtime_of(backend).journal), 15)
    assert backend.get_many(["k", "tagged"]) == {}


def test_without_time_a_late_delete_takes_a_value_and_spares_a_lock(backend):
    backend.set("value", "old", 600)
    backend.add("lock", "owner", 600)
    runtime_of(backend).journal.record(Failed.DELETE, [b":1:value", b":1:lock"], time.monotonic())
    assert backend.get_many(["value", "lock"]) == {"lock": "owner"}


def test_the_doctor_and_the_dashboard_name_a_refusal_of_time(backend):
    keyspace = Keyspace("default")
    diagnosis = doctor.diagnose(keyspace, worker_timeout_s=0.1)
    for findings in (diagnosis.findings, doctor.glance(keyspace, servers.probe(keyspace))):
        (error,) = [finding for finding in findings if finding.status == "error"]
        assert "refuses TIME in scripts" in error.found
        assert "+time" in error.advice


def test_without_time_no_tracked_value_is_stored(live, backend):
    with suppress(ResponseError):
        assert backend.get_or_set("groups", Group.objects.count, 600) == 0
    assert backend.get("groups") is None
