"""When a command may be sent a second time: a read always, and a write only if it certainly did not run.

A write that ran twice would count twice, or take a lock and then report that it was taken. Both pools, and
`retrying.py` above them, ask here.
"""

from dataclasses import dataclass

from .errors import certainly_did_not_run


def may_resend(error: BaseException, *, writes: bool) -> bool:
    """Whether commands that failed with this error are safe to send again."""
    return not writes or certainly_did_not_run(error)


@dataclass(frozen=True, slots=True)
class Precautions:
    """How a pool copes with a connection that the server may have closed."""

    check_idle_connection: bool  # Look for the server's close before sending.
    ping_new_connection: bool  # Get one reply before sending.
    resend_if_closed: bool  # If an idle connection fails, send again on a new one.


def precautions_by_writes(*, has_handshake: bool) -> dict[bool, Precautions]:
    """The precautions for an exchange that writes (True), and for one that only reads (False).

    A read finds out by trying. A write must find out first: if it failed, nobody could say whether it ran.
    `has_handshake` says that connecting already waits for a reply, which makes a PING needless.
    """
    return {
        False: Precautions(check_idle_connection=False, ping_new_connection=False, resend_if_closed=True),
        True: Precautions(check_idle_connection=True, ping_new_connection=not has_handshake, resend_if_closed=False),
    }
