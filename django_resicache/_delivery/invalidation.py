"""Invalidations as plain values, and the ways to deliver them: at once, or as a mark and a clear around a commit."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from redis.exceptions import NoPermissionError, RedisError

from django_resicache._core.envelope import new_token
from django_resicache._core.steps import Steps
from django_resicache._redis.executor import PROTECTED_WRITE
from django_resicache._runtime.process import Runtime
from django_resicache._store import entries, marks, tags
from django_resicache._store.scanning import Selection

from . import own_writes
from .journal import Failed

T = TypeVar("T")
Guard = tuple[bytes, frozenset[str]]


@dataclass(frozen=True, slots=True)
class Invalidation:
    """The entries and tags to end, by their names in Redis. It is plain data, so it can wait for a commit."""

    keys: frozenset[bytes] = frozenset()
    tags: frozenset[bytes] = frozenset()
    # For writes whose rows are known: a table's bulk tag, and the ids of the columns whose row tags are among `tags`.
    # The bulk tag is ended only if readers use another column. See lua/end_tags.lua.
    guards: frozenset[Guard] = frozenset()

    @classmethod
    def of(
        cls, *, keys: Iterable[bytes] = (), tags: Iterable[bytes] = (), guards: Iterable[Guard] = ()
    ) -> "Invalidation":
        return cls(frozenset(keys), frozenset(tags), frozenset(guards))

    @property
    def names(self) -> frozenset[bytes]:
        """All that it may end. A late delivery simply ends them all."""
        return self.keys | self.tags | {tag for tag, _ in self.guards}

    def columns_by_guard(self) -> dict[bytes, str]:
        """Of several writes to one table, only the columns that they all supplied."""
        supplied: dict[bytes, frozenset[str]] = {}
        for tag, columns in self.guards:
            supplied[tag] = supplied.get(tag, columns) & columns
        return {tag: ",".join(columns) for tag, columns in supplied.items() if tag not in self.tags}

    def __or__(self, other: "Invalidation") -> "Invalidation":
        return Invalidation(self.keys | other.keys, self.tags | other.tags, self.guards | other.guards)

    def __len__(self) -> int:
        return len(self.keys) + len(self.tags)


def deliver(runtime: Runtime, invalidation: Invalidation) -> Steps[None]:
    """In an outage it goes to the journal. Only wrong settings raise."""
    yield from _deliver(runtime, invalidation, _delete(runtime, invalidation))


def new_writer() -> str:
    """An id for one commit's marks."""
    return new_token().hex()


def mark(runtime: Runtime, invalidation: Invalidation, writer: str) -> Steps[bool]:
    """Just before a commit: end the entries and tags, and let nobody store under them. False if that has failed."""
    if has_waited_in_vain(runtime, invalidation):
        return False
    runtime.endings.note_write(invalidation.tags)
    guards, held = invalidation.columns_by_guard(), own_writes.tokens_held(runtime, invalidation.tags)
    try:
        yield from marks.leave(runtime.executor, list(invalidation.keys), list(invalidation.tags), guards, writer, held)
    except RedisError as error:
        with suppress(RedisError):  # Even wrong settings are only logged: they must not fail the site's transaction.
            runtime.store.report_or_raise(error)
        return False
    finally:
        runtime.written(invalidation.names)
    return True


def has_waited_in_vain(runtime: Runtime, invalidation: Invalidation) -> bool:
    """Whether one of its servers has just failed to answer this process. A write is not delayed twice."""
    if not runtime.journal.has_pending:
        return False
    servers = map(runtime.topology.primary_of, invalidation.names)
    return any(server and server.breaker.silent_since is not None for server in servers)


def clear(runtime: Runtime, invalidation: Invalidation, writer: str) -> Steps[None]:
    """After the commit, or its failure: as `deliver`, and lift the writer's marks."""
    return _deliver(runtime, invalidation, _lift(runtime, invalidation, writer))


def _lift(runtime: Runtime, invalidation: Invalidation, writer: str) -> Steps[None]:
    guards, held = invalidation.columns_by_guard(), own_writes.tokens_held(runtime, invalidation.tags)
    keys, tag_names = list(invalidation.keys), list(invalidation.tags)
    if next_tokens := (yield from marks.lift(runtime.executor, keys, tag_names, guards, writer, held)):
        own_writes.replace_tokens(runtime, next_tokens)


def deliver_later(runtime: Runtime, invalidation: Invalidation) -> None:
    """Leave it to the journal's thread, for a caller who has just waited for Redis in vain."""
    names = invalidation.names
    runtime.journal.record(Failed.INVALIDATE, names, time.monotonic())
    runtime.written(names)
    runtime.endings.note_write(invalidation.tags)


def _deliver(runtime: Runtime, invalidation: Invalidation, steps: Steps[None]) -> Steps[None]:
    runtime.endings.note_write(invalidation.tags)
    try:
        yield from journalled(runtime, Failed.INVALIDATE, invalidation.names, steps)
    except RedisError as error:
        runtime.store.report_or_raise(error)


def _delete(runtime: Runtime, invalidation: Invalidation) -> Steps[None]:
    if invalidation.guards:
        yield from _lift(runtime, invalidation, writer="")
        return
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
