"""Early expiration in the background: reloads that outlive their request, on a bounded pool."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import NamedTuple

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.db import connections

from django_resicache._backend.site_thread import on_site_thread
from django_resicache._core.events import Events
from django_resicache._core.load.flights import frames
from django_resicache._core.steps import Steps
from django_resicache._database import transactions
from django_resicache._database.databases import schema_of
from django_resicache._store.names import Names

from .drivers import arun, run

WORKERS = 4
QUEUE_SIZE = 256
MOST_TIED = 10_000
REST = 0.1  # While another process holds the lease, a key is tried this often, not with every hit.

Reload = Callable[[], Steps[object]]

in_background: ContextVar[bool] = ContextVar("resicache_in_background", default=False)


class _Tenancy(NamedTuple):
    """What a thread can be seen to know about its tenant."""

    key_start: bytes
    schemas: dict[str, str]  # By database alias.


def _open_databases() -> list[str]:
    return [connection.alias for connection in connections.all(initialized_only=True)]


def _tenancy(names: Names, aliases: Iterable[str]) -> _Tenancy | None:
    try:
        return _Tenancy(names.shared(), {alias: schema_of(connections[alias]) for alias in aliases})
    except Exception:  # A key function that works only in a request, or a database that is away.
        return None


class Background:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._threads = ThreadPoolExecutor(WORKERS, "resicache-background")
        self._tied: set[bytes] = set()  # Keys that only their callers can load.
        self._changed = threading.Condition()  # Guards everything below.
        self._pending: set[bytes] = set()  # Each reload's first key.
        self._resting: dict[bytes, float] = {}
        self._gates: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def takes(self, key: bytes) -> bool:
        """False once a reload of this key has found that its caller's tenant didn't come with it."""
        return key not in self._tied

    def submit(self, keys: Sequence[bytes], reload: Reload, names: Names, *, sync: bool) -> Steps[None]:
        if keys[0] in self._pending:
            return
        callers = yield from on_site_thread(lambda: _tenancy(names, _open_databases()))

        def checked_reload() -> Steps[None]:
            if callers and callers == (yield from on_site_thread(lambda: _tenancy(names, callers.schemas))):
                yield from reload()
            else:
                if len(self._tied) >= MOST_TIED:
                    self._tied.clear()
                self._tied.update(keys)

        self._start(keys[0], checked_reload, sync=sync)

    def _start(self, key: bytes, reload: Reload, *, sync: bool) -> None:
        with self._changed:
            if key in self._pending or self._resting.get(key, 0) > time.monotonic():
                return
            if has_room := len(self._pending) < QUEUE_SIZE:
                self._pending.add(key)
        if not has_room:
            self._events.emit("background_dropped", key)
            return
        context = _detached_context()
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
            try:
                run(reload())
            finally:
                connections.close_all()

        try:
            if threading.main_thread().is_alive():  # Reloads that are only queued don't hold up the exit.
                # Only asgiref can hand its `Local`s, which hold the language and often the tenant, to another thread.
                context.run(asyncio.run, sync_to_async(work, thread_sensitive=False)())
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
            self._resting = {other: until for other, until in self._resting.items() if until > now} | {key: now + REST}
            if not self._pending:
                self._gates.clear()
                self._changed.notify_all()

    def drain(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._pending, timeout)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _detached_context() -> Context:
    """The caller's context variables, less those that tie it to its request's thread, transaction and loads."""
    requests_own = {SyncToAsync.thread_sensitive_context, SyncToAsync.deadlock_context, frames, *transactions.VARIABLES}
    context = Context()
    for variable, value in copy_context().items():
        if variable not in requests_own:
            context.run(variable.set, value)
    context.run(in_background.set, True)
    return context
