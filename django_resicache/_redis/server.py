"""One Redis server: its connections, its breaker and its script cache."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import hiredis
from redis.exceptions import BusyLoadingError, ClusterDownError, NoScriptError, ReadOnlyError, RedisError, TimeoutError

from django_resicache._core.events import Events
from django_resicache._core.steps import Steps

from .async_pool import AsyncPool
from .breaker import Breaker
from .checking import NO_CHECK, CheckFailed, ServerCheck
from .endpoint import Endpoint
from .errors import LoadingReply, is_silence, note_away_since, unsent
from .executor import Mode, batches, checked
from .pool import Pool
from .scripts import Args, Bulky, is_ours, spelled_out

pack_command: Callable[[Args], bytes] = hiredis.pack_command

COMMANDS_PER_WRITE = 1000
_RECONNECT_INTERVAL_S, _RECONNECT_AFTER_TIMEOUT_S = 0.2, 5.0


@dataclass(frozen=True, slots=True)
class Limits:
    """An alias's deadlines, in seconds, named after their options."""

    fallback_after: float  # For protected calls.
    socket_timeout: float  # For exact calls.
    breaker: bool  # Whether failures may open the breaker.


class PoolPair:
    """The connections for one kind of call. A connection has one deadline, so each kind has its own."""

    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._pool, self._async_pool = Pool(endpoint, timeout_s), AsyncPool(endpoint, timeout_s)
        self.exchange = self._pool.exchange
        self.aexchange: Callable[[list[bytes], int, bool], Awaitable[list[Any]]] = (
            self._async_pool.exchange if endpoint.supports_async else self._on_thread
        )

    def use(self, check: ServerCheck) -> None:
        self._pool.check = self._async_pool.check = check

    def _on_thread(self, packed: list[bytes], count: int, writes: bool) -> Awaitable[list[Any]]:
        return asyncio.to_thread(self.exchange, packed, count, writes)

    def disconnect(self) -> None:
        self._pool.disconnect()
        self._async_pool.disconnect()


@dataclass(slots=True)
class Exchange:
    """The effect of one round trip: write the packed commands, and read `count` replies."""

    pools: PoolPair
    packed: list[bytes]
    count: int
    writes: bool

    def run(self) -> list[Any]:
        return self.pools.exchange(self.packed, self.count, self.writes)

    def arun(self) -> Awaitable[list[Any]]:
        return self.pools.aexchange(self.packed, self.count, self.writes)


class Server:
    """A Node with connections of our own. `on_trouble` tells the topology that it may be out of date."""

    def __init__(
        self, endpoint: Endpoint, limits: Limits, events: Events, on_trouble: Callable[[], None] = lambda: None
    ) -> None:
        self.name = endpoint.name
        self.endpoint, self.limits, self._on_trouble = endpoint, limits, on_trouble
        self.breaker = Breaker(
            self.name,
            self._ping,
            self._reconnect,
            events,
            probe_timeout_s=limits.fallback_after,
            patience_s=limits.socket_timeout,
        )
        self.exact = PoolPair(endpoint, limits.socket_timeout)
        self.protected = PoolPair(endpoint, limits.fallback_after)
        self.check = NO_CHECK
        # For while the check fails. Kept apart, so that every open connection in the two above has passed it.
        self._unchecked_exact = PoolPair(endpoint, limits.socket_timeout)
        self._unchecked_protected = PoolPair(endpoint, limits.fallback_after)
        self._probe_pool = Pool(endpoint, limits.fallback_after)
        self._reconnected_at_s = -math.inf
        self._last_went_away: float | None = None
        if provider := endpoint.keywords.get("credential_provider"):
            provider.on_next(self._use_new_token)

    def use(self, check: ServerCheck) -> None:
        """Call this before the first command."""
        self.check = check
        self.exact.use(check)
        self.protected.use(check)

    def send(self, commands: Sequence[Args], mode: Mode) -> Steps[list[Any]]:
        if self.check.failing:
            return self.check.send(commands, mode)
        return self._send(commands, mode, self.protected if mode.protected else self.exact)

    def send_unchecked(self, commands: Sequence[Args], mode: Mode) -> Steps[list[Any]]:
        """For the check's own use."""
        return self._send(commands, mode, self._unchecked_protected if mode.protected else self._unchecked_exact)

    def disconnect_unchecked(self) -> None:
        self._unchecked_exact.disconnect()
        self._unchecked_protected.disconnect()

    def _send(self, commands: Sequence[Args], mode: Mode, pools: PoolPair) -> Steps[list[Any]]:
        if len(commands) > COMMANDS_PER_WRITE:
            every: list[Any] = []
            for batch in batches(commands, COMMANDS_PER_WRITE):
                every += yield from self._send_rest(batch, mode, pools, some_ran=bool(every))
            return every

        if self.breaker.silent_since is not None:
            yield from self.breaker.admit(mode)
        try:
            replies: list[Any] = yield Exchange(pools, pack(commands), len(commands), mode.writes)
        except CheckFailed:
            pass
        except RedisError as error:
            self.failed(error, pools)
            raise
        else:
            for reply in replies:
                if isinstance(reply, RedisError):
                    return (yield from self._mend(commands, replies, mode, pools))
            return replies
        if pools is self.exact or pools is self.protected:
            return (yield from self.check.send(commands, mode))
        # The failure was an earlier exchange's, which a caller made by itself and handed on to these steps.
        return (yield from self._send(commands, mode, pools))

    def _send_rest(self, commands: Sequence[Args], mode: Mode, pools: PoolPair, *, some_ran: bool) -> Steps[list[Any]]:
        try:
            return (yield from self._send(commands, mode, pools))
        except RedisError as error:
            if some_ran:
                unsent(error, certain=False)
            raise

    def failed(self, error: RedisError, pools: PoolPair) -> None:
        """Act on an error that an exchange on these pools raised."""
        if is_silence(error):
            self._on_trouble()
            if isinstance(error, TimeoutError):
                # A firewall that has forgotten this connection has forgotten the idle ones too.
                self._reconnect(_RECONNECT_AFTER_TIMEOUT_S)
            if self.limits.breaker:
                self.breaker.suspect(pools.timeout_s if isinstance(error, TimeoutError) else 0)
                self._last_went_away = self.breaker.silent_since or time.monotonic()
                note_away_since(error, self._last_went_away)

    def _mend(self, commands: Sequence[Args], replies: list[Any], mode: Mode, pools: PoolPair) -> Steps[list[Any]]:
        """Act on the errors among the replies, and send again the scripts that the server did not know."""
        if loading := [reply for reply in replies if isinstance(reply, LoadingReply)]:
            raise self._still_loading(loading[0], mode, none_ran=len(loading) == len(replies))
        for reply in replies:
            if isinstance(reply, ClusterDownError):  # A cluster node says so for 2 s more after a restart.
                note_away_since(reply, self._last_went_away)
        if any(isinstance(reply, ReadOnlyError) for reply in replies):
            self._reconnect()  # Demoted. A new connection may reach the new primary under the same name.
        # A script that the server did not know has not run, so it is safe to send again.
        unknown = [i for i, reply in enumerate(replies) if isinstance(reply, NoScriptError) and is_ours(commands[i])]
        if unknown:
            first_use = {commands[i][1]: i for i in reversed(unknown)}
            again = [spelled_out(commands[i]) if first_use[commands[i][1]] == i else commands[i] for i in unknown]
            answers = yield from self._send_rest(again, mode, pools, some_ran=len(unknown) < len(commands))
            for i, reply in zip(unknown, answers, strict=True):
                replies[i] = reply
        return replies

    def _still_loading(self, reply: LoadingReply, mode: Mode, *, none_ran: bool) -> BusyLoadingError:
        error = unsent(BusyLoadingError(*reply.args), certain=none_ran)
        self.failed(error, self.protected if mode.protected else self.exact)
        return error

    def close(self) -> None:
        self.breaker.close()
        self.check.close()
        self._disconnect()

    def _ping(self) -> None:
        """On a new connection, whatever the state of the pools."""
        try:
            checked(self._probe_pool.exchange(pack([(b"PING",)]), 1, False))
        finally:
            self._probe_pool.disconnect()

    def _reconnect(self, interval_s: float = _RECONNECT_INTERVAL_S) -> None:
        self._on_trouble()
        if time.monotonic() - self._reconnected_at_s >= interval_s:
            self._reconnected_at_s = time.monotonic()
            self._disconnect()

    def _use_new_token(self, token: object) -> None:
        self._disconnect()  # Each connection asks the provider when it connects again.

    def _disconnect(self) -> None:
        self.exact.disconnect()
        self.protected.disconnect()
        self.disconnect_unchecked()


def pack(commands: Sequence[Args]) -> list[bytes]:
    """The commands as Redis's protocol has them. A Bulky command's value stays a chunk of its own, uncopied."""
    if Bulky not in map(type, commands):
        return [b"".join(map(pack_command, commands))]
    chunks = [b""]
    for args in commands:
        if type(args) is Bulky:
            before, _, after = pack_command((*args[:2], b"", *args[3:])).rpartition(b"$0\r\n")
            chunks[-1] += b"%b$%d\r\n" % (before, len(args[2]))
            chunks += args[2], after
        else:
            chunks[-1] += pack_command(args)
    return chunks
