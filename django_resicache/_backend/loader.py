"""Calls the site's loader for the protocol, sync or async, and turns what it gives into results."""

import inspect
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.db import Error as DatabaseError

from django_resicache._core.envelope import Entry
from django_resicache._core.load.flights import Frame, frames
from django_resicache._core.load.ports import Loaded, Result, Screen
from django_resicache._core.steps import Steps
from django_resicache._database import transactions
from django_resicache._redis.executor import Ahead
from django_resicache._runtime.process import Runtime


@dataclass(slots=True)
class Recipe:
    """A loader with more to say. Our decorators pass one to the public calls, where profilers see them."""

    load: Callable[..., Any]
    policy: Mapping[str, Any] = field(default_factory=dict)  # Parsed.
    accept: Callable[[Entry], bool] | None = None
    fresh: bool = False  # Replace whatever is stored.
    screen: Screen | None = None
    ahead: Ahead | None = None
    deferred: bool = False  # Instead of loading, the call gives a `Pending`.

    def __call__(self, *args: Any) -> Any:
        return self.load(*args)


@dataclass(frozen=True, slots=True)
class Private:
    """From a loader: a value for this caller alone."""

    value: Any


@dataclass(frozen=True, slots=True)
class Timed:
    """From a loader: a value that knows its own timeout, in ms."""

    value: Any
    timeout: int | None


@dataclass(slots=True)
class SiteLoader:
    runtime: Runtime
    function: Callable[..., Any]
    timeout: int | None
    blocks_thread: bool
    names: Mapping[bytes, Any] | None = None  # For a bulk loader: the caller's name for each key.

    def load(self, keys: Sequence[bytes], frame: Frame) -> "Load":
        return Load(self, keys, frame)

    def may_block_loads(self) -> bool:
        return any(tracker.may_block_others() for tracker in transactions.trackers())

    def may_load_in_background(self, key: bytes) -> bool:
        return self.runtime.background.takes(key)

    def in_background(self, keys: Sequence[bytes], steps: Callable[[], Steps[object]]) -> Steps[None]:
        return self.runtime.background.submit(keys, steps, self.runtime.names, sync=self.blocks_thread)


class Load:
    """The effect."""

    def __init__(self, loader: SiteLoader, keys: Sequence[bytes], frame: Frame) -> None:
        self._loader, self._keys, self._frame = loader, keys, frame
        self._watch = transactions.Watch()
        self._began = time.perf_counter()

    @property
    def missing(self) -> list[Any]:
        """What a bulk loader is asked for."""
        return [(self._loader.names or {})[key] for key in self._keys]

    def run(self) -> Loaded:
        with self.running():
            loaded = self._start()
            return loaded if isinstance(loaded, Loaded) else async_to_sync(self._await)(loaded)

    async def arun(self) -> Loaded:
        with self.running():
            # A sync loader may use the ORM, and must not block the loop.
            on_loop = iscoroutinefunction(self._loader.function)
            loaded = self._start() if on_loop else await sync_to_async(self._start_on_thread)()
            return loaded if isinstance(loaded, Loaded) else await self._await(loaded)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the site's code, so that its queries and its own cache calls count as part of this load."""
        self._frame.running = True
        frame_token = frames.set((*frames.get(), self._frame))
        watch_token = transactions.watches.set((*transactions.watches.get(), self._watch))
        try:
            yield
        finally:
            self._frame.running = False
            transactions.watches.reset(watch_token)
            frames.reset(frame_token)

    def _start(self) -> Loaded | Awaitable[Any]:
        transactions.trackers()  # Picks up a connection that was opened before the backend was imported.
        self._began = time.perf_counter()
        function = self._loader.function
        given = function() if self._loader.names is None else function(self.missing)
        return given if inspect.isawaitable(given) else self.finish(given)

    def _start_on_thread(self) -> Loaded | Awaitable[Any]:
        try:
            return self._start()
        except StopIteration as error:  # Before Python 3.12, an asyncio future that is given one never ends.
            raise RuntimeError("The loader raised StopIteration.") from error

    async def _await(self, awaitable: Awaitable[Any]) -> Loaded:
        return self.finish(await awaitable)

    def finish(self, given: Any) -> Loaded:
        names = self._loader.names
        if names is None:
            results = {self._keys[0]: self._result(self._keys[0], given)}
        elif isinstance(given, Mapping):
            results = {key: self._result(key, given.get(names[key]), names[key] not in given) for key in self._keys}
        else:
            raise TypeError(f"A bulk loader must return a dict of values by key, not {type(given).__name__}.")
        if not self._watch.safe:  # Asked last: pickling a queryset runs its query.
            self._loader.runtime.events.emit("fill_skipped", self._keys[0])
            for result in results.values():
                result.payload = None
        return Loaded(results, time.perf_counter() - self._began)

    def _result(self, key: bytes, given: Any, absent: bool = False) -> Result:
        runtime = self._loader.runtime
        if isinstance(given, Private):
            runtime.events.emit("fill_skipped", key)
            return Result(given.value, 0)
        value, timeout = (given.value, given.timeout) if isinstance(given, Timed) else (given, self._loader.timeout)
        try:
            payload = runtime.codec.dumps(value)
            # With JSON, a miss must give the same types as the hits that follow.
            return Result(value if runtime.codec.faithful else runtime.codec.loads(payload), timeout, payload, absent)
        except DatabaseError:
            raise  # A lazy queryset's query is part of the load.
        except Exception as error:
            runtime.events.emit("fill_failed", key, error=error)
            return Result(value, 0)
