"""Async connections to one server. All the commands of one turn of the event loop go out in one write."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from redis.exceptions import ConnectionError, ResponseError, TimeoutError

from .endpoint import Endpoint

CONNECTIONS_PER_LOOP = 4
LARGEST_BATCH = 1000  # Calls.
_LATE_TIMER = 0.05


class AsyncPool:
    """Connections belong to an event loop, and are closed when it shuts down."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint = endpoint
        self._timeout = timeout
        self._loops: dict[asyncio.AbstractEventLoop, _LoopPool] = {}

    def exchange(self, packed: list[bytes], count: int, writes: bool) -> "asyncio.Future[list[Any]]":
        loop = asyncio.get_running_loop()
        pool = self._loops.get(loop)
        if pool is None:
            for other in list(self._loops):
                if other.is_closed():
                    self._loops.pop(other, None)
            pool = self._loops[loop] = _LoopPool(loop, self._endpoint, self._timeout)
        return pool.submit(packed, count, writes)

    def close(self) -> None:
        # Dropping a loop's pool finalizes its generator, which asyncio then closes on that loop.
        self._loops = {}


class _Batch:
    __slots__ = ("answered", "calls", "expired", "packed", "timer", "writes")
    timer: asyncio.TimerHandle

    def __init__(self) -> None:
        self.packed: list[bytes] = []
        self.calls: list[tuple[asyncio.Future[list[Any]], int]] = []
        self.answered = 0
        self.writes = self.expired = False


async def _close_with_loop(connections: list[Any]) -> AsyncGenerator[None, None]:
    """asyncio has no hook for a loop's end, except that it closes the async generators that are still open."""
    try:
        yield
    finally:
        for connection in connections:
            await connection.disconnect(nowait=True)


class _LoopPool:
    def __init__(self, loop: asyncio.AbstractEventLoop, endpoint: Endpoint, timeout: float) -> None:
        self._loop, self._endpoint, self._timeout = loop, endpoint, timeout
        self._filling: _Batch | None = None
        self._connections: list[Any] = []
        self._idle: asyncio.LifoQueue[Any] = asyncio.LifoQueue()
        self._tasks: set[asyncio.Task[None]] = set()
        self._closer = _close_with_loop(self._connections)
        with suppress(StopIteration):
            self._closer.asend(None).send(None)

    def submit(self, packed: list[bytes], count: int, writes: bool) -> "asyncio.Future[list[Any]]":
        batch = self._filling
        if batch is None or len(batch.calls) >= LARGEST_BATCH:
            batch = self._filling = _Batch()
            # Not create_task: an eager task factory would send before the batch has filled.
            task = contextvars.Context().run(asyncio.Task, self._deliver(batch), loop=self._loop)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            self._arm(batch, task, self._timeout)
        reply = self._loop.create_future()
        batch.packed += packed
        batch.calls.append((reply, count))
        batch.writes |= writes
        return reply

    def _arm(self, batch: _Batch, task: "asyncio.Task[None]", seconds: float) -> None:
        batch.timer = self._loop.call_later(seconds, self._expire, batch, task, batch.answered)

    def _expire(self, batch: _Batch, task: "asyncio.Task[None]", answered: int) -> None:
        if batch.answered > answered:
            self._arm(batch, task, self._timeout)
        elif self._loop.time() - batch.timer.when() > _LATE_TIMER and not batch.expired:
            batch.expired = True  # The loop was blocked, which is no fault of the server's: one more chance.
            self._arm(batch, task, self._timeout)
        else:
            self._fail(batch, TimeoutError(f"Timeout reading from {self._endpoint.name}"))
            task.cancel()

    def _fail(self, batch: _Batch, error: Exception) -> None:
        self._seal(batch)
        for reply, _ in batch.calls:
            if not reply.done():
                reply.set_exception(error)

    def _seal(self, batch: _Batch) -> None:
        if self._filling is batch:
            self._filling = None

    async def _deliver(self, batch: _Batch) -> None:
        try:
            if self._idle.empty() and len(self._connections) < min(
                CONNECTIONS_PER_LOOP, self._endpoint.max_connections
            ):
                self._connections.append(connection := self._endpoint.async_connection(self._timeout))
            else:
                connection = await self._idle.get()
            try:
                self._seal(batch)
                await _exchange(connection, batch)
            finally:
                self._idle.put_nowait(connection)
        except asyncio.CancelledError:
            self._fail(batch, ConnectionError(f"The exchange with {self._endpoint.name} was cancelled."))
            raise
        except Exception as error:
            self._fail(batch, error)
        finally:
            batch.timer.cancel()


async def _exchange(connection: Any, batch: _Batch) -> None:
    # The server may have closed it while it was idle. Reads can find out by trying; a write must ask first.
    if connection.is_connected and batch.writes:
        await asyncio.sleep(0)  # Lets the loop notice.
        try:
            if await connection.can_read():
                await connection.disconnect(nowait=True)
        except ConnectionError:
            await connection.disconnect(nowait=True)
    elif connection.is_connected:
        with suppress(ConnectionError):
            return await _converse(connection, batch)
    return await _converse(connection, batch)


async def _converse(connection: Any, batch: _Batch) -> None:
    try:
        await connection.send_packed_command([b"".join(batch.packed)])
        read = connection.read_response
        # A cancelled caller's replies are read like any others, so they can't reach the next caller.
        for reply, count in batch.calls:
            replies = []
            for _ in range(count):
                try:
                    replies.append(await read())
                except ResponseError as error:
                    replies.append(error)
            batch.answered += 1
            if not reply.done():
                reply.set_result(replies)
    except BaseException:
        await connection.disconnect(nowait=True)
        raise
