"""Early expiration in the background: reloads that outlive their request, on a bounded pool.

A reload gets its caller's context variables and asgiref `Local`s, but not `threading.local` values. If that would
change the key or the schema, the caller reloads instead. A reload that finds the queue full is left to a later hit.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext, _restore_context, sync_to_async
from django.db import connections

from django_resicache._core.events import Events
from django_resicache._core.load.scope import scopes
from django_resicache._core.memo import Memo
from django_resicache._core.steps import Steps

from .drivers import arun, run

WORKERS = 4
QUEUE_SIZE = 256
MOST_TIED_KEYS = 10_000
REST_S = 0.1  # While another process holds the lease, a key is tried this often, not with every hit.

Reload = Callable[[], Steps[object]]

in_background: ContextVar[bool] = ContextVar("resicache_in_background", default=False)


class Background:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._threads = ThreadPoolExecutor(WORKERS, "resicache-background")
        self.tied_keys: Memo[bytes, bool] = Memo(MOST_TIED_KEYS)  # Those that only their callers can load.
        self._changed = threading.Condition()  # Guards everything below.
        self._pending: set[bytes] = set()  # Each reload's first key.
        self._resting: dict[bytes, float] = {}
        self._gates: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def is_pending(self, key: bytes) -> bool:
        return key in self._pending

    def submit(self, key: bytes, reload: Reload, *, sync: bool, callers_own: Collection[ContextVar[Any]]) -> None:
        """`callers_own` are context variables that the reload must not inherit."""
        with self._changed:
            if key in self._pending or self._resting.get(key, 0) > time.monotonic():
                return
            if has_room := len(self._pending) < QUEUE_SIZE:
                self._pending.add(key)
        if not has_room:
            self._events.emit("background_dropped", key)
            return
        context = _detached_context(callers_own)
        # A loop that `async_to_sync` made for one call ends with that call, and would cancel the task.
        if sync or asyncio.get_running_loop() in AsyncToSync.loop_thread_executors:
            try:
                self._threads.submit(self._on_thread, key, reload, context)
            except RuntimeError:  # The interpreter is exiting.
                self._done(key)
        else:
            task = context.run(asyncio.create_task, self._on_loop(key, reload))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: self._done(key))

    def _on_thread(self, key: bytes, reload: Reload, context: Context) -> None:
        def work() -> None:
            # Only asgiref can hand its `Local`s, which hold the language and often the tenant, to another thread.
            # Its public way needs an event loop, and under gevent that would make every request's ORM call raise.
            _restore_context(context)
            try:
                run(reload())
            finally:
                connections.close_all()

        try:
            if threading.main_thread().is_alive():  # Reloads that are only queued don't hold up the exit.
                context.run(work)
        except Exception as error:
            self._events.emit("early_reload_failed", key, error=error)
        finally:
            self._done(key)

    async def _on_loop(self, key: bytes, reload: Reload) -> None:
        with self._changed:
            gate = self._gates.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(WORKERS))
        AsyncToSync.executors.current = None
        async with gate, ThreadSensitiveContext():  # A thread of its own for the ORM, and so its own connection.
            try:
                await arun(reload())
            except Exception as error:
                self._events.emit("early_reload_failed", key, error=error)
            finally:
                with suppress(RuntimeError):  # The loop is shutting down.
                    await sync_to_async(connections.close_all)()

    def _done(self, key: bytes) -> None:
        now = time.monotonic()
        with self._changed:
            self._pending.discard(key)
            self._resting = {other: until for other, until in self._resting.items() if until > now} | {
                key: now + REST_S
            }
            if not self._pending:
                self._gates.clear()
                self._changed.notify_all()

    def drain(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._pending, timeout)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _detached_context(callers_own: Collection[ContextVar[Any]]) -> Context:
    """The caller's context variables, less those that tie it to its request's thread, transaction and loads."""
    requests_own = {SyncToAsync.thread_sensitive_context, SyncToAsync.deadlock_context, scopes, *callers_own}
    context = Context()
    for variable, value in copy_context().items():
        if variable not in requests_own:
            context.run(variable.set, value)
    context.run(in_background.set, True)
    return context
