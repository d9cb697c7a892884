"""The scope of a running load. It follows the loader into `sync_to_async`, tasks and a deferred render."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from .flights import Flight, Flights


class Committable(Protocol):
    """A database transaction."""

    committed: bool


@dataclass(eq=False)
class Scope:
    """Says which keys a load is for, and collects whether its result is fit to store."""

    owner: Flights  # Of the alias that the keys belong to.
    keys: frozenset[bytes]
    flights: list[Flight]
    began: float = field(default_factory=time.monotonic)
    # False between a view's return and its deferred render, and for a task that outlives the loader that started it.
    running: bool = True
    unfit: bool = False
    uncommitted: set[Committable] = field(default_factory=set)  # Those whose writes it may have read.

    @property
    def is_fit(self) -> bool:
        # A loader may write in a transaction of its own, if it commits that before it returns.
        return not self.unfit and all(transaction.committed for transaction in self.uncommitted)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Around the site's code, so that its queries and its own cache calls count as part of this load."""
        self.running = True
        token = scopes.set((*scopes.get(), self))
        try:
            yield
        finally:
            self.running = False
            scopes.reset(token)


scopes: ContextVar[tuple[Scope, ...]] = ContextVar("resicache_scopes", default=())  # The outermost first.
