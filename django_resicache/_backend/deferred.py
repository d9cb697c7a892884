"""A protected call that has stopped at its load, for a caller whose value is ready only later.

A `TemplateResponse` is rendered after its view, and so after any decorator, has returned.
"""

from collections.abc import Callable
from typing import Any

from django_resicache._core.load.state import Progress
from django_resicache._core.steps import Effect, Steps
from django_resicache._database import transactions

from .loader import Load


class Pending:
    """It holds the lease until `finish` or `fail`. If neither comes, the heartbeat gives it up."""

    def __init__(self, progress: Progress, steps: Steps[Any], load: Load) -> None:
        self._progress, self._steps, self._load = progress, steps, load
        self.running = load.running
        transactions.trackers()

    def finish(self, given: Any) -> Steps[bool]:
        """Whether it was stored."""
        yield from advance(self._steps, self._steps.send, self._load.finish(given))
        return self._progress.stored

    def fail(self, error: BaseException) -> Steps[Any]:
        """Gives the good value or the stale copy, or raises the error."""
        values = yield from advance(self._steps, self._steps.throw, error)
        return values[self._progress.call.keys[0]]


def until_load(progress: Progress, steps: Steps[dict[bytes, Any]]) -> Steps[dict[bytes, Any]]:
    outcome = yield from advance(steps, steps.send, None, (Load,))
    return {progress.call.keys[0]: Pending(progress, steps, outcome)} if isinstance(outcome, Load) else outcome


def advance(
    steps: Steps[Any], resume: Callable[[Any], Effect], reply: Any, stop_at: tuple[type, ...] = ()
) -> Steps[Any]:
    """As `yield from`, but for steps that have begun, and only up to an effect of those kinds, which it gives."""
    while True:
        try:
            effect = resume(reply)
        except StopIteration as end:
            return end.value
        if isinstance(effect, stop_at):
            return effect
        try:
            resume, reply = steps.send, (yield effect)
        except BaseException as error:
            resume, reply = steps.throw, error
