"""Exact calls, on final keys. They never hide a good value, wait for a load or jitter a timeout."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from redis.exceptions import RedisError, TimeoutError

from django_resicache._core import envelope
from django_resicache._core.envelope import ABSENT, ADDED, TAGGED, Entry, Tokens, tail_of
from django_resicache._core.load.scope import scopes
from django_resicache._core.steps import Steps
from django_resicache._core.validity import Stored, Verdict, judge, usable_entries
from django_resicache._delivery.invalidation import journalled
from django_resicache._delivery.journal import Failed
from django_resicache._dependencies import earlier, plain_keys
from django_resicache._redis.executor import (
    EXACT_READ,
    EXACT_SET,
    EXACT_WRITE,
    PRIMARY_READ,
    PROTECTED_READ,
    Executor,
    Mode,
    ask,
)
from django_resicache._redis.scripts import Script
from django_resicache._runtime.process import Runtime
from django_resicache._store import entries, scanning, tags
from django_resicache._store.names import DATA_TAG, TAG

from .observers import report_unfollowed_read

T = TypeVar("T")

_UNSURE = object()


class Exact:
    def __init__(self, runtime: Runtime, executor: Executor | None = None) -> None:
        self._runtime, self._codec = runtime, runtime.codec
        self._executor = executor or runtime.executor

    def _write(self, failed: Failed, what: Collection[bytes] | scanning.Selection, steps: Steps[T]) -> Steps[T]:
        if not isinstance(what, scanning.Selection):
            earlier.note_written(self._runtime, what)
        # What fails on a caller's own client is the caller's to repeat.
        if self._executor is self._runtime.executor:
            return journalled(self._runtime, failed, what, steps)
        return self._after_asking(what, steps)

    def _after_asking(self, what: Collection[bytes] | scanning.Selection, steps: Steps[T]) -> Steps[T]:
        if what and not isinstance(what, scanning.Selection):
            yield from self._ask_slot_rule(next(iter(what)))
        return (yield from steps)

    def _ask_slot_rule(self, key: bytes) -> Steps[None]:
        """Commands on a caller's own client go past the topology, which would have corrected their names."""
        rule = self._runtime.topology.slot_rule
        if rule and self._executor is not self._runtime.executor:
            with suppress(RedisError):  # The caller's client may still reach its server.
                yield from rule.ask(key, PROTECTED_READ)

    def _read_tags(self, names: Sequence[bytes]) -> Steps[dict[bytes, bytes]]:
        return tags.read(self._executor, names, PRIMARY_READ)  # A replica may not have a new tag yet.

    def _good(self, found: Sequence[Stored]) -> Steps[dict[bytes, Entry]]:
        usable = yield from usable_entries(found, self._codec, self._runtime.events, self._read_tags)
        return {key: entry for key, entry in usable.items() if not entry.flags & ABSENT}

    def _to_change(self, stored: Stored) -> Steps[Entry | None]:
        """The entry for a call that raises without one. Only the site's own tags end it for such a call.

        The site can't know that a write has ended what its loader read. The changed entry keeps its tokens, so if they
        are dead, reads go on missing.
        """

        def read_tags(names: Sequence[bytes]) -> Steps[dict[bytes, bytes]]:
            sites_own = [name for name in names if TAG in name and DATA_TAG not in name]
            return dict(envelope.unpack(stored.raw or b"").tokens) | (yield from self._read_tags(sites_own))

        entry = (yield from usable_entries([stored], self._codec, self._runtime.events, read_tags)).get(stored.key)
        return None if entry is None or entry.flags & ABSENT else entry

    def _is_dead(self, raw: bytes) -> Steps[bool]:
        """Whether it was invalidated or stands for nothing. One that merely can't be decoded still exists."""
        try:
            entry = envelope.unpack(raw)
        except envelope.Undecodable:
            return False
        tokens = yield from self._read_tags([tag for tag, _ in entry.tokens])
        return judge(entry, tokens) in (Verdict.ABSENT, Verdict.INVALIDATED)

    def _values(self, raws: Mapping[bytes, bytes | None]) -> Steps[dict[bytes, Any]]:
        decode = self._codec.decode_plain
        values = {key: decode(raw, _UNSURE) for key, raw in raws.items() if raw is not None}
        if unsure := [Stored(key, raws[key]) for key, value in values.items() if value is _UNSURE]:
            good = yield from self._good(unsure)
            values |= {key: entry.value for key, entry in good.items()}
            values = {key: value for key, value in values.items() if value is not _UNSURE}
        self._count(values, raws)
        if earlier.current.get():
            earlier.note_keys(self._runtime, {key: raw if key in values else None for key, raw in raws.items()})
        return values

    def _count(self, hits: Collection[bytes], asked: Collection[bytes]) -> None:
        self._runtime.events.emit("hit", count=len(hits))
        self._runtime.events.emit("miss", count=len(asked) - len(hits))

    def _follow(self, keys: Sequence[bytes], *, only_hits: bool = False) -> Steps[dict[bytes, Entry] | None]:
        """Make the running page or fragment end with these keys, and give their good entries.

        None means that the caller must read them in its usual way, as outside a render.
        """
        loads = plain_keys.followers()
        if not loads or (found := (yield from plain_keys.read(self._runtime, loads, keys))) is None:
            return None
        if any(followed.is_collection for followed in found):
            report_unfollowed_read()
            yield from plain_keys.depend_on(self._runtime, loads, found, {})
            return None
        good = yield from self._good([followed.stored for followed in found])
        kept = [followed for followed in found if followed.stored.key in good or not only_hits]
        yield from plain_keys.depend_on(self._runtime, loads, kept, good)
        return good if self._executor is self._runtime.executor else None  # A caller's own client must be used.

    def get(self, key: bytes, default: Any, *, only_hits: bool = False) -> Steps[Any]:
        if scopes.get() and (good := (yield from self._follow([key], only_hits=only_hits))) is not None:
            self._count(good, [key])
            return good[key].value if good else default
        raw = yield from ask(self._executor, key, (b"GET", key), EXACT_READ)
        return (yield from self.value_of(key, raw, default))

    def value_of(self, key: bytes, raw: bytes | None, default: Any) -> Steps[Any]:
        """The rest of a `get` whose reply was `raw`."""
        return (yield from self._values({key: raw})).get(key, default)

    def get_before_adding(self, key: bytes, default: Any, tag_names: Sequence[bytes]) -> Steps[Any]:
        """An entry that lacks one of the tags is deleted, so that the caller can add one that has them.

        A running page doesn't follow a miss, since the caller then adds the key and reads it again.
        """
        if not tag_names:
            return (yield from self.get(key, default, only_hits=True))
        if (good := (yield from self._follow([key], only_hits=True))) is None:
            raw = yield from ask(self._executor, key, (b"GET", key), EXACT_READ)
            good = yield from self._good([Stored(key, raw)])
            earlier.note_keys(self._runtime, {key: raw if good else None})
        entry = good.get(key)
        if entry and judge(entry, dict(entry.tokens), tag_names) is not Verdict.INVALIDATED:
            self._runtime.events.emit("hit")
            return entry.value
        if entry:
            yield from self.delete([key])
        self._runtime.events.emit("miss")
        return default

    def get_many(self, names: Mapping[bytes, Any]) -> Steps[dict[Any, Any]]:
        if names and (good := (yield from self._follow(list(names)))) is not None:
            self._count(good, names)
            return {names[key]: entry.value for key, entry in good.items()}
        values = yield from self._values((yield from entries.get_many(self._executor, list(names), EXACT_READ)))
        return {names[key]: value for key, value in values.items()}

    def has_key(self, key: bytes) -> Steps[bool]:
        if (yield from self._follow([key])):
            return True
        if scopes.get():  # A lock or a collection may come or go under this name, and that ends no tag.
            report_unfollowed_read()
            plain_keys.refuse_for_has_key()
        exists = (yield from self.pttl(key)) != -2  # One that can't be decoded still exists.
        earlier.note_keys(self._runtime, {key: b"" if exists else None})
        return exists

    def pttl(self, key: bytes) -> Steps[int]:
        """As Redis gives it: -2 if there is no such entry, -1 if it has no expiry."""
        tail, ttl_ms = yield from entries.peek(self._executor, key, EXACT_READ)
        if envelope.flags_of(tail) & (TAGGED | ABSENT):
            raw = yield from ask(self._executor, key, (b"GET", key), EXACT_READ)
            if raw is None or (yield from self._is_dead(raw)):
                return -2
        return ttl_ms

    def _take_tags(self, names: Sequence[bytes], ttl_ms: int, overwritten: Collection[bytes] = ()) -> Steps[Tokens]:
        if not names:
            return ()
        return (yield from self._write(Failed.SET, overwritten, tags.take(self._executor, names, ttl_ms, EXACT_WRITE)))

    def set(
        self, key: bytes, value: Any, timeout_ms: int | None, tag_names: Sequence[bytes] = (), xx: bool = False
    ) -> Steps[bool]:
        if _stores_nothing(timeout_ms):
            return bool((yield from self.delete([key])))
        ttl_ms = timeout_ms or 0
        tokens = yield from self._take_tags(tag_names, ttl_ms, [key])
        raw = self._codec.encode(key, value, ttl_ms, tokens=tokens)
        earlier.note_stored(self._runtime, {key: raw})
        if xx:
            return (yield from self._write(Failed.SET, [key], self._set_if(entries.REPLACE, key, raw, ttl_ms)))
        yield from self._write(Failed.SET, [key], entries.set_one(self._executor, key, raw, ttl_ms))
        return True

    def add(self, key: bytes, value: Any, timeout_ms: int | None, tag_names: Sequence[bytes] = ()) -> Steps[bool]:
        if _stores_nothing(timeout_ms):
            return (yield from self.pttl(key)) == -2
        ttl_ms = timeout_ms or 0
        raw = self._codec.encode(key, value, ttl_ms, ADDED, (yield from self._take_tags(tag_names, ttl_ms)))
        if added := (yield from self._set_if(entries.ADD, key, raw, ttl_ms)):
            self._runtime.flights.abandon([key])
            earlier.note_stored(self._runtime, {key: raw})
            earlier.note_written(self._runtime, [key])
        return added

    def _set_if(self, script: Script, key: bytes, raw: bytes, ttl_ms: int) -> Steps[bool]:
        """ADD wants an entry dead, and REPLACE wants it alive. Neither can read its tags, which may be elsewhere."""
        yield from self._ask_slot_rule(key)
        tail, deadline = b"", self._deadline()
        while isinstance(
            reply := (yield from entries.write_one(self._executor, script, key, ttl_ms, raw, tail, mode=EXACT_SET)),
            bytes,
        ):
            if (yield from self._is_dead(reply)) != (script is entries.ADD):
                return False
            tail = tail_of(reply)
            _check(deadline)
        return bool(reply)

    def set_many(
        self, data: Mapping[bytes, Any], timeout_ms: int | None, tag_names: Sequence[bytes] = ()
    ) -> Steps[None]:
        if _stores_nothing(timeout_ms):
            yield from self.delete(list(data))
        elif data:
            ttl_ms = timeout_ms or 0
            tokens = yield from self._take_tags(tag_names, ttl_ms, data)
            raws = {key: self._codec.encode(key, value, ttl_ms, tokens=tokens) for key, value in data.items()}
            earlier.note_stored(self._runtime, raws)
            yield from self._write(Failed.SET, data, entries.set_many(self._executor, raws, ttl_ms))

    def delete(self, keys: Sequence[bytes], mode: Mode = EXACT_WRITE) -> Steps[int]:
        return (yield from self._write(Failed.DELETE, keys, entries.delete(self._executor, keys, mode))) if keys else 0

    def delete_selection(self, selection: scanning.Selection, count: int | None = None) -> Steps[int]:
        return self._write(Failed.PATTERN, selection, scanning.delete_selection(self._executor, selection, count))

    def expire(self, key: bytes, command: str, time_ms: int = 0) -> Steps[bool]:
        """The command is one of those that lua/expire.lua takes."""
        yield from self._ask_slot_rule(key)
        reply = yield from entries.write_one(self._executor, entries.EXPIRE, key, command, time_ms)
        if not isinstance(reply, bytes):
            return bool(reply)
        ttl_ms = yield from ask(self._executor, key, (b"PTTL", key), PRIMARY_READ)
        return ttl_ms != -2 and not (
            yield from tags.cover(self._executor, envelope.unpack(reply).tokens, max(ttl_ms, 0), EXACT_WRITE)
        )

    def incr(self, key: bytes, delta: Any, create: bool) -> Steps[Any]:
        earlier.note_written(self._runtime, [key])
        yield from self._ask_slot_rule(key)
        deadline = self._deadline()
        while True:
            reply = yield from entries.write_one(self._executor, entries.INCR, key, str(delta), int(create))
            if reply is None:
                raise _not_found(key)
            if not isinstance(reply, list):
                return int(reply)
            # A loader's integer, one beyond 64 bits, or a float: add here, and store if nothing has changed.
            raw = reply[0] or None
            if entry := (yield from self._to_change(Stored(key, raw))):
                total = entry.value + delta
                new = self._codec.encode(key, total, entry.timeout_ms, entry.flags & ADDED, entry.tokens)
                if (yield from entries.write_one(self._executor, entries.SWAP, key, raw, new)):
                    return total
            elif not create:
                raise _not_found(key)
            else:
                new = self._codec.encode(key, delta, 0, ADDED)
                if (yield from entries.write_one(self._executor, entries.ADD, key, 0, new, tail_of(raw))) == 1:
                    return delta
            _check(deadline)

    def move(self, old: bytes, new: bytes) -> Steps[None]:
        found = entries.stored_from([old], (yield from self._executor.send(entries.read_with_ttl(old), PRIMARY_READ)))
        if (entry := (yield from self._to_change(found[0]))) is None:
            raise _not_found(old)
        if new != old:
            ttl_ms = 0 if entry.ttl_ms < 0 else max(entry.ttl_ms, 1)
            raw = self._codec.encode(new, entry.value, ttl_ms, tokens=entry.tokens)
            yield from self._write(Failed.SET, [new], entries.set_many(self._executor, {new: raw}, ttl_ms))
            yield from self.delete([old])

    def _deadline(self) -> float:
        return time.monotonic() + self._runtime.connections.socket_timeout


def _stores_nothing(timeout_ms: int | None) -> bool:
    return timeout_ms is not None and timeout_ms <= 0


def _check(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TimeoutError("Other writers kept changing the key.")


def _not_found(key: bytes) -> ValueError:
    return ValueError(f"Key {key.decode()!r} not found")
