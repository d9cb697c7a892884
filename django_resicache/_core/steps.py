"""How logic is written once for both sync and async callers.

Code that needs I/O doesn't do it. It is a generator, called *steps*, that yields an *effect*: an object that says
what should happen, such as "send these commands" or "call the loader". A driver performs the effect, and resumes the
generator with the result, or throws the error into it. What the generator returns is the answer.

Steps call other steps with `yield from`, so they read like ordinary functions:

    def read_or_zero(executor, key) -> Steps[int]:
        reply = yield from ask(executor, key, (b"GET", key), EXACT_READ)
        return int(reply or 0)

There are two drivers. `run(steps)` calls each effect's `run`, and `await arun(steps)` awaits its `arun`. They hold no
rule of their own, so a sync method and its async twin can't drift apart. Tests have a third, which performs one effect
at a time, and so can put two callers' effects in any order.
"""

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


def advance(
    steps: Steps[Any], resume: Callable[[Any], Effect], reply: Any, stop_at: tuple[type, ...] = ()
) -> Steps[Any]:
    """As `yield from`, for steps that may have begun. It gives their answer, or their first effect of those kinds.

    `resume(reply)` gives the effect to start from: `steps.send` or `steps.throw`.
    """
    while True:
        try:
            effect = resume(reply)
        except StopIteration as end:
            return end.value
        finally:
            del reply  # An error's traceback holds this frame.
        if isinstance(effect, stop_at):
            return effect
        try:
            resume, reply = steps.send, (yield effect)
        except BaseException as error:
            resume, reply = steps.throw, error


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
