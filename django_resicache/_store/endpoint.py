"""Where a server is and how to connect to it, taken from the pool that django-redis would have used."""

import dataclasses
import inspect
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import redis
import redis.asyncio
from redis.connection import DefaultParser
from redis.sentinel import SentinelManagedConnection, SentinelManagedSSLConnection

# These belong to redis-py's own pools, or would resend a command or stretch a deadline.
_NOT_OURS = ("retry", "maint", "orig_", "himport", "oss_cluster", "connection_pool", "event_dispatcher", "lib_")
_UNMANAGED: dict[type, type] = {
    SentinelManagedConnection: redis.Connection,
    SentinelManagedSSLConnection: redis.SSLConnection,
}
_ASYNC_TWINS: dict[type, type] = {
    redis.Connection: redis.asyncio.Connection,
    redis.SSLConnection: redis.asyncio.SSLConnection,
    redis.UnixDomainSocketConnection: redis.asyncio.UnixDomainSocketConnection,
}


@cache
def _exposed(parser_class: type) -> type:
    """Lets the pools read replies without the connection's own wrappers, which cost a tenth of a call."""

    def on_connect(parser: Any, connection: Any) -> None:
        parser_class.on_connect(parser, connection)  # type: ignore[attr-defined]
        connection.next_reply = parser.read_response

    return type(parser_class.__name__, (parser_class,), {"on_connect": on_connect})


def _reply_of(connection: Any) -> Any:
    try:
        return connection.read_response()
    except redis.ResponseError as error:
        return error.with_traceback(None)


@cache
def _keywords(connection_class: type) -> set[str]:
    return {name for cls in connection_class.__mro__ for name in inspect.signature(cls).parameters}


@dataclasses.dataclass(frozen=True, repr=False)
class Endpoint:
    connection_class: type
    keywords: Mapping[str, Any]
    max_connections: int

    @classmethod
    def of(cls, pool: redis.ConnectionPool) -> "Endpoint":
        keywords = {name: value for name, value in pool.connection_kwargs.items() if not name.startswith(_NOT_OURS)}
        # RESP2 with no driver details needs no handshake, which matters where each call has a new event loop.
        keywords |= {"protocol": 2, "driver_info": None, "decode_responses": False}
        return cls(_UNMANAGED.get(pool.connection_class, pool.connection_class), keywords, pool.max_connections)

    def at(self, host: str, port: int) -> "Endpoint":
        return dataclasses.replace(self, keywords={**self.keywords, "host": host, "port": port})

    @property
    def address(self) -> tuple[str, int]:
        return self.keywords.get("host", "localhost"), int(self.keywords.get("port", 6379))

    @property
    def name(self) -> str:
        return str(self.keywords.get("path") or "{}:{}".format(*self.address))

    @property
    def has_async_twin(self) -> bool:
        """False for a connection class, or a keyword, that only the sync client has."""
        twin = _ASYNC_TWINS.get(self.connection_class)
        return twin is not None and self.keywords.keys() <= _keywords(twin) - {"redis_connect_func"}

    def connection(self, timeout: float, **changes: Any) -> Any:
        connect = min(timeout, self.keywords.get("socket_connect_timeout") or timeout)
        deadlines = {"socket_timeout": timeout, "socket_connect_timeout": connect}
        return self.connection_class(**{**self.keywords, **deadlines, **changes})

    def pooled_connection(self, timeout: float) -> Any:
        """It has `next_reply()`, which gives an error reply instead of raising it. So has an async one."""
        if self.connection_class in _ASYNC_TWINS:
            return self.connection(timeout, parser_class=_exposed(self.keywords.get("parser_class", DefaultParser)))
        connection = self.connection(timeout)
        connection.next_reply = partial(_reply_of, connection)
        return connection

    def async_connection(self) -> Any:
        """With no deadline but the site's own for connecting. The pool has one timer for a whole batch."""
        keywords = {"socket_connect_timeout": None, **self.keywords, "socket_timeout": None}
        keywords["parser_class"] = _exposed(redis.asyncio.connection.DefaultParser)
        return _ASYNC_TWINS[self.connection_class](**keywords)

    def ask_once(self, args: tuple[Any, ...], timeout: float) -> Any:
        """One command on a connection of its own."""
        connection = self.connection(timeout)
        try:
            connection.send_command(*args)
            return connection.read_response()
        finally:
            connection.disconnect()
