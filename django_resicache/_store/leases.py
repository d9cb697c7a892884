"""The load protocol's transitions, as Redis commands."""

import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, Concatenate, ParamSpec, TypeVar

from redis.exceptions import ClusterCrossSlotError, MovedError, OutOfMemoryError, RedisError

from django_resicache._core.envelope import TOKEN_LIFE_MS, Tokens
from django_resicache._core.events import Events
from django_resicache._core.load.ports import (
    HEARTBEAT_MS,
    Busy,
    Claim,
    Fill,
    Grant,
    Lease,
    Read,
    Release,
    Unavailable,
)
from django_resicache._core.steps import Steps, then
from django_resicache._core.validity import Stored
from django_resicache._redis.errors import CircuitOpenError, is_misconfiguration
from django_resicache._redis.executor import PROTECTED_READ, PROTECTED_WRITE, Command, Executor, ask, checked
from django_resicache._redis.scripts import Script

from . import copies, entries, recent, tags
from .names import LEASE, MARKS
from .names import STALE as STALE_COPY

P = ParamSpec("P")
T = TypeVar("T")

CLAIM = Script(__package__, "claim")
RENEW = Script(__package__, "renew")
RELEASE = Script(__package__, "release")
COMMIT = Script(__package__, "commit")

_FROM_A_CLUSTER = (MovedError, ClusterCrossSlotError)
# A load's tags last as long as its token, so a load that starves the heartbeat can still store.
TAG_LIFE_DURING_LOAD_MS = TOKEN_LIFE_MS + HEARTBEAT_MS
# Follows a stale copy: for how long it outlives the entry. A reader may allow less than the writer did.
_STALE_SUFFIX = struct.Struct(">Q")


def _protected(
    method: "Callable[Concatenate[LeaseStore, P], Steps[T]]",
) -> "Callable[Concatenate[LeaseStore, P], Steps[T]]":
    @functools.wraps(method)
    def steps(store: "LeaseStore", /, *args: P.args, **kwargs: P.kwargs) -> Steps[T]:
        try:
            return (yield from method(store, *args, **kwargs))
        except RedisError as error:
            store.report_or_raise(error)
            raise Unavailable(f"{type(error).__name__}: {error}") from error

    return steps


def as_stored(key: bytes, raw: bytes | None, ttl_ms: int) -> Stored:
    """From the replies to a GET and a PTTL. A TTL of -2 means that it expired between the two."""
    return Stored(key, None if ttl_ms == -2 else raw, ttl_ms)


def _claim_outcome(key: bytes, reply: bytes | list[Any]) -> Stored | Grant | Busy:
    if isinstance(reply, list):
        return Stored(key, *reply)
    kind, token = reply[:1], reply[1:]
    return Busy(token) if kind == b"?" else Grant(token, exclusive=kind == b"!")


class LeaseStore:
    """The `Store` that the load protocol runs on."""

    def __init__(self, executor: Executor, events: Events, *, ignore_exceptions: bool) -> None:
        self._executor, self._events, self._ignore_exceptions = executor, events, ignore_exceptions

    def report_or_raise(self, error: RedisError) -> None:
        """Report an error for a call that outlives an outage. Raise it if it is no outage."""
        if is_misconfiguration(error):
            hint = "for Redis Cluster, set the option CLUSTER" if isinstance(error, _FROM_A_CLUSTER) else ""
            self._events.emit("misconfigured", error=error, detail=hint)
            if not self._ignore_exceptions:
                raise error
        elif not isinstance(error, CircuitOpenError):
            self._events.emit("redis_error", error=error)

    @_protected
    def read(self, keys: Sequence[bytes], tags: Sequence[bytes]) -> Steps[Read]:
        return then(self._read([], keys, tags), itemgetter(1))

    @_protected
    def read_behind(self, extra: Command, keys: Sequence[bytes], tags: Sequence[bytes]) -> Steps[tuple[Any, Read]]:
        """As `read`, with another command in front of it in the same exchange. Also gives that one's reply."""
        (reply,), read = yield from self._read([extra], keys, tags)
        return reply, read

    def _read(
        self, extras: list[Command], keys: Sequence[bytes], tags: Sequence[bytes]
    ) -> Steps[tuple[list[Any], Read]]:
        groups = list(self._executor.groups([*keys, *tags]))
        commands: list[Command] = [(group, (b"MGET", *group)) for group in groups]
        commands += [((key,), (b"PTTL", key)) for key in keys]
        replies = yield from self._executor.send(extras + commands, PROTECTED_READ)
        own_replies = checked(replies[len(extras) :])
        raws = dict(zip(chain(*groups), chain(*own_replies[: len(groups)]), strict=True))
        ttls_ms = own_replies[len(groups) :]
        found = [as_stored(key, raws[key], ttl_ms) for key, ttl_ms in zip(keys, ttls_ms, strict=True)]
        return replies[: len(extras)], Read(found, {tag: raws[tag] or b"" for tag in tags})

    @_protected
    def read_tags(self, names: Sequence[bytes], /) -> Steps[dict[bytes, bytes]]:
        return tags.read(self._executor, names, PROTECTED_READ)

    @_protected
    def read_stale(self, keys: Sequence[bytes], limit_ms: int) -> Steps[dict[Stored, int]]:
        """The stale copies that are within the limit, each with the ms since its entry expired."""
        executor, size = self._executor, _STALE_SUFFIX.size
        commands = [c for key in keys for c in entries.read_with_ttl(key, executor.companion(key, STALE_COPY))]
        found = {}
        for key, raw, ttl_ms in entries.stored_from(keys, (yield from executor.send(commands, PROTECTED_READ))):
            if raw and len(raw) > size and (stale_ms := _STALE_SUFFIX.unpack(raw[-size:])[0] - ttl_ms) <= limit_ms:
                found[Stored(key, raw[:-size])] = max(0, stale_ms)
        return found

    @_protected
    def claim(self, claims: Sequence[Claim], holder: bytes) -> Steps[list[Stored | Grant | Busy]]:
        commands = []
        for key, seen, patience, heartbeat_ms, awaited in claims:
            names = [key, self._lease(key), self._executor.companion(key, MARKS)]
            commands.append(((key,), CLAIM(names, seen, holder, patience.value, heartbeat_ms, awaited)))
        replies = checked((yield from self._executor.send(commands, PROTECTED_WRITE)))
        return [_claim_outcome(claim.key, reply) for claim, reply in zip(claims, replies, strict=True)]

    @_protected
    def renew(self, leases: Sequence[Lease], tokens: Tokens) -> Steps[list[Lease]]:
        """Keep the heartbeats and the tags. Gives the leases that were revoked."""
        commands: list[Command] = [
            ((key,), RENEW([self._lease(key)], token, me, HEARTBEAT_MS)) for key, token, me in leases
        ]
        replies = yield from self._executor.send(commands, PROTECTED_WRITE)
        if tokens:
            yield from tags.cover(self._executor, tokens, TAG_LIFE_DURING_LOAD_MS, PROTECTED_WRITE)
        return [lease for lease, reply in zip(leases, replies, strict=False) if reply == 0]

    @_protected
    def release(self, leases: Sequence[Lease], how: Release, scatter_ms: int) -> Steps[None]:
        commands = [
            ((key,), RELEASE([self._lease(key)], token, me, how.value, scatter_ms)) for key, token, me in leases
        ]
        replies = yield from self._executor.send(commands, PROTECTED_WRITE)
        # A full server refuses to change a lease, but not to delete it.
        stuck = [key for (key, _, _), reply in zip(leases, replies, strict=True) if isinstance(reply, OutOfMemoryError)]
        if stuck:
            yield from self._executor.send([((key,), (b"DEL", self._lease(key))) for key in stuck], PROTECTED_WRITE)

    @_protected
    def commit(self, fills: Sequence[Fill]) -> Steps[list[Stored | None]]:
        commands: list[Command] = []
        listings: list[Command] = []
        for (key, token, _), seen, raw, ttl_ms, stale_ms, listing in fills:
            if listing and ttl_ms:
                listings.append(copies.adding(self._executor, listing, key, ttl_ms))
            # Not the key's tag: a reload doesn't invalidate what was built from the earlier value.
            names = [key, self._lease(key), self._executor.companion(key, STALE_COPY)]
            commands.append(
                (
                    (key,),
                    COMMIT(
                        names, token, seen, raw, ttl_ms, stale_ms and ttl_ms + stale_ms, _STALE_SUFFIX.pack(stale_ms)
                    ),
                )
            )
        # A listing that fails costs no more than a line in a report.
        replies = checked((yield from self._executor.send(commands + listings, PROTECTED_WRITE))[: len(commands)])
        return [None if r == 1 else Stored(fill.lease.key, *r) for fill, r in zip(fills, replies, strict=True)]

    @_protected
    def add(self, key: bytes, raw: bytes, ttl_ms: int, seen: bytes) -> Steps[Stored | None]:
        if (
            yield from entries.write_one(self._executor, entries.ADD, key, ttl_ms, raw, seen, mode=PROTECTED_WRITE)
        ) == 1:
            return None
        return Stored(key, (yield from ask(self._executor, key, (b"GET", key), PROTECTED_READ)))

    @_protected
    def take_tags(self, names: Sequence[bytes], /) -> Steps[Tokens]:
        return tags.take(self._executor, names, TAG_LIFE_DURING_LOAD_MS, PROTECTED_WRITE)

    @_protected
    def take_with_ages(self, names: Mapping[bytes, str], /) -> Steps[dict[bytes, tags.Taken]]:
        return tags.take_with_ages(self._executor, names, TAG_LIFE_DURING_LOAD_MS, PROTECTED_WRITE)

    @_protected
    def ms_since_invalidation(self, names: Sequence[bytes], /) -> Steps[int]:
        return recent.ms_since_invalidation(self._executor, names)

    @_protected
    def cover_tags(self, tokens: Tokens, ttl_ms: int) -> Steps[set[bytes]]:
        """Make the tags outlast an entry with this TTL. Gives those that have been invalidated."""
        return tags.cover(self._executor, tokens, ttl_ms, PROTECTED_WRITE)

    def _lease(self, key: bytes) -> bytes:
        return self._executor.companion(key, LEASE)
