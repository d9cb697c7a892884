"""Stops a view that doesn't answer. It takes over signals, so it is for a command, and not for a server."""

import asyncio
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from asgiref.sync import AsyncToSync
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_resicache._database.vendors import vendor_of
from django_resicache._pages.code_lines import line_of_caller

# Python handles no signal while a driver that is written in C waits for a query. This much later, we cancel it.
GRACE_S = 1


class Overdue(KeyboardInterrupt):
    """As with Ctrl-C, a view's `except Exception` lets it through, and psycopg cancels the running query."""

    def __init__(self, line: str) -> None:
        self.line = line  # Where the site's code was. It may be empty.


@contextmanager
def of(seconds: float) -> Iterator[None]:
    """Raises `Overdue` in the block. There is no limit outside the main thread, or on Windows, which lacks the signal.

    It is raised again after each such period, in case a bare `except` has caught it.
    """
    if not hasattr(signal, "SIGALRM") or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        _cancel_async_views()
        raise Overdue(line_of_caller())

    def on_ctrl_c(*_: object) -> None:
        _cancel_async_views()
        raise KeyboardInterrupt

    canceller = threading.Timer(seconds + GRACE_S, _cancel_queries, [connections.all(initialized_only=True)])
    canceller.daemon = True
    canceller.start()
    earlier_handler = signal.signal(signal.SIGALRM, interrupt)
    if takes_ctrl_c := signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, on_ctrl_c)
    earlier_timer = signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    try:
        yield
    finally:
        try:
            canceller.cancel()
            signal.setitimer(signal.ITIMER_REAL, *earlier_timer)
        finally:
            signal.signal(signal.SIGALRM, earlier_handler)
            if takes_ctrl_c:
                signal.signal(signal.SIGINT, signal.default_int_handler)


def _cancel_queries(databases: Iterable[BaseDatabaseWrapper]) -> None:
    for database in databases:
        if database.connection is not None and (method := vendor_of(database).cancelling_method):
            getattr(database.connection, method)()


def _cancel_async_views() -> None:
    """Each runs in a thread of its own, which the process would wait for when it exits."""
    for loop in list(AsyncToSync.loop_thread_executors):
        with suppress(RuntimeError):  # The loop has just closed.
            for task in asyncio.all_tasks(loop):
                loop.call_soon_threadsafe(task.cancel)
