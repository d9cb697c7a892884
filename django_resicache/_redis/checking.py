"""A hook for the layers above: a question that a server must answer well before its replies are used.

It is asked on every new connection. A server can also change under an open one, so a read repeats it from time to time.
It goes in the same write as a read. A write waits for the answer, since it could not be taken back.
"""

import math
from collections.abc import Sequence
from typing import Any

from redis.exceptions import RedisError

from django_resicache._core.steps import Steps

from .executor import Mode
from .scripts import Args


class CheckFailed(RedisError):
    """The exchange gave no replies and wrote nothing. `Server` catches this, and lets the check send the commands."""


class ServerCheck:
    """One server's check. This one asks nothing; the layers above subclass it."""

    due_s = math.inf  # By `time.monotonic`: from when a read on an open connection asks again.
    failing = False  # While it is set, all commands go to `send`.

    def question(self) -> Sequence[Args]:
        """The commands to send first. It may raise CheckFailed."""
        return ()

    def accept(self, replies: list[Any]) -> None:
        """Raise CheckFailed unless these replies to the question are good."""

    def send(self, commands: Sequence[Args], mode: Mode) -> Steps[list[Any]]:
        """Answer the commands after a failure, by way of `Server.send_unchecked`."""
        raise NotImplementedError

    def close(self) -> None:
        pass


NO_CHECK = ServerCheck()
