"""Celery tasks. None of them calls a loader."""

import time

from celery import shared_task
from redis.exceptions import RedisError

from ._aliases import engine_of
from ._runtime.celery.publisher import SHORTEN_TASK
from ._runtime.drivers import run
from ._store import early

__all__ = ["flush", "shorten_ttl"]


@shared_task(name=SHORTEN_TASK, ignore_result=True)
def shorten_ttl(alias: str, key: str, version: str, grace: int, sent: float | None = None) -> str:
    """Shorten the TTL of the final `key` to `grace` ms, only if its value version is still `version`.

    Returns the outcome. It is safe to run late or twice, and is not retried: requests reload inside the grace anyway.
    The arguments' names are in queued messages, so they can't change. `sent` is the Unix time of publishing.
    """
    runtime, name = engine_of(alias).runtime, key.encode()
    delay_s = None if sent is None else max(0.0, time.time() - sent)
    try:
        outcome = run(early.shorten(runtime.executor, name, bytes.fromhex(version), max(1, int(grace))))
    except RedisError as error:
        runtime.events.emit("task_failed", name, seconds=delay_s, error=error)
        return "failed"
    runtime.events.emit(f"task_{outcome}", name, seconds=delay_s)
    return outcome


@shared_task(name="django_resicache.flush", ignore_result=True)
def flush(cache: str | None = None) -> int:
    """Write pending write-behind changes to the database. Schedule it with beat; overlapping runs are safe.

    `cache` limits it to the models on one alias. Returns the number of rows written.
    """
    from . import models  # A worker imports its tasks before Django's apps are ready.

    return models.flush(cache=cache)
