"""Short runs of the consistency checker."""

import pytest

from tests.support.postgres import postgres_available
from tests.support.servers import skip_without_binary

from .promises import Promises, Rule
from .report import summary
from .run import Plan, run
from .subjects import SUBJECTS


@pytest.fixture(autouse=True)
def servers():
    skip_without_binary()
    if not postgres_available():
        pytest.skip("needs PostgreSQL's programs, or Docker")


def each_once(subject, *faults, **plan):
    return run(Plan(subject, operations=1, faults=len(faults), only=faults, **plan))


def is_caught(subject, rule, *faults, **plan):
    """A short run can miss a fault, so there are a few."""
    results = (each_once(subject, *faults, seed=seed, **plan) for seed in range(8))
    return any(violation.rule is rule for result in results for violation in result.verdict.violations)


def test_promises_hold_through_faults():
    faults = "partition", "frozen", "reset in mid-reply", "demoted", "scripts flushed", "holder killed"
    result = each_once("resicache", *faults, durations=(0.7,), calm_s=2.7)
    assert result.passed, "\n".join(summary(result))
    assert result.verdict.tested[Rule.COMMITTED]
    assert result.verdict.tested[Rule.ACKNOWLEDGED]
    assert result.verdict.tested[Rule.OWN_JOURNAL]


@pytest.mark.parametrize("subject", ["django-redis", "no-revocation"])
def test_a_backend_that_revokes_no_leases_is_caught(subject):
    result = run(Plan(subject, operations=8000, faults=0, only=("scripts flushed",), calm_s=0.7))
    assert Rule.ACKNOWLEDGED in {violation.rule for violation in result.verdict.violations}
    assert not result.passed


def test_a_killed_writer_leaves_nothing_stale():
    places = "at random", "before its commit", "in its commit", "after its commit"
    result = each_once("resicache", *(f"writer killed {place}" for place in places), calm_s=2.7)
    assert result.passed, "\n".join(summary(result))
    assert result.verdict.tested[Rule.KILLED]


def test_a_backend_that_leaves_no_marks_is_caught():
    assert is_caught("no-marks", Rule.KILLED, *["writer killed after its commit"] * 3, calm_s=0.7)


ENDS_IN_PARTITIONS = "exit in a partition", "writer killed in a partition"


def test_what_a_process_could_not_deliver_outlives_it():
    result = each_once("resicache", *ENDS_IN_PARTITIONS, durations=(0.4,), calm_s=6.5)
    assert result.passed, "\n".join(summary(result))
    assert result.verdict.tested[Rule.OUTBOX]


def test_a_backend_with_no_outbox_is_caught():
    assert is_caught("no-outbox", Rule.OUTBOX, *ENDS_IN_PARTITIONS, durations=(0.4,), calm_s=6.5)


@pytest.fixture
def movable_port(server):
    if int(server.client.info("server")["redis_version"].split(".")[0]) < 7:
        pytest.skip("a server takes another's port only from Redis 7 on")


def test_nothing_comes_back_with_a_redis_that_goes_back_in_time(movable_port):
    faults = "old snapshot", "failover", "failback", "writer killed after a failover"
    result = each_once("resicache", *faults, durations=(0.4,), calm_s=3)
    assert result.passed, "\n".join(summary(result))
    assert result.verdict.tested[Rule.KILLED]


def test_a_backend_that_checks_no_identity_is_caught():
    assert is_caught("no-identity", Rule.COMMITTED, "old snapshot", durations=(1.3,), calm_s=1.5)


def test_a_backend_that_stores_while_marks_may_be_lost_is_caught(movable_port):
    assert is_caught("no-quiet-time", Rule.KILLED, *["writer killed after a failover"] * 2, durations=(1,), calm_s=1)


def test_the_in_process_tier_keeps_its_bound_through_faults():
    promises = Promises(staleness=SUBJECTS["local"].staleness)
    result = each_once("local", "partition", "connections closed", durations=(1.3,), calm_s=3.7, promises=promises)
    assert result.passed, "\n".join(summary(result))
    assert result.verdict.tested[Rule.ACKNOWLEDGED]


def test_a_tier_that_hears_no_announcements_is_caught():
    promises = Promises(staleness=SUBJECTS["local-deaf"].staleness)
    assert is_caught("local-deaf", Rule.ACKNOWLEDGED, *["scripts flushed"] * 2, calm_s=1.7, promises=promises)


def test_joins_that_are_not_tracked_are_caught():
    assert is_caught("resicache", Rule.COMMITTED, "scripts flushed", options={"TRACK": ["chaos.Shelf"]}, calm_s=2.7)
