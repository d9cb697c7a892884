"""Sync connections to one server, on a plain free list. redis-py's own pool costs more than a round trip does."""

import queue
import socket
import threading
from contextlib import suppress
from typing import Any

from redis.exceptions import ConnectionError, MaxConnectionsError, RedisError

from .endpoint import PING, Endpoint
from .errors import unsent
from .sockets import SLICE_BYTES, limit_unsent_bytes, slices
from .tracebacks import without_frames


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
            if connection.is_connected and (not writes or _is_still_open(connection)):
                try:
                    return _converse(connection, packed, count)
                except ConnectionError as error:
                    if writes:
                        raise
                    without_frames(error)
            return self._connect_and_converse(connection, packed, count, writes)
        except RedisError as error:
            raise without_frames(error)  # noqa: B904 - it is the same error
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

    def _connect_and_converse(self, connection: Any, packed: list[bytes], count: int, writes: bool) -> list[Any]:
        try:
            self._connect(connection, writes)
            return _converse(connection, packed, count)
        except ConnectionError as error:
            if self._endpoint.may_be_about_certificate(without_frames(error)):
                self._endpoint.check_certificate(self._timeout)
            raise

    def _connect(self, connection: Any, writes: bool) -> None:
        try:
            connection.connect()
            if isinstance(sock := getattr(connection, "_sock", None), socket.socket):
                limit_unsent_bytes(sock)
            if writes and not self._endpoint.has_handshake:
                _converse(connection, PING, 1)  # If the write itself failed here, nobody could say whether it ran.
        except RedisError as error:
            unsent(error)
            raise

    def _make_or_wait(self) -> Any:
        if self._allowance.acquire(blocking=False):
            return self._endpoint.pooled_connection(self._timeout)
        try:
            return self._idle.get(timeout=self._timeout)
        except queue.Empty:
            raise MaxConnectionsError(f"No connection to {self._endpoint.name} came free in time.") from None


def _is_still_open(connection: Any) -> bool:
    try:
        if not connection.can_read():
            return True
    except ConnectionError as error:
        without_frames(error)
    connection.disconnect()
    return False


def _converse(connection: Any, packed: list[bytes], count: int) -> list[Any]:
    try:
        try:
            # The socket's timeout applies to each item that it is given, however large.
            is_small = len(packed) == 1 and len(packed[0]) <= SLICE_BYTES
            connection.send_packed_command(packed if is_small else slices(packed))
        except RedisError as error:
            unsent(error, certain=count == 1)  # Redis runs no part of a command.
            raise
        read = connection.next_reply
        return [read()] if count == 1 else [read(), read()] if count == 2 else [read() for _ in range(count)]
    except BaseException as error:
        connection.disconnect()  # An unread reply must never reach the next caller.
        if isinstance(error, OSError):
            raise ConnectionError(f"Error while reading from Redis: {error}") from error
        raise
