"""A protected call that has stopped at its load, for a caller whose value is ready only later.

A `TemplateResponse` is rendered after its view, and so after any decorator, has returned.
"""

from typing import Any

from django_resicache._core.load.state import Progress
from django_resicache._core.steps import Steps, advance

from .loader import Load


class DeferredLoad:
    """It holds the lease until `finish` or `fail`. If neither comes, the heartbeat gives it up."""

    def __init__(self, progress: Progress, steps: Steps[dict[bytes, Any]], load: Load) -> None:
        self._progress, self._steps, self._load = progress, steps, load
        self.scope = load.scope  # The caller runs the site's code inside `scope.entered()`.
        load.begin()

    def finish(self, given: Any) -> Steps[bool]:
        """Take this as what a loader gave. Tells whether it was stored."""
        yield from advance(self._steps, self._steps.send, self._load.finish(given))
        return self._progress.stored

    def fail(self, error: BaseException) -> Steps[Any]:
        """Gives the value that is still good, or the stale copy; or raises the error."""
        (value,) = (yield from advance(self._steps, self._steps.throw, error)).values()
        return value
