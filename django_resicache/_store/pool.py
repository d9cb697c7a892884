"""Sync connections to one server, on a plain free list. redis-py's own pool costs more than a round trip does."""

import queue
import threading
from contextlib import suppress
from typing import Any

from redis.exceptions import ConnectionError, MaxConnectionsError, TimeoutError

from .endpoint import Endpoint
from .errors import UnsentTimeoutError


class Pool:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint = endpoint
        self._timeout = timeout
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._allowance = threading.Semaphore(endpoint.max_connections)
        self._generation = 0

    def exchange(self, packed: list[bytes], count: int, writes: bool) -> list[Any]:
        generation = self._generation
        try:
            connection = self._idle.get_nowait()
        except queue.Empty:
            connection = self._make_or_wait()
        try:
            # The server may have closed it while it was idle. A read can find out by trying; a write must ask first.
            if connection.is_connected:
                if writes:
                    _drop_if_closed(connection)
                else:
                    with suppress(ConnectionError):
                        return _converse(connection, packed, count)
            return _converse(connection, packed, count)
        finally:
            if generation != self._generation:
                connection.disconnect()
            self._idle.put(connection)

    def disconnect(self) -> None:
        """Idle connections now, and busy ones when they come back. Each connects again on its next use."""
        self._generation += 1
        for _ in range(self._idle.qsize()):
            with suppress(queue.Empty):
                connection = self._idle.get_nowait()
                connection.disconnect()
                self._idle.put(connection)

    def _make_or_wait(self) -> Any:
        if self._allowance.acquire(blocking=False):
            return self._endpoint.pooled_connection(self._timeout)
        try:
            return self._idle.get(timeout=self._timeout)
        except queue.Empty:
            raise MaxConnectionsError(f"No connection to {self._endpoint.name} came free in time.") from None


def _drop_if_closed(connection: Any) -> None:
    try:
        if connection.can_read():
            connection.disconnect()
    except ConnectionError:
        connection.disconnect()


def _converse(connection: Any, packed: list[bytes], count: int) -> list[Any]:
    if not connection.is_connected:
        try:
            connection.connect()
        except TimeoutError as error:
            raise UnsentTimeoutError(*error.args) from error
    try:
        connection.send_packed_command(packed)
        read = connection.next_reply
        return [read()] if count == 1 else [read(), read()] if count == 2 else [read() for _ in range(count)]
    except BaseException as error:
        connection.disconnect()  # An unread reply must never reach the next caller.
        if isinstance(error, OSError):
            raise ConnectionError(f"Error while reading from Redis: {error}") from error
        raise
