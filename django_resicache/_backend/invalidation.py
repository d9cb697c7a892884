"""Deletes that never raise in an outage, and that are repeated when the surrounding transaction commits."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from redis.exceptions import RedisError

from django_resicache._core.steps import Steps
from django_resicache._database import transactions
from django_resicache._redis.executor import PROTECTED_WRITE
from django_resicache._runtime.drivers import run
from django_resicache._runtime.journal import Failed
from django_resicache._runtime.process import Runtime
from django_resicache._store import entries, tags
from django_resicache._store.names import TAG

from .exact import journalled


def invalidate(runtime: Runtime, keys: Sequence[bytes]) -> Steps[None]:
    """Of entries and tags alike."""
    try:
        yield from journalled(runtime, Failed.DELETE, keys, _delete(runtime, keys))
    except RedisError as error:
        runtime.store.report_or_raise(error)


def _delete(runtime: Runtime, keys: Sequence[bytes]) -> Steps[None]:
    if names := [key for key in keys if TAG in key]:
        yield from tags.invalidate(runtime.executor, names, PROTECTED_WRITE)
    if names := [key for key in keys if TAG not in key]:
        yield from entries.delete(runtime.executor, names, PROTECTED_WRITE)


@dataclass(frozen=True, slots=True)
class AfterCommit:
    """The database has committed, so nothing that Redis does may fail the request."""

    runtime: Runtime

    def __call__(self, keys: list[bytes]) -> None:
        with suppress(RedisError):  # Already logged.
            run(invalidate(self.runtime, keys))


def invalidate_now_and_at_commit(runtime: Runtime, keys: Sequence[bytes]) -> Steps[None]:
    # Until the commit, another connection can still load the old data.
    for tracker in transactions.trackers():
        tracker.at_commit(AfterCommit(runtime), keys)
    return invalidate(runtime, keys)
