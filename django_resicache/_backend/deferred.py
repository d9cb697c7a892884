"""A protected call that has stopped at its load, for a caller whose value is ready only later.

A `TemplateResponse` is rendered after its view, and so after any decorator, has returned.
"""

from typing import Any

from django_resicache._core.load.ports import Approval, Listing
from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.state import Progress
from django_resicache._core.load.tally import Tally
from django_resicache._core.steps import Steps, advance

from .loader import Load, Private


class DeferredLoad:
    """It holds the lease until `settle`, `give_up` or `fail`. If none comes, the heartbeat gives it up."""

    def __init__(self, progress: Progress, steps: Steps[dict[bytes, Any]], load: Load) -> None:
        self._progress, self._steps, self._load = progress, steps, load
        self.scope = load.scope  # The caller runs the site's code inside `scope.entered()`.
        self.named_tags = progress.plan.tags_of(list(progress.plan.tags_by_key))  # The scope has the others.
        load.begin()

    @property
    def is_offline(self) -> bool:
        """Whether Redis has failed this call, which must then not wait for it again."""
        return self._progress.offline is not None

    @property
    def follows_write(self) -> bool:
        """After `settle`: whether a write is known to have come between the key's previous load and this one."""
        return self._progress.follows_write

    def count_in(self, tally: Tally) -> None:
        """Before `finish`, `give_up` or `fail`: count the load there. A page's row may depend on its template."""
        self._progress.plan.tally = tally

    def go_offline(self, reason: Reason) -> None:
        self._progress.go_offline(reason)

    def finish(self, given: Any, listing: Listing) -> Steps[None]:
        """Take this as what a loader gave. It is serialized now, and stored only by `settle`."""
        loaded = self._load.finish(given)._replace(needs_approval=True)
        for result in loaded.results.values():
            result.listing = listing
        yield from advance(self._steps, self._steps.send, loaded, stop_at=(Approval,))

    def settle(self, refusal: Reason | None) -> Steps[Reason | None]:
        """After `finish`: store it, unless there is a `refusal`. Gives the reason if it was not stored."""
        yield from advance(self._steps, self._steps.send, refusal)
        return self._progress.reason

    def give_up(self, reason: Reason) -> Steps[None]:
        yield from advance(self._steps, self._steps.send, self._load.finish(Private(None, reason)))

    def abandon(self) -> None:
        """For a load that holds no lease and has not run. It adds nothing to its tally."""
        self._steps.close()

    def fail(self, error: BaseException) -> Steps[Any]:
        """Gives the value that is still good, or the stale copy; or raises the error."""
        (value,) = (yield from advance(self._steps, self._steps.throw, error)).values()
        return value
