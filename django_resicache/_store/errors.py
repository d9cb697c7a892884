"""What a redis-py error says about the server."""

import ssl

from redis import exceptions as redis
from redis.sentinel import MasterNotFoundError


class CircuitOpenError(redis.ConnectionError):
    """The server is known to be away, so the call was not attempted."""


class UnsentTimeoutError(redis.TimeoutError):
    """Time ran out while connecting, so the command never left."""


_BAD_SETTINGS = (
    redis.AuthenticationError,
    redis.AuthorizationError,
    redis.AuthenticationWrongNumberOfArgsError,
    redis.NoPermissionError,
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


def is_misconfiguration(error: BaseException) -> bool:
    """Waiting won't cure it, so it must not pass for an outage."""
    if isinstance(error, _BAD_SETTINGS) or isinstance(
        error.__cause__ or error.__context__, ssl.SSLCertVerificationError
    ):
        return True
    return isinstance(error, redis.ResponseError) and any(text in str(error) for text in _BAD_SETTINGS_TEXT)


def is_silence(error: BaseException) -> bool:
    """The server may be away. A full pool, a full server and a wrong password all show that it is there."""
    if not isinstance(error, redis.ConnectionError | redis.TimeoutError) or is_misconfiguration(error):
        return False
    return not isinstance(error, redis.MaxConnectionsError) and "max number of clients" not in str(error)


def is_wrong_type(reply: object) -> bool:
    return isinstance(reply, redis.ResponseError) and "WRONGTYPE" in str(reply)


def is_forbidden_key(reply: object) -> bool:
    return isinstance(reply, redis.NoPermissionError) and "key" in str(reply).rpartition("permissions")[2]


def certainly_did_not_run(error: BaseException) -> bool:
    """A command that timed out, or lost its connection after it was sent, may have."""
    refusals = (
        CircuitOpenError,
        UnsentTimeoutError,
        redis.ResponseError,
        redis.BusyLoadingError,
        redis.MaxConnectionsError,
    )
    return (
        isinstance(error, (*refusals, MasterNotFoundError))
        or is_misconfiguration(error)
        or "connecting to" in str(error)
    )
