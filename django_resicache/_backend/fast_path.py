"""The commonest calls, done without generators when all is well.

A shortcut makes the same first exchange as the call's steps would, and answers only in the plain case.
In any other, the steps run and are given that exchange's outcome, so every rule still has one home.
Each function here is on the path of every hit, where one more Python call shows in the benchmarks.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from django_resicache._core import policy
from django_resicache._core.envelope import ABSENT, Entry, Undecodable, plain_window
from django_resicache._core.steps import Effect
from django_resicache._redis.scripts import Bulky
from django_resicache._redis.server import Exchange, PoolPair, pack, pack_command
from django_resicache._runtime.process import Runtime
from django_resicache._store.entries import SHORTEST_PLAIN_SET, plain_set
from django_resicache._store.names import LEASE, STALE

from .django_pages import PREFIXES
from .engine import Engine
from .loader import Recipe

# The lane, the packed commands, how many they are, the function that reads the replies, and its first two arguments.
Shortcut = tuple[PoolPair, list[bytes], int, Callable[[Runtime, Any, list[Any]], Any], Runtime, Any]

_UNSURE: Any = object()


class Undecided:
    """The steps must answer. For a driver, it stands in for the exchange that has been made, if one has."""

    def __init__(self, packed: list[bytes] | None = None, outcome: list[Any] | BaseException | None = None) -> None:
        self._packed = packed
        self._outcome: list[Any] = (
            [] if outcome is None else [outcome]
        )  # Popped, since an error's traceback holds this object.

    def stand_in(self, effect: Effect) -> Effect | None:
        if not self._outcome:
            return None
        if isinstance(self._outcome[0], list):
            return self if isinstance(effect, Exchange) and effect.packed == self._packed else None
        # A cancellation can't wait for an exchange, which the breaker may never allow.
        return self if isinstance(effect, Exchange) or not isinstance(self._outcome[0], Exception) else None

    def run(self) -> Any:
        if isinstance(self._outcome[0], BaseException):
            raise self._outcome.pop()
        return self._outcome.pop()

    async def arun(self) -> Any:
        return self.run()


NOT_TRIED = Undecided()


def take(shortcut: Shortcut | None) -> Any:
    """The answer, or an Undecided."""
    if shortcut is None:
        return NOT_TRIED
    pools, packed, count, answer, runtime, detail = shortcut
    try:
        replies = pools.exchange(packed, count, answer is _was_set)
    except BaseException as error:
        return Undecided(packed, error)
    return Undecided(packed, replies) if (value := answer(runtime, detail, replies)) is _UNSURE else value


async def atake(shortcut: Shortcut | None) -> Any:
    if shortcut is None:
        return NOT_TRIED
    pools, packed, count, answer, runtime, detail = shortcut
    try:
        replies = await pools.aexchange(packed, count, answer is _was_set)
    except GeneratorExit:
        raise
    except BaseException as error:
        return Undecided(packed, error)
    return Undecided(packed, replies) if (value := answer(runtime, detail, replies)) is _UNSURE else value


def get(engine: Engine, key: str, default: Any, version: int | None) -> Shortcut | None:
    runtime = engine.runtime
    server = runtime.topology.only
    if not server or server.breaker.silent_since or runtime.journal.has_pending or str(key).startswith(PREFIXES):
        return None
    final = engine.names.key(key, version)
    return server.exact, [pack_command((b"GET", final))], 1, _got, runtime, default


def _got(runtime: Runtime, default: Any, replies: list[Any]) -> Any:
    raw = replies[0]
    if raw is None:
        runtime.events.count("miss")
        return default
    if type(raw) is bytes and (value := runtime.codec.decode_plain(raw, _UNSURE)) is not _UNSURE:
        runtime.events.count("hit")
        return value
    return _UNSURE


def put(engine: Engine, key: str, value: Any, timeout: Any, version: int | None) -> Shortcut | None:
    runtime, ttl = engine.runtime, engine.timeout(timeout)
    server = runtime.topology.only
    if not server or server.breaker.silent_since or runtime.journal.has_pending or str(key).startswith(PREFIXES):
        return None
    if ttl is not None and ttl < SHORTEST_PLAIN_SET:
        return None
    rule = runtime.topology.slot_rule
    if rule and (rule.enforced or time.monotonic() >= rule.known_until):
        return None  # The companions have other names, or the steps must ask whether they do.
    final = engine.names.key(key, version)
    raw = runtime.codec.encode(final, value, ttl or 0)
    plain, revocation = plain_set(final, final + LEASE, final + STALE, raw, ttl or 0)
    packed = pack((plain, revocation)) if type(plain) is Bulky else [pack_command(plain) + pack_command(revocation)]
    return server.exact, packed, 2, _was_set, runtime, final


def _was_set(runtime: Runtime, key: bytes, replies: list[Any]) -> Any:
    if replies[0] != b"OK" or type(replies[1]) is not int:
        return _UNSURE  # Redis refused it, so the steps may send it again.
    if runtime.flights.active or runtime.local is not None:
        runtime.written((key,))
    return True


def local_hit(
    engine: Engine, key: str, loader: Any, version: int | None, options: Mapping[str, Any], tags: tuple[str, ...] = ()
) -> Any:
    """The answer, or an Undecided. Only the steps' read fills the tier."""
    runtime = engine.runtime
    if runtime.local is None or (accept := _acceptor(loader, options)) is _UNSURE:
        return NOT_TRIED
    tag_keys = engine.names.tags(tags) if tags else ()
    if (found := runtime.local.value(engine.names.key(key, version), accept, tag_keys)) is None:
        return NOT_TRIED
    runtime.events.count("hit")
    runtime.events.count("local_hit")
    return found[0]


def _acceptor(loader: Any, options: Mapping[str, Any]) -> Any:
    if options:
        policy.parse(options)  # A mistake must show on a hit too.
    if type(loader) is Recipe:
        return _UNSURE if loader.fresh or loader.ahead else loader.accept
    return None if callable(loader) else _UNSURE


def fresh_hit(
    engine: Engine, key: str, loader: Any, version: int | None, tags: tuple[str, ...], options: Mapping[str, Any]
) -> Shortcut | None:
    runtime, accept = engine.runtime, _acceptor(loader, options)
    server = runtime.topology.only
    if not server or server.breaker.silent_since or runtime.journal.has_pending or accept is _UNSURE:
        return None
    final = engine.names.key(key, version)
    names = engine.names.tags(tags) if tags else ()
    packed = [pack_command((b"MGET", final, *names)) + pack_command((b"PTTL", final))]
    if names or accept:
        return server.protected, packed, 2, _checked_hit, runtime, (final, names, accept)
    return server.protected, packed, 2, _plain_hit, runtime, final


def _plain_hit(runtime: Runtime, key: bytes, replies: list[Any]) -> Any:
    found, ttl = replies
    raw = found[0] if type(found) is list else None
    if type(raw) is not bytes or (window := plain_window(raw)) is None or runtime.codec.signer:
        return _checked_hit(runtime, (key, (), None), replies)
    if type(ttl) is not int or (ttl <= window and ttl != -1):
        return _UNSURE
    if (value := runtime.codec.decode_plain(raw, _UNSURE)) is not _UNSURE:
        runtime.events.count("hit")
    return value


def _checked_hit(
    runtime: Runtime, detail: tuple[bytes, Sequence[bytes], Callable[[Entry], bool] | None], replies: list[Any]
) -> Any:
    (key, tags, accept), (found, ttl) = detail, replies
    if type(found) is not list or found[0] is None or type(ttl) is not int or ttl == -2:
        return _UNSURE
    raw, *tokens = found
    try:
        entry = runtime.codec.open(key, raw)
        entry.ttl_ms = ttl
        if entry.due or entry.flags & ABSENT or entry.tokens != tuple(zip(tags, tokens, strict=True)):
            return _UNSURE
        entry.value = runtime.codec.decode(entry)
    except Undecodable:
        return _UNSURE
    if accept and not accept(entry):
        return _UNSURE
    runtime.events.count("hit")
    return entry.value
