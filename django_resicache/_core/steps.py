"""Logic is written once, as generators that yield effects. A sync or an async driver performs them."""

import asyncio
import concurrent.futures
import time
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Effect(Protocol):
    def run(self) -> Any: ...
    def arun(self) -> Awaitable[Any]: ...


Steps = Generator[Effect, Any, T]
Signal = concurrent.futures.Future[T]


def new_signal() -> Signal[Any]:
    """A result that threads and event loops can both wait for, and that no waiter can cancel."""
    signal: Signal[Any] = concurrent.futures.Future()
    signal.set_running_or_notify_cancel()
    return signal


def then(steps: Steps[T], convert: Callable[[T], R]) -> Steps[R]:
    return convert((yield from steps))


@dataclass(slots=True)
class Either:
    """Call a function or its async twin, whichever suits the driver."""

    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]]


@dataclass(slots=True)
class Sleep:
    seconds: float

    def run(self) -> None:
        time.sleep(self.seconds)

    def arun(self) -> Awaitable[None]:
        return asyncio.sleep(self.seconds)


@dataclass(slots=True)
class Wait:
    """Until the signal has its result, or the time is up."""

    signal: Signal[Any]
    seconds: float

    def run(self) -> None:
        concurrent.futures.wait([self.signal], self.seconds)

    async def arun(self) -> None:
        waiter = asyncio.wrap_future(self.signal)
        try:
            await asyncio.wait([waiter], timeout=self.seconds)
        finally:
            waiter.cancel()
