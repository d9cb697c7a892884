"""Which of the processes on Redis's list are still there. One that is killed can't take itself off it."""

import os
import socket
from collections.abc import Mapping
from typing import Any

from django_resicache._runtime.reporter import IDLE_INTERVAL_S, INTERVAL_S, pid_namespace

OVERDUE_AFTER_S = IDLE_INTERVAL_S + 3 * INTERVAL_S


def without_exited(processes: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Only this machine's can be known to have exited. The others become overdue."""
    return {name: state for name, state in processes.items() if not _has_exited(name, state)}


def _has_exited(name: str, state: Mapping[str, Any]) -> bool:
    host, _, pid = name.rpartition(":")
    if os.name != "posix" or host != socket.gethostname() or state.get("pid_namespace") != pid_namespace():
        return False
    try:
        os.kill(int(pid), 0)  # Signal 0 is never sent. It only asks whether the process exists.
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
