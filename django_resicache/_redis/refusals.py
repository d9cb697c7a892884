"""Why a server that answered would not do what it was asked."""

from enum import Enum

from redis import exceptions as redis

from .errors import is_misconfiguration, is_out_of_memory


class Refusal(Enum):
    """Each value can follow the word "because"."""

    FULL = "it is full"
    REPLICAS = "it has fewer replicas than min-replicas-to-write"
    READ_ONLY = "it is a read-only replica"
    PERSISTENCE = "it can't save to its disk"
    PASSWORD = "it does not accept the user or the password"
    RIGHTS = "its ACL denies a command or a key"
    SETTINGS = "the cache's settings don't suit it"
    CLIENTS = "it has reached maxclients"
    OTHER = "it answers with an error"


_LOGIN_ERRORS = (redis.AuthenticationError, redis.AuthenticationWrongNumberOfArgsError)
# Before Redis 7, a script's refusal comes inside the text of another error.
_BY_TEXT = {
    "NOREPLICAS": Refusal.REPLICAS,
    "read only replica": Refusal.READ_ONLY,
    "MISCONF": Refusal.PERSISTENCE,
    "user executing the script": Refusal.RIGHTS,
    "ACL failure": Refusal.RIGHTS,
    "max number of clients": Refusal.CLIENTS,
}


def refusal_in(error: BaseException) -> Refusal | None:
    """None if the error is no answer from a server, as after a timeout."""
    if is_out_of_memory(error):
        return Refusal.FULL
    if isinstance(error, _LOGIN_ERRORS):
        return Refusal.PASSWORD
    if isinstance(error, redis.NoPermissionError):
        return Refusal.RIGHTS
    for text, refusal in _BY_TEXT.items():
        if text in str(error):
            return refusal
    if is_misconfiguration(error):
        return Refusal.SETTINGS
    is_answer = isinstance(error, redis.ResponseError) and not isinstance(error, redis.ClusterError)
    return Refusal.OTHER if is_answer else None
