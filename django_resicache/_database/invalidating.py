"""Holds an invalidation back until its transaction commits."""

from contextlib import suppress
from dataclasses import dataclass

from redis.exceptions import RedisError

from django_resicache._core.steps import Steps
from django_resicache._runtime.drivers import run
from django_resicache._runtime.invalidation import Invalidation, deliver
from django_resicache._runtime.process import Runtime
from django_resicache._store.names import TAG

from . import transactions


def invalidate(runtime: Runtime, names: list[bytes]) -> Steps[None]:
    tags = [name for name in names if TAG in name]
    return deliver(runtime, Invalidation.of(keys=[name for name in names if TAG not in name], tags=tags))


@dataclass(frozen=True, slots=True)
class AfterCommit:
    """The database has committed, so nothing that Redis does may fail the request."""

    runtime: Runtime

    def __call__(self, names: list[bytes]) -> None:
        with suppress(RedisError):  # Already logged.
            run(invalidate(self.runtime, names))


def invalidate_now_and_at_commit(runtime: Runtime, invalidation: Invalidation) -> Steps[None]:
    # Until the commit, another connection can still load the old data.
    for tracker in transactions.trackers():
        tracker.at_commit(AfterCommit(runtime), invalidation.keys | invalidation.tags)
    return deliver(runtime, invalidation)
