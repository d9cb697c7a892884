"""The load protocol's transitions, as Redis commands."""

import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from redis.exceptions import ClusterCrossSlotError, MovedError, RedisError

from django_resicache._core.envelope import TOKEN_LIFE_MS, TOKEN_SIZE, Tokens, new_token, tail_of
from django_resicache._core.events import Events
from django_resicache._core.load.ports import (
    HEARTBEAT_MS,
    Busy,
    Claim,
    Fill,
    Grant,
    Lease,
    Overtaken,
    Read,
    Release,
    Unavailable,
)
from django_resicache._core.load.reasons import Reason
from django_resicache._core.steps import Steps, then
from django_resicache._core.validity import Stored
from django_resicache._redis.errors import CircuitOpenError, is_misconfiguration, is_out_of_memory
from django_resicache._redis.executor import PROTECTED_READ, PROTECTED_WRITE, Command, Executor, ask, checked
from django_resicache._redis.refusals import refusal_in
from django_resicache._redis.scripts import Args, Script
from django_resicache._redis.topologies.slots import is_cross_slot

from . import copies, entries, recent, renders, tags
from .names import KEY_TAG, LEASE, MARKS, RECHECK
from .names import STALE as STALE_COPY

P = ParamSpec("P")
T = TypeVar("T")

CLAIM = Script(__package__, "claim")
RENEW = Script(__package__, "renew")
RELEASE = Script(__package__, "release")
COMMIT = Script(__package__, "commit")
KEEP_COMPANION = Script(__package__, "keep_companion")
FOLLOW_KEY = Script(__package__, "follow_key")

_FROM_A_CLUSTER = (MovedError, ClusterCrossSlotError)
# A load's tags last as long as its token, so a load that starves the heartbeat can still store.
TAG_LIFE_DURING_LOAD_MS = TOKEN_LIFE_MS + HEARTBEAT_MS
# Follows a stale copy: for how long it outlives the entry. A reader may allow less than the writer did.
_STALE_SUFFIX = struct.Struct(">Q")


class Followed(NamedTuple):
    """What a key held when its tag had this token."""

    stored: Stored
    tag: bytes
    token: bytes
    is_collection: bool  # It is a set or a hash, for example, whose writes end no tag.


def reason_for(error: BaseException) -> Reason:
    """Why a load that met this error is not stored."""
    refusal = refusal_in(error)
    return Reason("refused", refusal.value) if refusal else Reason("outage")


def _protected(
    method: "Callable[Concatenate[LeaseStore, P], Steps[T]]",
) -> "Callable[Concatenate[LeaseStore, P], Steps[T]]":
    @functools.wraps(method)
    def steps(store: "LeaseStore", /, *args: P.args, **kwargs: P.kwargs) -> Steps[T]:
        try:
            return (yield from method(store, *args, **kwargs))
        except RedisError as error:
            store.report_or_raise(error)
            raise Unavailable(f"{type(error).__name__}: {error}", reason_for(error)) from error

    return steps


def as_stored(key: bytes, raw: bytes | None, ttl_ms: int) -> Stored:
    """From the replies to a GET and a PTTL. A TTL of -2 means that it expired between the two."""
    return Stored(key, None if ttl_ms == -2 else raw, ttl_ms)


def _claim_outcome(claim: Claim, reply: bytes | list[Any]) -> Stored | Grant | Busy:
    tag_tokens: Tokens = ()
    if isinstance(reply, bytes):
        answer = reply
    elif isinstance(reply[1], list):
        answer = reply[0]
        tag_tokens = tuple((tag, taken[:TOKEN_SIZE]) for tag, taken in zip(claim.tags, reply[1], strict=True))
    else:
        return Stored(claim.key, *reply)
    kind, token = answer[:1], answer[1:]
    return Busy(token) if kind == b"?" else Grant(token, kind == b"+", tag_tokens, is_marked=kind == b"#")


def _commit_outcome(fill: Fill, reply: int | list[Any]) -> Stored | Overtaken | None:
    if isinstance(reply, int):
        return None
    return Overtaken(*reply) if len(reply) == 1 else Stored(fill.lease.key, *reply)


def _life_ms(fill: Fill) -> int:
    """Of the entry or its stale copy, whichever lasts longer. 0 is no expiry."""
    return fill.ttl_ms + fill.stale_ms


def _refused_by_proxy(replies: Sequence[Any]) -> list[int]:
    """The positions of the scripts that did not run, because the server has just turned out to be a sharding proxy."""
    return [position for position, reply in enumerate(replies) if is_cross_slot(reply)]


def _replace(replies: list[Any], positions: Sequence[int], new_replies: Sequence[Any]) -> None:
    for position, reply in zip(positions, new_replies, strict=True):
        replies[position] = reply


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
    def read_and_follow(self, keys: Sequence[bytes]) -> Steps[list[Followed]]:
        """Read the keys from their primaries, and take their tags."""
        tag_of = {key: self._executor.companion(key, KEY_TAG) for key in keys}
        life_ms = tags.tag_ttl_ms(TAG_LIFE_DURING_LOAD_MS)
        commands = [((key,), FOLLOW_KEY([key, tag], life_ms, new_token())) for key, tag in tag_of.items()]
        replies = checked((yield from self._executor.send(commands, PROTECTED_WRITE)))
        return [
            Followed(Stored(key, None if raw == 0 else raw, ttl_ms), tag, taken[:TOKEN_SIZE], is_collection=raw == 0)
            for (key, tag), (taken, ttl_ms, raw) in zip(tag_of.items(), replies, strict=True)
        ]

    @_protected
    def read_tags(self, names: Sequence[bytes], /) -> Steps[dict[bytes, bytes]]:
        return tags.read(self._executor, names, PROTECTED_READ)

    @_protected
    def read_with_companion(self, key: bytes) -> Steps[tuple[Stored, bytes]]:
        """An entry, and what is kept beside it for re-checks. That is empty if there is none."""
        commands: list[Command] = [((key,), (b"GET", name)) for name in (key, self._executor.companion(key, RECHECK))]
        commands.append(((key,), (b"PTTL", key)))
        raw, companion, ttl_ms = yield from self._executor.send(commands, PROTECTED_READ)
        checked([raw, ttl_ms])
        return as_stored(key, raw, ttl_ms), companion if isinstance(companion, bytes) else b""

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
        names = [name for claim in claims if claim.tags for name in (claim.key, *claim.tags)]
        with_tags = bool(names) and tags.fit_in_one_script(self._executor, names)
        commands = [self._claiming(claim, holder, claim.tags if with_tags else ()) for claim in claims]
        replies = yield from self._executor.send(commands, PROTECTED_WRITE)
        if with_tags and (refused := _refused_by_proxy(replies)):
            commands = [self._claiming(claims[position], holder, ()) for position in refused]
            _replace(replies, refused, (yield from self._executor.send(commands, PROTECTED_WRITE)))
        return [_claim_outcome(claim, reply) for claim, reply in zip(claims, checked(replies), strict=True)]

    def _claiming(self, claim: Claim, holder: bytes, tag_names: Sequence[bytes]) -> Command:
        key = claim.key
        names = [key, self._lease(key), self._executor.companion(key, MARKS), *tag_names]
        args: Args = claim.seen, holder, claim.patience.value, claim.heartbeat_ms, claim.awaited
        if tag_names:
            # A token for each script: with one for all, the next could bring back a tag that has just been ended.
            args += tags.tag_ttl_ms(TAG_LIFE_DURING_LOAD_MS), new_token()
        return (key, *tag_names), CLAIM(names, *args)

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
        stuck = [key for (key, _, _), reply in zip(leases, replies, strict=True) if is_out_of_memory(reply)]
        if stuck:
            yield from self._executor.send([((key,), (b"DEL", self._lease(key))) for key in stuck], PROTECTED_WRITE)

    @_protected
    def commit(self, fills: Sequence[Fill]) -> Steps[list[Stored | Overtaken | None]]:
        """Nothing is stored with a dead token: django-redis, which reads no tags, would serve it."""
        names = [name for fill in fills if fill.tag_tokens for name in (fill.lease.key, *dict(fill.tag_tokens))]
        if names and not tags.fit_in_one_script(self._executor, names):
            replies = yield from self._cover_and_commit(fills)
        else:
            replies = yield from self._commit(fills)
            if names and (refused := _refused_by_proxy(replies)):
                again = yield from self._cover_and_commit([fills[position] for position in refused])
                _replace(replies, refused, again)
        return [_commit_outcome(fill, reply) for fill, reply in zip(fills, checked(replies), strict=True)]

    def _cover_and_commit(self, fills: Sequence[Fill]) -> Steps[list[Any]]:
        """As `_commit`, for tags that its scripts can't name. They get an exchange of their own first."""
        lives_ms = [_life_ms(fill) for fill in fills]
        tokens = tuple(dict.fromkeys(pair for fill in fills for pair in fill.tag_tokens))
        ended = yield from tags.cover(self._executor, tokens, max(lives_ms) if all(lives_ms) else 0, PROTECTED_WRITE)
        ended_by_fill = [[tag for tag, _ in fill.tag_tokens if tag in ended] for fill in fills]
        replies: list[Any] = [[own] for own in ended_by_fill]
        if standing := [position for position, own in enumerate(ended_by_fill) if not own]:
            covered = [fills[position]._replace(tag_tokens=()) for position in standing]
            _replace(replies, standing, (yield from self._commit(covered)))
        return replies

    def _commit(self, fills: Sequence[Fill]) -> Steps[list[Any]]:
        """Gives lua/commit.lua's reply for each, or an error."""
        commands = [self._committing(fill) for fill in fills]
        for fill in fills:
            if fill.listing and fill.ttl_ms:
                commands.append(copies.adding(self._executor, fill.listing, fill.lease.key, fill.ttl_ms))
            if fill.companion or (fill.companion is not None and fill.seen):
                key = fill.lease.key
                names = [key, self._executor.companion(key, RECHECK)]
                commands.append(((key,), KEEP_COMPANION(names, tail_of(fill.raw), fill.companion)))
        # A listing that fails costs no more than a line in a report, and a companion no more than a render.
        return (yield from self._executor.send(commands, PROTECTED_WRITE))[: len(fills)]

    def _committing(self, fill: Fill) -> Command:
        key, tokens = fill.lease.key, dict(fill.tag_tokens)
        names = [key, *entries.companions(self._executor, [key]), *tokens]
        stale_copy = fill.stale_ms and _life_ms(fill), _STALE_SUFFIX.pack(fill.stale_ms)
        args: Args = fill.lease.token, fill.seen, fill.raw, fill.ttl_ms, *stale_copy, int(fill.only_replaces)
        if tokens:
            args += tags.tag_ttl_ms(_life_ms(fill)), *tokens.values()
        return (key, *tokens), COMMIT(names, *args)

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

    @_protected
    def swap_render(self, table: bytes, slot: int, record: bytes, most_bytes: int) -> Steps[bytes]:
        return renders.swap(self._executor, table, slot, record, most_bytes)

    def _lease(self, key: bytes) -> bytes:
        return self._executor.companion(key, LEASE)
