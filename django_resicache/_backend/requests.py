"""What goes through the door in `loads`: a request in, an outcome out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.core.cache.backends.base import DEFAULT_TIMEOUT

from django_resicache._core.load.conditional import with_facts
from django_resicache._core.load.kept import Copier
from django_resicache._core.load.ports import Accept, MayExist
from django_resicache._core.load.tally import Tally
from django_resicache._dependencies.settling import Settler
from django_resicache._redis.executor import Command

from .deferred import DeferredLoad
from .loader import AS_THEY_ARE, Verification


class Varying(NamedTuple):
    """For entries that are served only in the context that they were loaded in. `variants` finds the right one."""

    settler: Settler
    accept: Accept = with_facts
    first_key: str | None = None  # Given for a later variant. Every write or delete of that key ends it too.
    copier: Copier | None = None  # With one, the process keeps the entries that it has hit.


class Mirror(NamedTuple):
    """For entries that are rows or a query's result.

    Only tags ever end them. So an outer load takes no tag for each key, and saves a round trip.
    """

    may_exist: MayExist | None = None  # Before it denies a key, it must give the enclosing loads their tokens.
    extra_read: Command | None = None  # Pipelined in front of the first read, to save a round trip.
    is_reloaded_by_writer: bool = False  # A write's own process loads it again just after the commit.
    is_read: bool = True  # False if a writer is only loading its rows again.


@dataclass(slots=True)
class LoadRequest:
    """A protected call. Its loader may wrap what it gives in `Private` or `Timed`."""

    keys: Sequence[str]
    # It takes no argument; for `bulk`, the missing keys. With None, a miss gives the caller a `DeferredLoad`.
    loader: Callable[..., Any] | None
    timeout: Any = DEFAULT_TIMEOUT  # In any form that the backend takes.
    version: int | None = None
    tags: tuple[str, ...] = ()
    policy: Mapping[str, Any] | None = None  # Parsed changes to the alias's.
    bulk: bool = False
    data_tags: Mapping[str, Sequence[bytes]] | None = None  # More tags for each key, by their names in Redis.
    track: bool = True  # Whether it follows the tables that it reads, if the alias has `TRACK`.
    refresh: bool = False  # Replace whatever is stored.
    tally: Tally | None = None  # Its loads are counted there. The caller counts the call.
    varying: Varying | None = None
    mirror: Mirror | None = None
    verification: Verification = AS_THEY_ARE
    is_budgeted: bool = False  # Its entry counts against `PAGE_BUDGET`.


@dataclass(slots=True)
class Outcome:
    values: dict[str, Any]  # By key. It lacks those that a bulk loader left out.
    deferred: DeferredLoad | None = None  # In place of a value, if the request has no loader.
    extra_reply: Any = None  # To `Mirror.extra_read`. None if that exchange failed.
    offline: bool = False  # Redis failed the call, which went on without it.

    @property
    def value(self) -> Any:
        """Of a request for one key."""
        (value,) = self.values.values()
        return value
