"""The commonest calls, done without generators when all is well.

A shortcut sends the same first exchange as the call's steps would, and answers only in the plain case.
In any other, the steps run and are given that exchange's outcome, so every rule still has one home.
"""

from collections.abc import Callable, Sequence
from typing import Any

from django_resicache._core.envelope import ABSENT, Entry, Undecodable, plain_window
from django_resicache._core.steps import Effect, Steps
from django_resicache._store.server import Exchange, Server, pack_command

from .drivers import arun, run
from .process import Runtime

UNDECIDED: Any = object()


class Shortcut(Exchange):
    __slots__ = ("outcome", "runtime")
    outcome: list[Any] | BaseException
    runtime: Runtime

    def answer(self, replies: list[Any]) -> Any:
        raise NotImplementedError

    def stand_in(self, effect: Effect) -> Effect | None:
        """What replaces this effect of the steps, if it has already happened."""
        outcome = self.outcome
        if isinstance(outcome, list):
            happened = isinstance(effect, Exchange) and effect.packed == self.packed
        else:  # A cancellation can't wait for an exchange, which the breaker may never allow.
            happened = isinstance(effect, Exchange) or not isinstance(outcome, Exception)
        if not happened:
            return None
        del self.outcome  # An error's traceback holds this object.
        return _Done(outcome)


class _Done:
    def __init__(self, outcome: Any) -> None:
        self._outcome = [outcome]

    def run(self) -> Any:
        if isinstance(self._outcome[0], BaseException):
            raise self._outcome.pop()
        return self._outcome.pop()

    async def arun(self) -> Any:
        return self.run()


def take(shortcut: Shortcut | None, steps: Callable[[], Steps[Any]]) -> Any:
    if shortcut is None:
        return run(steps())
    try:
        replies = shortcut.outcome = shortcut.lane.exchange(shortcut.packed, shortcut.count, shortcut.writes)
    except BaseException as error:
        shortcut.outcome = error
    else:
        if (value := shortcut.answer(replies)) is not UNDECIDED:
            return value
    return run(steps(), shortcut.stand_in)


async def atake(shortcut: Shortcut | None, steps: Callable[[], Steps[Any]]) -> Any:
    if shortcut is None:
        return await arun(steps())
    try:
        replies = shortcut.outcome = await shortcut.lane.aexchange(shortcut.packed, shortcut.count, shortcut.writes)
    except GeneratorExit:
        raise
    except BaseException as error:
        shortcut.outcome = error
    else:
        if (value := shortcut.answer(replies)) is not UNDECIDED:
            return value
    return await arun(steps(), shortcut.stand_in)


def _clear_way(runtime: Runtime, key: bytes) -> Server | None:
    server = runtime.topology.only
    return server if server and server.breaker.silent_since is None and not runtime.journal.owes else None


class _Get(Shortcut):
    __slots__ = ("default",)
    default: Any

    def answer(self, replies: list[Any]) -> Any:
        raw, runtime = replies[0], self.runtime
        if raw is None:
            runtime.events.emit("miss")
            return self.default
        if type(raw) is bytes and (value := runtime.codec.decode_plain(raw, UNDECIDED)) is not UNDECIDED:
            runtime.events.hit()
            return value
        return UNDECIDED


def get(runtime: Runtime, key: bytes, default: Any) -> Shortcut | None:
    if server := _clear_way(runtime, key):
        shortcut = _Get(server.exact, [pack_command((b"GET", key))], 1, False)
        shortcut.runtime, shortcut.default = runtime, default
        return shortcut
    return None


class _FreshHit(Shortcut):
    __slots__ = ("accept", "key", "tags")
    key: bytes
    tags: Sequence[bytes]
    accept: Callable[[Entry], bool] | None

    def answer(self, replies: list[Any]) -> Any:
        raw, ttl, codec = replies[0], replies[1], self.runtime.codec
        if type(raw) is not bytes or type(ttl) is not int:
            return UNDECIDED
        if self.tags or self.accept or (window := plain_window(raw)) is None:
            value = self._checked(raw, ttl, replies[2:])
        else:
            value = codec.decode_plain(raw, UNDECIDED) if ttl > window or ttl == -1 else UNDECIDED
        if value is not UNDECIDED:
            self.runtime.events.hit()
        return value

    def _checked(self, raw: bytes, ttl: int, tokens: list[Any]) -> Any:
        codec = self.runtime.codec
        try:
            entry = codec.open(self.key, raw)
            entry.ttl = ttl
            if (
                ttl == -2
                or entry.due
                or entry.flags & ABSENT
                or entry.tokens != tuple(zip(self.tags, tokens, strict=True))
            ):
                return UNDECIDED
            entry.value = codec.decode(entry)
        except Undecodable:
            return UNDECIDED
        return entry.value if self.accept is None or self.accept(entry) else UNDECIDED


def fresh_hit(
    runtime: Runtime, key: bytes, tags: Sequence[bytes], accept: Callable[[Entry], bool] | None
) -> Shortcut | None:
    if server := _clear_way(runtime, key):
        packed = pack_command((b"GET", key)) + pack_command((b"PTTL", key))
        for tag in tags:
            packed += pack_command((b"GET", tag))
        shortcut = _FreshHit(server.protected, [packed], 2 + len(tags), False)
        shortcut.runtime, shortcut.key, shortcut.tags, shortcut.accept = runtime, key, tags, accept
        return shortcut
    return None
