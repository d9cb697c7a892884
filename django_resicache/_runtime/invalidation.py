"""Invalidations as plain values, and the one function that delivers them."""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TypeVar

from redis.exceptions import NoPermissionError, RedisError

from django_resicache._core.steps import Steps
from django_resicache._redis.executor import PROTECTED_WRITE
from django_resicache._store import entries, tags
from django_resicache._store.scanning import Selection

from .journal import Failed
from .process import Runtime

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Invalidation:
    """The entries and tags to end, by their names in Redis. It is plain data, so it can wait for a commit."""

    keys: frozenset[bytes] = frozenset()
    tags: frozenset[bytes] = frozenset()

    @classmethod
    def of(cls, *, keys: Iterable[bytes] = (), tags: Iterable[bytes] = ()) -> "Invalidation":
        return cls(frozenset(keys), frozenset(tags))

    def __or__(self, other: "Invalidation") -> "Invalidation":
        return Invalidation(self.keys | other.keys, self.tags | other.tags)

    def __len__(self) -> int:
        return len(self.keys) + len(self.tags)


def deliver(runtime: Runtime, invalidation: Invalidation) -> Steps[None]:
    """In an outage it goes to the journal. Only wrong settings raise."""
    try:
        names = invalidation.keys | invalidation.tags
        yield from journalled(runtime, Failed.DELETE, names, _delete(runtime, invalidation))
    except RedisError as error:
        runtime.store.report_or_raise(error)


def _delete(runtime: Runtime, invalidation: Invalidation) -> Steps[None]:
    if invalidation.tags:
        yield from tags.invalidate(runtime.executor, list(invalidation.tags), PROTECTED_WRITE)
    if invalidation.keys:
        yield from entries.delete(runtime.executor, list(invalidation.keys), PROTECTED_WRITE)


def journalled(runtime: Runtime, failed: Failed, what: Collection[bytes] | Selection, steps: Steps[T]) -> Steps[T]:
    """Run a write. If it is not known to have arrived, the journal has what it should have invalidated."""
    began = time.monotonic()
    try:
        return (yield from steps)
    except NoPermissionError:
        raise  # No replay would succeed either.
    except BaseException:
        runtime.journal.record(failed, what, began)
        raise
    finally:
        runtime.written(what)
