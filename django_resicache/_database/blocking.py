"""Whether a caller that waits for another's load may itself be what that load is waiting for.

Such a caller soon loads for itself. It can't hand its connection back instead, since it would lose its search path and
its locks.
"""

from collections.abc import Callable
from typing import Any

from django.db import DatabaseError

from django_resicache._core.steps import Steps

from . import questions
from .hooks import Watcher, watchers
from .vendors import vendor_of


def may_block_others(on_site_thread: Callable[[Callable[[], bool]], Steps[bool]]) -> Steps[bool]:
    """Whether another thread or process may be waiting for one of the caller's connections, or for their locks.

    Args:
        on_site_thread: Runs a function on the thread that owns the caller's connections.
    """
    connected = [watcher for watcher in watchers() if watcher.connection.connection is not None]
    if any(map(_is_awaited_here, connected)):
        return True
    holders = [watcher.connection for watcher in connected if _holds_locks(watcher)]
    if not holders:  # Most callers, who need not wait for that thread to be free.
        return False
    return (yield from on_site_thread(lambda: any(map(_locks_may_be_awaited, holders))))


def _is_awaited_here(watcher: Watcher) -> bool:
    """Whether a thread of this process waits for its pool, or a greenlet for its turn."""
    connection = watcher.connection
    return vendor_of(connection).pool_has_waiters(connection) or watcher.turn.holds_others_up()


def _holds_locks(watcher: Watcher) -> bool:
    tracker = watcher.tracker
    return tracker.may_hold_locks and tracker.last_seen in (None, tracker.current())


def _locks_may_be_awaited(connection: Any) -> bool:
    """True if the database can't be asked."""
    try:
        connection.validate_thread_sharing()
    except DatabaseError:
        return True
    if connection.connection is None or not (sql := vendor_of(connection).lock_waiters_sql(connection)):
        return True
    rows = questions.ask(connection, sql)
    return rows is None or bool(rows[0][0])
