"""The commonest calls, done without generators when all is well.

A shortcut sends the same first exchange as the call's steps would, and answers only in the plain case.
In any other, the steps run and are given that exchange's outcome, so every rule still has one home.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from django_resicache._core import policy
from django_resicache._core.envelope import ABSENT, Entry, Undecodable, plain_window
from django_resicache._core.steps import Effect, Steps
from django_resicache._store import entries
from django_resicache._store.server import Exchange, Server, pack, pack_command

from .calls import Calls
from .drivers import arun, run
from .loading import Recipe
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


Way = Shortcut | tuple[Any] | None  # An exchange to try, the answer itself, or nothing but the steps.


class _Done:
    def __init__(self, outcome: Any) -> None:
        self._outcome = [outcome]

    def run(self) -> Any:
        if isinstance(self._outcome[0], BaseException):
            raise self._outcome.pop()
        return self._outcome.pop()

    async def arun(self) -> Any:
        return self.run()


def take(shortcut: Way, steps: Callable[[], Steps[Any]]) -> Any:
    if shortcut is None:
        return run(steps())
    if isinstance(shortcut, tuple):
        return shortcut[0]
    try:
        replies = shortcut.outcome = shortcut.lane.exchange(shortcut.packed, shortcut.count, shortcut.writes)
    except BaseException as error:
        shortcut.outcome = error
    else:
        if (value := shortcut.answer(replies)) is not UNDECIDED:
            return value
    return run(steps(), shortcut.stand_in)


async def atake(shortcut: Way, steps: Callable[[], Steps[Any]]) -> Any:
    if shortcut is None:
        return await arun(steps())
    if isinstance(shortcut, tuple):
        return shortcut[0]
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


def _clear_way(runtime: Runtime) -> Server | None:
    server = runtime.topology.only
    return server if server and server.breaker.silent_since is None and not runtime.journal.owes else None


class _Get(Shortcut):
    __slots__ = ("default",)
    default: Any

    def answer(self, replies: list[Any]) -> Any:
        raw, runtime = replies[0], self.runtime
        if raw is None:
            runtime.events.count("miss")
            return self.default
        if type(raw) is bytes and (value := runtime.codec.decode_plain(raw, UNDECIDED)) is not UNDECIDED:
            runtime.events.count("hit")
            return value
        return UNDECIDED


def get(calls: Calls, key: str, default: Any, version: int | None, client: Any) -> Way:
    runtime = calls.runtime
    if client is not None or calls.is_page(key) or not (server := _clear_way(runtime)):
        return None
    shortcut = _Get(server.exact, [pack_command((b"GET", calls.names.key(key, version)))], 1, False)
    shortcut.runtime, shortcut.default = runtime, default
    return shortcut


class _Set(Shortcut):
    __slots__ = ("key",)
    key: bytes

    def answer(self, replies: list[Any]) -> Any:
        for reply in replies:
            if isinstance(reply, Exception):
                return UNDECIDED  # Redis refused it, so the steps may send it again.
        self.runtime.written((self.key,))
        return True


def put(calls: Calls, key: str, value: Any, timeout: Any, version: int | None) -> Way:
    runtime, ms = calls.runtime, calls.timeout(timeout)
    if (ms is not None and ms <= 0) or calls.is_page(key) or not (server := _clear_way(runtime)):
        return None
    final, ttl = calls.names.key(key, version), ms or 0
    commands = entries.set_commands(runtime.topology, final, runtime.codec.encode(final, value, ttl), ttl)
    packed = [pack_command(commands[0][1])] if len(commands) == 1 else pack([args for _, args in commands])
    shortcut = _Set(server.exact, packed, len(commands), True)
    shortcut.runtime, shortcut.key = runtime, final
    return shortcut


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
            self.runtime.events.count("hit")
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
    calls: Calls, key: str, loader: Any, version: int | None, tags: tuple[str, ...], options: Mapping[str, Any]
) -> Way:
    if options:
        policy.parse(options)  # A mistake must show on a hit too.
    accept = None
    if type(loader) is Recipe:
        if loader.fresh or loader.ahead:
            return None
        accept = loader.accept
    elif not callable(loader):
        return None
    runtime, final = calls.runtime, calls.names.key(key, version)
    if runtime.local is not None:
        if found := runtime.local.value(final, accept):
            runtime.events.count("hit")
            runtime.events.count("local_hit")
        return found  # The steps' read is what fills the tier.
    if not (server := _clear_way(runtime)):
        return None
    names = calls.names.tags(tags) if tags else ()
    packed = pack_command((b"GET", final)) + pack_command((b"PTTL", final))
    for name in names:
        packed += pack_command((b"GET", name))
    shortcut = _FreshHit(server.protected, [packed], 2 + len(names), False)
    shortcut.runtime, shortcut.key, shortcut.tags, shortcut.accept = runtime, final, names, accept
    return shortcut
