"""A busy machine can hold any process or thread up for a second. No test may notice."""

import time
from functools import partial

import pytest

from django_resicache._core.load import filling, protocol
from django_resicache._core.load.ports import Claim
from django_resicache._runtime import heartbeat, reporter
from django_resicache._runtime.celery import broker
from django_resicache._store import leases

PATIENT_S = 5  # A deadline that the test expects no call to reach.
DEADLINE_S = 1.5  # One that the test waits out, although its other calls must meet it.
LONG_MS = 30_000


@pytest.fixture(autouse=True)
def patient_timings(monkeypatch):
    """No lease lapses, no heartbeat or report comes between a test's steps, and a broker has time to answer."""
    monkeypatch.setattr(protocol, "Claim", partial(Claim, heartbeat_ms=LONG_MS))
    monkeypatch.setattr(leases, "HEARTBEAT_MS", LONG_MS)
    monkeypatch.setattr("django_resicache._backend.django_pages.HEARTBEAT_MS", LONG_MS)
    monkeypatch.setattr(heartbeat, "INTERVAL_S", LONG_MS / 1000 / 2)
    monkeypatch.setattr(reporter, "INTERVAL_S", 3600)
    monkeypatch.setattr(filling, "SCATTER_MS", LONG_MS)
    for name, value in broker._BOUNDED.items():
        if value == broker.TIME_LIMIT_S:
            monkeypatch.setitem(broker._BOUNDED, name, PATIENT_S)
    monkeypatch.setattr(broker, "TIME_LIMIT_S", PATIENT_S)


@pytest.fixture
def quick_heartbeat(patient_timings, monkeypatch):
    """For a test of what the heartbeat's thread does."""
    monkeypatch.setattr(heartbeat, "INTERVAL_S", 0.05)


@pytest.fixture
def pass_time(monkeypatch):
    """Moves on the clock by which callers wait."""
    skipped = []
    clock = type("Clock", (), {"monotonic": lambda: time.monotonic() + sum(skipped)})
    monkeypatch.setattr(protocol, "time", clock)
    return skipped.append
