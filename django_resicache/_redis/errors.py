"""What a redis-py error says about the server."""

import ssl
from typing import TypeVar

from redis import exceptions as redis

from .tracebacks import causes

E = TypeVar("E", bound=BaseException)


class CircuitOpenError(redis.ConnectionError):
    """The server is known to be away, so the call was not attempted."""


class CredentialsError(redis.ConnectionError):
    """The site's credential provider failed. Its service may be away, so this counts as an outage."""


class CertificateError(redis.ConnectionError):
    """The server refuses the client's certificate, or the certificate's files can't be used."""


class LoadingReply(redis.ResponseError):
    """`LOADING`, as one command's reply. redis-py would raise it, and leave open whether the following ones ran."""


_BAD_SETTINGS = (
    redis.AuthenticationError,
    redis.AuthorizationError,
    redis.AuthenticationWrongNumberOfArgsError,
    redis.NoPermissionError,
    CertificateError,
    # A cluster without the option CLUSTER; with it, neither of these gets out.
    redis.MovedError,
    redis.ClusterCrossSlotError,
)
_BAD_SETTINGS_TEXT = (
    "DB index is out of range",
    "SELECT is not allowed",
    "unknown command",
    "cluster support disabled",
    "user executing the script",
    "ACL failure",
)
# In the names of the TLS alerts by which a server refuses a client. TLS 1.2 has none for a missing certificate.
_REFUSING_ALERTS = (
    "CERTIFICATE",
    "UNKNOWN_CA",
    "HANDSHAKE_FAILURE",
    "DECRYPT_ERROR",
    "ACCESS_DENIED",
    "PROTOCOL_VERSION",
)


def is_tls_refusal(error: BaseException) -> bool:
    if isinstance(error, ssl.SSLCertVerificationError):
        return True
    reason = getattr(error, "reason", None) if isinstance(error, ssl.SSLError) else None
    return reason is not None and "ALERT" in reason and any(name in reason for name in _REFUSING_ALERTS)


def is_misconfiguration(error: BaseException) -> bool:
    """Waiting won't cure it, so it must not pass for an outage."""
    if isinstance(error, CircuitOpenError | CredentialsError):
        return False
    if isinstance(error, _BAD_SETTINGS) or any(map(is_tls_refusal, causes(error))):
        return True
    return isinstance(error, redis.ResponseError) and any(text in str(error) for text in _BAD_SETTINGS_TEXT)


def is_silence(error: BaseException) -> bool:
    """The server may be away. A full pool, a full server and a wrong password all show that it is there."""
    if not isinstance(error, redis.ConnectionError | redis.TimeoutError | LoadingReply) or is_misconfiguration(error):
        return False
    return not (isinstance(error, redis.MaxConnectionsError) or _is_at_maxclients(error))


def _is_at_maxclients(error: BaseException) -> bool:
    # redis-py 8.0 has no class for it, and no version has one for a cluster node's wording.
    return str(error).startswith("max number of clients")


def is_wrong_type(reply: object) -> bool:
    return isinstance(reply, redis.ResponseError) and "WRONGTYPE" in str(reply)


def is_out_of_memory(reply: object) -> bool:
    """Before Redis 7, a script's refusal comes inside the text of another error."""
    return isinstance(reply, redis.ResponseError) and "used memory > 'maxmemory'" in str(reply)


def is_forbidden_key(reply: object) -> bool:
    return isinstance(reply, redis.NoPermissionError) and "key" in str(reply).rpartition("permissions")[2]


def unsent(error: E, *, certain: bool = True) -> E:
    """Note on the error whether it came before any of the commands could run. Its class can't say that."""
    vars(error)["resicache_unsent"] = certain
    return error


def certainly_did_not_run(error: BaseException) -> bool:
    """A command that timed out, or lost its connection after it was sent, may have."""
    refusals = (CircuitOpenError, redis.ResponseError, redis.ClusterError, redis.MaxConnectionsError)
    refused = isinstance(error, refusals) or is_misconfiguration(error) or _is_at_maxclients(error)
    return bool(vars(error).get("resicache_unsent", refused))


def note_away_since(error: BaseException, since: float | None) -> None:
    vars(error)["resicache_away_since"] = since


def away_since(error: BaseException) -> float | None:
    """When the error's server stopped answering, on the monotonic clock. None if it has not."""
    return vars(error).get("resicache_away_since")
