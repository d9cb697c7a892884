"""Reads the replies of an exchange. redis-py reads one at a time, through layers that show in the time of a call."""

import socket
from collections.abc import Callable
from typing import Any

import hiredis
import redis

from .sockets import SLICE_BYTES


class SocketReplies:
    """The replies on one blocking socket. An error reply is given like any other, unless it ends the connection."""

    def __init__(self, sock: socket.socket, parse_error: Callable[[str], Exception]) -> None:
        self._sock = sock
        self._reader = hiredis.Reader(protocolError=redis.InvalidResponse, replyError=parse_error)
        self._buffer = bytearray(SLICE_BYTES)

    def read(self, count: int) -> list[Any]:
        replies: list[Any] = []
        reader = self._reader
        while count:
            reply = reader.gets()
            if reply is False:  # Not all of it has come. RESP2 has no booleans.
                if not (size := self._sock.recv_into(self._buffer)):
                    raise redis.ConnectionError("Connection closed by server.")
                reader.feed(self._buffer, 0, size)  # type: ignore[arg-type]  # It takes any buffer.
            elif isinstance(reply, redis.ConnectionError):
                raise reply
            else:
                replies.append(reply)
                count -= 1
        return replies


def read_through(connection: Any, count: int) -> list[Any]:
    """As `SocketReplies.read`, for a connection class of the site's own, which may have no socket."""
    replies = []
    for _ in range(count):
        try:
            replies.append(connection.read_response())
        except redis.ResponseError as error:
            replies.append(error.with_traceback(None))
    return replies
