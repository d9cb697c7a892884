"""Shows protected calls to Sentry and the debug toolbar, which put functions in place of `get` and `get_many`."""

from collections.abc import Iterable
from typing import Any

from django_resicache._core.steps import Steps
from django_resicache._runtime.drivers import run

from .deferred import Pending, advance
from .loader import Load


class Miss:
    """An effect that does nothing. It marks the miss of a call that has no loader."""

    def run(self) -> None:
        pass

    async def arun(self) -> None:
        pass


class Lookup:
    """A protected call, cut in two where it misses, so that profilers see its first half as a read.

    It goes through their `get` as the default, since they take any other answer for a hit.
    """

    def __init__(self, steps: Steps[Any]) -> None:
        self._steps = steps
        self._outcome: Any = steps  # Then the effect that it stopped at, if any, or else the call's result.

    def __repr__(self) -> str:
        return "<protected call>"

    @property
    def _stopped(self) -> bool:
        return type(self._outcome) in (Load, Miss)

    def read(self) -> Steps[None]:
        if self._outcome is self._steps:
            self._outcome = yield from advance(self._steps, self._steps.send, None, (Load, Miss))

    def finish(self) -> Steps[Any]:
        yield from self.read()  # What replaced `get` need not have called it.
        return (
            (yield from advance(self._steps, lambda effect: effect, self._outcome)) if self._stopped else self._outcome
        )

    def as_get(self) -> Any:
        run(self.read())
        return self if self._stopped or type(self._outcome) is Pending else self._outcome

    def as_get_many(self, keys: Iterable[str]) -> Any:
        run(self.read())
        if not self._stopped:
            return self._outcome
        missing = set(self._outcome.missing)
        return {key: None for key in keys if key not in missing}  # The steps still hold the values.


class LookupKeys(list[str]):
    """Takes a Lookup through a profiler's `get_many`, which may accept only Django's own arguments."""

    def __init__(self, keys: Iterable[str], lookup: Lookup) -> None:
        super().__init__(keys)
        self.lookup = lookup
