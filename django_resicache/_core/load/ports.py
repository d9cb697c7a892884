"""What the load protocol needs from the layers above it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Protocol

from django_resicache._core.codec import Codec
from django_resicache._core.envelope import Entry, Tokens
from django_resicache._core.events import Events
from django_resicache._core.policy import Policy
from django_resicache._core.steps import Effect, Steps

from .flights import Flights, Frame

HEARTBEAT_MS = 3000  # ms
SCATTER = 2000  # ms in which nobody waits, after a result that can't be stored or a second failure.


class Unavailable(Exception):
    """Redis can't serve a protected call now."""


class Stored(NamedTuple):
    key: bytes
    raw: bytes | None
    ttl: int = -1


class Claim(NamedTuple):
    key: bytes
    seen: bytes  # The mark of the entry that the caller would replace.
    patience: str  # "wait"; "early": it holds a good value; "force": it waits for nobody.
    heartbeat: int = HEARTBEAT_MS
    awaited: bytes = b""  # The token of the load that the caller has been waiting for.


class Busy(NamedTuple):
    """Another caller is loading."""

    token: bytes


class Grant(NamedTuple):
    token: bytes
    exclusive: bool  # False while nobody waits: others are loading too.


class Lease(NamedTuple):
    key: bytes
    token: bytes
    holder: bytes


class Fill(NamedTuple):
    lease: Lease
    seen: bytes
    raw: bytes
    ttl: int
    stale: int  # How much longer its stale copy lives; 0 for none.


class Release(str, Enum):
    CANCELLED = "cancelled"
    FAILED = "failed"
    BACK_OFF = "back off"
    SCATTER = "scatter"


class Store(Protocol):
    """Every step raises Unavailable in an outage."""

    def read(self, keys: Sequence[bytes], tags: Sequence[bytes]) -> Steps[tuple[list[Stored], dict[bytes, bytes]]]: ...
    def read_tags(self, tags: Sequence[bytes]) -> Steps[dict[bytes, bytes]]: ...
    def read_stale(self, keys: Sequence[bytes], limit: int) -> Steps[dict[Stored, int]]: ...
    def claim(self, claims: Sequence[Claim], holder: bytes) -> Steps[list[Stored | Grant | Busy]]: ...
    def release(self, leases: Sequence[Lease], how: Release, scatter: int) -> Steps[None]: ...
    def commit(self, fills: Sequence[Fill]) -> Steps[list[Stored | None]]: ...
    def add(self, key: bytes, raw: bytes, ttl: int, seen: bytes) -> Steps[Stored | None]: ...
    def take_tags(self, tags: Sequence[bytes]) -> Steps[Tokens]: ...
    def cover_tags(self, tokens: Tokens, ttl: int) -> Steps[bool]: ...


@dataclass(slots=True)
class Result:
    """What a loader gave for one key."""

    value: Any
    timeout: int | None
    payload: bytes | None = None  # None: it must not be stored or shared.
    absent: bool = False


class Loaded(NamedTuple):
    results: Mapping[bytes, Result]
    seconds: float


class Loader(Protocol):
    def load(self, keys: Sequence[bytes], frame: Frame) -> Effect:
        """An effect that gives `Loaded`."""

    def may_load_in_background(self, key: bytes) -> bool: ...

    def in_background(self, keys: Sequence[bytes], steps: Callable[[], Steps[object]]) -> Steps[None]: ...

    def may_block_loads(self) -> bool:
        """Whether this caller holds something that another's loader may be waiting for, such as a row lock."""

    @property
    def blocks_thread(self) -> bool:
        """Whether a wait by this caller stops everything else on its thread."""


# For keys that missed: whether each may have a value. One that can't gets None, and leaves nothing in Redis.
Screen = Callable[[Sequence[bytes]], Steps[list[bool]]]


@dataclass(slots=True)
class Call:
    keys: Sequence[bytes]
    loader: Loader
    timeout: int | None
    policy: Policy
    tags: Sequence[bytes] = ()
    accept: Callable[[Entry], bool] | None = None  # Has the last word on an entry that is otherwise good.
    bulk: bool = False
    screen: Screen | None = None


class Services(Protocol):
    """One alias in one process."""

    @property
    def store(self) -> Store: ...
    @property
    def codec(self) -> Codec: ...
    @property
    def events(self) -> Events: ...
    @property
    def flights(self) -> Flights: ...

    def keep_alive(self, leases: Sequence[Lease], tokens: Tokens, frame: Frame) -> AbstractContextManager[None]: ...
    def shorten_later(self, key: bytes, entry: Entry, grace: int) -> None: ...
