"""`cache_event` is sent for everything that the cache counts, with the event's name as its sender.

    @receiver(cache_event, sender="breaker_opened")
    def page_somebody(sender, event, **kwargs): ...

Receivers run on the thread where it happened, which may be a request's. One that raises is logged and skipped.
"""

import sys
from typing import Any

from django.dispatch import Signal

from ._core import parsing
from ._core.events import CATALOGUE, Event, listen, unlisten

__all__ = ["Event", "cache_event"]


class _EventSignal(Signal):
    """It listens to the cache only while it has receivers, so that hits stay fast without any."""

    def connect(self, receiver: Any, sender: Any = None, *args: Any, **kwargs: Any) -> None:
        if sender is not None and sender not in CATALOGUE:
            raise ValueError(f"There is no cache event {sender!r}.{parsing.did_you_mean(str(sender), CATALOGUE)}")
        super().connect(
            receiver, sender and sys.intern(sender), *args, **kwargs
        )  # Django compares senders by identity.
        listen(self._forward)

    def disconnect(self, receiver: Any = None, sender: Any = None, *args: Any, **kwargs: Any) -> bool:
        found = super().disconnect(receiver, sender and sys.intern(sender), *args, **kwargs)
        if not self.receivers:
            unlisten(self._forward)
        return found

    def _forward(self, event: Event) -> None:
        for _, outcome in self.send_robust(sys.intern(event.name), event=event):
            if isinstance(outcome, Exception):
                raise outcome

    def _log_robust_failure(self, *args: Any) -> None:
        """Django would log every failure; the cache logs a few a minute, and counts them all."""


cache_event = _EventSignal()
