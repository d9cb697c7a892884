"""Where a server is and how to connect to it, taken from the pool that django-redis would have used."""

import dataclasses
import inspect
import ssl
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import redis
import redis.asyncio
from redis.connection import DefaultParser
from redis.sentinel import SentinelManagedConnection, SentinelManagedSSLConnection

from . import releases
from .errors import CertificateError, LoadingReply, is_tls_refusal
from .replies import SocketReplies, read_through
from .sockets import SLICE_BYTES, SignsOfLife, SteppedTlsConnection, limit_unsent_bytes
from .tracebacks import causes, without_frames

PING = [b"*1\r\n$4\r\nPING\r\n"]

_UNREADABLE_FILE = (FileNotFoundError, PermissionError, IsADirectoryError)
# With any of these, redis-py waits for a reply while it connects.
_NEED_HANDSHAKE = ("password", "credential_provider", "db", "client_name")
# These belong to redis-py's own pools, or would resend a command or stretch a deadline.
_NOT_OURS = ("retry", "maint", "orig_", "himport", "oss_cluster", "connection_pool", "event_dispatcher", "lib_")
_UNMANAGED: dict[type, type] = {
    SentinelManagedConnection: redis.Connection,
    SentinelManagedSSLConnection: redis.SSLConnection,
}
_ASYNC_CLASSES: dict[type, type] = {
    redis.Connection: redis.asyncio.Connection,
    redis.SSLConnection: SteppedTlsConnection,
    redis.UnixDomainSocketConnection: redis.asyncio.UnixDomainSocketConnection,
}


def _without_arguments(reply: str) -> str:
    """A server repeats the arguments of a command that it doesn't know, and those of AUTH are a password."""
    return reply.partition(", with args beginning with")[0]


def _error_from(reply: str) -> Exception:
    error: Exception = DefaultParser.parse_error(_without_arguments(reply))  # type: ignore[no-untyped-call]
    return LoadingReply(*error.args) if isinstance(error, redis.BusyLoadingError) else error


@cache
def _sync_parser(parser_class: Any) -> Any:
    """Gives each new socket its `read_replies`. The parser itself reads only the handshake and health checks."""

    class Parser(parser_class):  # type: ignore[misc]
        parse_error = staticmethod(_error_from)

        def on_connect(self, connection: Any) -> None:
            super().on_connect(connection)
            connection.read_replies = SocketReplies(connection._sock, _error_from).read

    return Parser


class _AsyncParser(redis.asyncio.connection.DefaultParser):  # type: ignore[misc,valid-type]
    """Lets the pool read a reply without the connection's wrappers, and counts each piece of one as progress."""

    parse_error = staticmethod(_error_from)

    def on_connect(self, connection: Any) -> None:
        super().on_connect(connection)
        connection.next_reply = self.read_response
        self._progress: SignsOfLife = connection.progress
        self._progress.steps += 1
        transport = connection._writer.transport
        transport.set_write_buffer_limits(SLICE_BYTES)
        limit_unsent_bytes(transport.get_extra_info("socket"))

    async def read_from_socket(self) -> bool:
        received: bool = await super().read_from_socket()
        self._progress.steps += 1
        return received


@cache
def _keywords(connection_class: type) -> set[str]:
    return {name for cls in connection_class.__mro__ for name in inspect.signature(cls).parameters}


@dataclasses.dataclass(frozen=True, repr=False)
class Endpoint:
    """Makes connections to one address. It has no repr, since its keywords include the password."""

    connection_class: type
    keywords: Mapping[str, Any]
    max_connections: int

    @classmethod
    def of(cls, pool: redis.ConnectionPool) -> "Endpoint":
        keywords = {name: value for name, value in pool.connection_kwargs.items() if not name.startswith(_NOT_OURS)}
        # RESP2 with no driver details needs no handshake, which matters where each call has a new event loop.
        keywords |= {"protocol": 2, "decode_responses": False, **releases.ANONYMOUS}
        return cls(_UNMANAGED.get(pool.connection_class, pool.connection_class), keywords, releases.size_of(pool))

    def at(self, host: str, port: int) -> "Endpoint":
        return dataclasses.replace(self, keywords={**self.keywords, "host": host, "port": port})

    @property
    def address(self) -> tuple[str, int]:
        return self.keywords.get("host", "localhost"), int(self.keywords.get("port", 6379))

    @property
    def name(self) -> str:
        return str(self.keywords.get("path") or "{}:{}".format(*self.address))

    @property
    def supports_async(self) -> bool:
        """False for a connection class, or a keyword, that only the sync client has."""
        async_class = _ASYNC_CLASSES.get(self.connection_class)
        return async_class is not None and self.keywords.keys() <= _keywords(async_class) - {"redis_connect_func"}

    @property
    def has_handshake(self) -> bool:
        """If not, an open connection proves nothing: a full server, or a proxy with no server, accepts and closes."""
        return any(self.keywords.get(name) for name in _NEED_HANDSHAKE)

    def connection(self, timeout_s: float, **changes: Any) -> Any:
        connect_s = min(timeout_s, self.keywords.get("socket_connect_timeout") or timeout_s)
        deadlines = {"socket_timeout": timeout_s, "socket_connect_timeout": connect_s}
        return self.connection_class(**{**self.keywords, **deadlines, **changes})

    def pooled_connection(self, timeout_s: float) -> Any:
        """It has `read_replies(count)`, which gives an error reply instead of raising it."""
        if self.connection_class in _ASYNC_CLASSES:
            parser_class = _sync_parser(self.keywords.get("parser_class", DefaultParser))
            return self.connection(timeout_s, parser_class=parser_class)
        connection = self.connection(timeout_s)
        connection.read_replies = partial(read_through, connection)
        return connection

    def async_connection(self) -> Any:
        """With no deadline but the site's own for connecting. The pool has one timer for a whole batch."""
        keywords = {"socket_connect_timeout": None, **self.keywords, "socket_timeout": None}
        keywords["parser_class"] = _AsyncParser
        connection = _ASYNC_CLASSES[self.connection_class](**keywords)
        connection.progress = SignsOfLife()
        return connection

    def ask_once(self, args: tuple[Any, ...], timeout_s: float) -> Any:
        """One command on a connection of its own."""
        connection = self.connection(timeout_s)
        try:
            connection.send_command(*args)
            return connection.read_response()
        except redis.ResponseError as error:
            error.args = (_without_arguments(str(error)),)
            raise
        except redis.ConnectionError as error:
            if self.may_be_about_certificate(error):
                self.check_certificate(timeout_s)
            raise without_frames(error)  # noqa: B904 - it is the same error
        finally:
            connection.disconnect()

    def may_be_about_certificate(self, error: BaseException) -> bool:
        """Whether a new connection's failure calls for `check_certificate`."""
        if not issubclass(self.connection_class, redis.SSLConnection):
            return False
        if type(error) is not redis.ConnectionError and not isinstance(error, OSError):
            return False
        telling = (ConnectionResetError, BrokenPipeError, ssl.SSLError, *_UNREADABLE_FILE)
        found = [cause for cause in causes(error) if isinstance(cause, OSError)]
        return all(isinstance(cause, telling) and not is_tls_refusal(cause) for cause in found)

    def check_certificate(self, timeout_s: float) -> None:
        """Raise CertificateError if the client's certificate can't be loaded, or the server refuses it.

        Under TLS 1.3 a server refuses after the handshake, and a client that is writing by then often sees only a
        reset. So this connects and only listens.
        """
        connection = self.connection(timeout_s)
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if connection.certfile:
                context.load_cert_chain(connection.certfile, connection.keyfile, connection.certificate_password)
            if connection.ca_certs:
                context.load_verify_locations(connection.ca_certs)
        except OSError as error:
            raise CertificateError(f"The certificate files for {self.name} can't be used: {error}") from error
        try:
            with connection._connect() as sock:
                sock.recv(1)
        except OSError as error:
            if is_tls_refusal(without_frames(error)):
                raise CertificateError(f"Redis at {self.name} refuses the client's certificate: {error}") from error
