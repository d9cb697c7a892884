"""`cache_event` is sent for everything that the cache counts, with the event's name as its sender.

    @receiver(cache_event, sender="breaker_opened")
    def page_somebody(sender, event, **kwargs): ...

Receivers run on the thread where it happened, which may be a request's. One that raises is logged and skipped.
"""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from asgiref.sync import async_to_sync
from django.dispatch import Signal

from ._core import parsing
from ._core.events import CATALOGUE, Event, listen, unlisten
from ._runtime.process import runtimes

__all__ = ["Event", "cache_event"]

_tasks: set[asyncio.Task[None]] = set()  # A loop holds its tasks only weakly.


class _EventSignal(Signal):
    """It listens to the cache only while it has receivers, so that hits stay fast without any."""

    def connect(self, receiver: Any, sender: Any = None, *args: Any, **kwargs: Any) -> None:
        if sender is not None and sender not in CATALOGUE:
            raise ValueError(f"There is no cache event {sender!r}.{parsing.did_you_mean(str(sender), CATALOGUE)}")
        # Django compares senders by identity.
        super().connect(receiver, sender and sys.intern(sender), *args, **kwargs)
        listen(self._forward)

    def disconnect(self, receiver: Any = None, sender: Any = None, *args: Any, **kwargs: Any) -> bool:
        found = super().disconnect(receiver, sender and sys.intern(sender), *args, **kwargs)
        if not self.receivers:
            unlisten(self._forward)
        return found

    def _forward(self, event: Event) -> None:
        """Call the event's receivers.

        `send_robust` won't do: it logs every failure, and can't reach an async receiver from an event loop's thread.
        """
        sender = sys.intern(event.name)
        plain, awaitable = cast(Any, self)._live_receivers(sender)
        if not self.receivers:  # The last was weak, and has been collected.
            unlisten(self._forward)
            if self.receivers:  # Another thread has just connected one.
                listen(self._forward)
        for receiver in plain:
            with _counting_failure(event):
                receiver(signal=self, sender=sender, event=event)
        for receiver in awaitable:
            try:
                loop = asyncio.get_running_loop()
            except RuntimeError:
                async_to_sync(self._await)(receiver, sender, event)
            else:
                task = loop.create_task(self._await(receiver, sender, event))
                _tasks.add(task)
                task.add_done_callback(_tasks.discard)

    async def _await(self, receiver: Any, sender: str, event: Event) -> None:
        with _counting_failure(event):
            await receiver(signal=self, sender=sender, event=event)


@contextmanager
def _counting_failure(event: Event) -> Iterator[None]:
    """Turn a receiver's exception into a "listener_failed" event, so that it doesn't reach the cache's caller."""
    try:
        yield
    except Exception as error:
        if owners := [runtime.events for runtime in runtimes() if runtime.events.alias == event.alias]:
            owners[-1].emit("listener_failed", error=error)


cache_event = _EventSignal()
