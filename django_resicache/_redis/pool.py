"""Sync connections to one server, on a plain free list. redis-py's own pool costs more than a round trip does."""

import queue
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from redis.exceptions import ConnectionError, MaxConnectionsError, RedisError, TimeoutError

from .checking import NO_CHECK
from .endpoint import PING, Endpoint
from .errors import unsent
from .releases import is_connected
from .resending import Precautions, precautions_by_writes
from .scripts import Args, packed_together
from .sockets import SLICE_BYTES, limit_unsent_bytes, slices
from .tracebacks import without_frames


class Pool:
    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        self._endpoint = endpoint
        self._timeout_s = timeout_s
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._allowance = threading.Semaphore(endpoint.max_connections)
        self._generation = 0  # Goes up with each `disconnect`.
        self._precautions = precautions_by_writes(has_handshake=endpoint.has_handshake)
        self.check = NO_CHECK

    def exchange(self, packed: list[bytes], count: int, writes: bool) -> list[Any]:
        """Send `count` packed commands, and return their replies. `writes` says whether any of them changes data."""
        generation, precautions = self._generation, self._precautions[writes]
        try:
            connection = self._idle.get_nowait()
        except queue.Empty:
            connection = self._make_or_wait()
        try:
            if is_connected(connection) and (not precautions.check_idle_connection or _is_still_open(connection)):
                try:
                    if writes or monotonic() < self.check.due_s:
                        return _send_and_read(connection, packed, count)
                    return self._send_behind(self.check.question(), connection, packed, count)
                except ConnectionError as error:
                    if not precautions.resend_if_closed:
                        raise
                    without_frames(error)
            return self._on_new_connection(connection, packed, count, writes)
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

    def _on_new_connection(self, connection: Any, packed: list[bytes], count: int, writes: bool) -> list[Any]:
        question = self.check.question()
        try:
            self._connect(connection, self._precautions[writes], question if writes else ())
            return self._send_behind(() if writes else question, connection, packed, count)
        except ConnectionError as error:
            if self._endpoint.may_be_about_certificate(without_frames(error)):
                self._endpoint.check_certificate(self._timeout_s)
            raise

    def _send_behind(self, question: Sequence[Args], connection: Any, packed: list[bytes], count: int) -> list[Any]:
        """Send the check's question and the commands in one write. Gives the commands' replies, if the check passes."""
        if not question:
            return _send_and_read(connection, packed, count)
        try:
            replies = _send_and_read(
                connection, [b"".join([packed_together(question), *packed])], len(question) + count
            )
            self.check.accept(replies[: len(question)])
        except BaseException:
            connection.disconnect()  # Only a connection that has passed may stay open.
            raise
        return replies[len(question) :]

    def _connect(self, connection: Any, precautions: Precautions, question: Sequence[Args]) -> None:
        try:
            connection.connect()
            if isinstance(sock := getattr(connection, "_sock", None), socket.socket):
                limit_unsent_bytes(sock)
            if question:  # Its reply also does a PING's job.
                self._send_behind(question, connection, [], 0)
            elif precautions.ping_new_connection:
                _send_and_read(connection, PING, 1)
        except RedisError as error:
            unsent(error)
            raise

    def _make_or_wait(self) -> Any:
        if self._allowance.acquire(blocking=False):
            return self._endpoint.pooled_connection(self._timeout_s)
        try:
            return self._idle.get(timeout=self._timeout_s)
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


def _send_and_read(connection: Any, packed: list[bytes], count: int) -> list[Any]:
    try:
        try:
            # The socket's timeout applies to each item that it is given, however large.
            is_small = len(packed) == 1 and len(packed[0]) <= SLICE_BYTES
            connection.send_packed_command(packed if is_small else slices(packed))
        except RedisError as error:
            unsent(error, certain=count == 1)  # Redis runs no part of a command.
            raise
        replies: list[Any] = connection.read_replies(count)
        return replies
    except BaseException as error:
        connection.disconnect()  # An unread reply must never reach the next caller.
        if isinstance(error, socket.timeout):
            raise TimeoutError("Timeout reading from Redis") from error
        if isinstance(error, OSError):
            raise ConnectionError(f"Error while reading from Redis: {error}") from error
        raise
