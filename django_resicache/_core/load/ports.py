"""What the load protocol is given, and what it needs from the layers above it."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Protocol

from django_resicache._core.codec import Codec
from django_resicache._core.envelope import Entry, Tokens
from django_resicache._core.events import Events
from django_resicache._core.policy import Policy
from django_resicache._core.steps import Effect, Steps
from django_resicache._core.validity import Stored, TokensByTag

from .endings import Endings
from .flights import Flights
from .hints import TagHints
from .reasons import Reason
from .scope import Scope
from .tally import Tallies, Tally
from .verifier import Verifier

HEARTBEAT_MS = 3000  # A holder that is silent for this long is taken over.
SCATTER_MS = 2000  # The least time for which nobody waits, once a lease is released with SCATTER.


class Unavailable(Exception):
    """Redis can't serve a protected call now. `reason` tells a refusal from an outage."""

    def __init__(self, message: str, reason: Reason) -> None:
        super().__init__(message)
        self.reason = reason


class Read(NamedTuple):
    """Entries, with the tokens of the tags that were read in the same exchange."""

    found: Sequence[Stored]
    tokens: TokensByTag


class Patience(str, Enum):
    """What a claim does when another caller holds the lease."""

    WAIT = "wait"
    EARLY = "early"  # It gives up, since it has a good value.
    FORCE = "force"  # It loads as well.


class Claim(NamedTuple):
    key: bytes
    seen: bytes  # The tail of the entry that the caller would replace.
    patience: Patience
    heartbeat_ms: int = HEARTBEAT_MS
    awaited: bytes = b""  # The token of the load that the caller has been waiting for.
    tags: Sequence[bytes] = ()  # To take along with the lease, if that saves a round trip.


class Busy(NamedTuple):
    """Another caller is loading."""

    token: bytes


class Grant(NamedTuple):
    """The caller may load, and store with this token."""

    token: bytes  # Empty while its server is being swept, when nothing may be stored.
    scatters: bool  # Nobody should wait for this load, since its result is unlikely to be stored or shared.
    tag_tokens: Tokens = ()  # Of the claim's tags, if they were taken. A marked tag's is empty.
    is_marked: bool = False  # Whether the key is.


class Lease(NamedTuple):
    key: bytes
    token: bytes
    holder: bytes


class Listing(NamedTuple):
    """A line about an entry, for the list that is kept beside another key."""

    owner: bytes
    description: str


class Fill(NamedTuple):
    lease: Lease
    seen: bytes
    raw: bytes
    ttl_ms: int  # 0: no expiry.
    stale_ms: int  # How much longer its stale copy lives. 0: it has none.
    listing: Listing | None = None
    tag_tokens: Tokens = ()  # It is stored only if these still stand, and they are made to outlast it.
    companion: bytes | None = None  # For re-checks. It replaces the last one, and an empty one only removes that.
    only_replaces: bool = False  # It is not stored if the entry that was seen has gone.


class Overtaken(NamedTuple):
    """A fill was refused because these tags of its have ended. The caller still holds the lease."""

    tags: Collection[bytes]


class Release(str, Enum):
    """Why a lease is given up without storing, which decides what its waiters do."""

    CANCELLED = "cancelled"  # One of them takes over.
    FAILED = "failed"  # Likewise, but after a second failure they scatter.
    UNSTABLE = "unstable"  # As FAILED, for a result that only a second, equal one can confirm.
    BACK_OFF = "back off"  # An early reload failed. The next one waits for the heartbeat to lapse.
    SCATTER = "scatter"  # They all load at once, since the next result is unlikely to be stored either.
    HOLD_BACK = "hold back"  # Likewise, but each process's callers go on sharing their loads.


class Store(Protocol):
    """The protocol's transitions. Each raises Unavailable in an outage."""

    def read(self, keys: Sequence[bytes], tags: Sequence[bytes]) -> Steps[Read]: ...
    def read_tags(self, tags: Sequence[bytes]) -> Steps[dict[bytes, bytes]]: ...
    def read_with_companion(self, key: bytes) -> Steps[tuple[Stored, bytes]]: ...
    def read_stale(self, keys: Sequence[bytes], limit_ms: int) -> Steps[dict[Stored, int]]: ...
    def claim(self, claims: Sequence[Claim], holder: bytes) -> Steps[list[Stored | Grant | Busy]]: ...
    def release(self, leases: Sequence[Lease], how: Release, scatter_ms: int) -> Steps[None]: ...
    def commit(self, fills: Sequence[Fill]) -> Steps[list[Stored | Overtaken | None]]: ...
    def add(self, key: bytes, raw: bytes, ttl_ms: int, seen: bytes) -> Steps[Stored | None]: ...
    def take_tags(self, tags: Sequence[bytes]) -> Steps[Tokens]: ...
    def cover_tags(self, tokens: Tokens, ttl_ms: int) -> Steps[set[bytes]]: ...


@dataclass(slots=True)
class Result:
    """What a loader gave for one key."""

    value: Any
    timeout_ms: int | None
    payload: bytes | None = None  # None: it must not be stored or shared.
    absent: bool = False
    flags: int = 0  # More for its envelope.
    reason: Reason | None = None  # Why it has no payload.
    listing: Listing | None = None


class Loaded(NamedTuple):
    results: Mapping[bytes, Result]
    seconds: float
    needs_approval: bool = False


class Approval:
    """The effect that asks for a `Reason` not to store a finished load. A caller with a say stops the steps here."""

    def run(self) -> None:
        pass

    async def arun(self) -> None:
        pass


def skip_fill(events: Events, results: Mapping[bytes, Result], reason: Reason) -> None:
    """These results are for their own caller alone."""
    events.emit("fill_skipped", next(iter(results)))
    for result in results.values():
        result.payload, result.reason = None, result.reason or reason


Reseal = Callable[[bytes, Tokens], bytes]  # Gives an entry's companion for its new version and tokens.


class Rechecker(Protocol):
    """Tells whether an invalidated entry is still right, from a companion that its load left beside it."""

    def companion_for(self, key: bytes, scope: Scope, version: bytes, tokens: Tokens) -> bytes:
        """Just before a load's commit. It is empty if the entry can't be re-checked."""

    def is_worth_trying(self, key: bytes, tail: bytes, ended: Collection[bytes]) -> bool:
        """Asked before anything is read. `ended` are the tags that have invalidated the entry."""

    def recheck(
        self, key: bytes, entry: Entry, stored: bytes, ended: Collection[bytes], scope: Scope
    ) -> Steps[Reseal | None]:
        """None, unless the entry is right with the tokens that this gives the scope in place of its own.

        `stored` is what was found in its companion's place, which anybody may have written.
        """

    @property
    def marked(self) -> Callable[[Any], Any]:
        """Gives the entry's value as the caller who re-checked it is to get it."""


class Loader(Protocol):
    """The site's loader, and what is known of the caller that gave it."""

    @property
    def blocks_thread(self) -> bool:
        """Whether a wait by this caller stops everything else on its thread."""

    @property
    def family(self) -> Hashable | None:
        """The same for all the calls of one view, function or fragment. None for any other call."""

    @property
    def rechecker(self) -> Rechecker | None: ...

    def load(self, keys: Sequence[bytes], scope: Scope) -> Effect:
        """An effect that gives `Loaded`."""

    def finish_scope(self, scope: Scope, enclosing: Sequence[Scope]) -> Steps[None]:
        """After the load: settle its facts and doubts, and take the tokens of the tags that it added or postponed."""

    def may_block_loads(self) -> Steps[bool]:
        """Whether this caller holds something that another's loader may be waiting for, such as a row lock."""

    def may_hide(self, error: Exception) -> bool:
        """Whether an older value may stand in for a load that raised this. Not if the caller's writes are lost."""

    def difference(self, old: Any, new: Any) -> str | None:
        """The place where two results for one key differ, with none of their content."""

    def withdrawal(self, reason: Reason) -> str | None:
        """If a reload that is refused for this reason shows that the old value is wrong: the place that differs."""

    def suits(self, entry: Entry) -> Steps[bool]:
        """False if this caller will go on to another key, since the entry is for another language or visitor."""

    def discard(self, key: bytes) -> Steps[None]: ...

    def may_load_in_background(self, key: bytes) -> bool: ...

    def in_background(self, keys: Sequence[bytes], steps: Callable[[], Steps[object]]) -> Steps[None]: ...


class Budget(Protocol):
    """A bound on the memory that some entries take together."""

    def admits(self, key: bytes) -> Steps[bool]:
        """Whether a key that has no entry may take a lease."""

    def charge(self, fill: Fill) -> Steps[bool]:
        """Just before the commit. Gives whether it may be made."""


Accept = Callable[[Entry], bool]
# For keys that missed: whether each may have a value. One that can't gets None, and leaves nothing in Redis.
MayExist = Callable[[Sequence[bytes]], Steps[list[bool]]]


@dataclass(slots=True)
class Plan:
    """One protected call, in terms of Redis keys."""

    tags_by_key: Mapping[bytes, Sequence[bytes]]  # Its keys, each with the tags that its entry must carry.
    loader: Loader
    timeout_ms: int | None
    policy: Policy
    accept: Accept | None = None  # Has the last word on an entry that is otherwise usable.
    bulk: bool = False
    may_exist: MayExist | None = None
    tracked_as: bytes | None = None  # A digest of the tables that its load follows, if it follows any.
    tally: Tally | None = None
    mirrors_database: bool = False  # Its entries are rows or queries' results, which may never be even a second old.
    is_reloaded_by_writer: bool = False  # A write's own process loads it again just after the commit.
    is_read: bool = True  # False for that load of the writer's, which is neither a hit nor a miss.
    may_be_counter: bool = False  # The site chose its key, and may go on to `incr` it.
    budget: Budget | None = None

    @property
    def name(self) -> str:
        """What the call is named in a message, such as "function shop.prices"."""
        return self.tally.name if self.tally else "get_or_set"

    def tags_of(self, keys: Sequence[bytes]) -> list[bytes]:
        return list(dict.fromkeys(tag for key in keys for tag in self.tags_by_key[key]))


class Services(Protocol):
    """What one alias has in this process."""

    @property
    def store(self) -> Store: ...
    @property
    def codec(self) -> Codec: ...
    @property
    def events(self) -> Events: ...
    @property
    def flights(self) -> Flights: ...
    @property
    def hints(self) -> TagHints: ...
    @property
    def tallies(self) -> Tallies: ...
    @property
    def endings(self) -> Endings: ...
    @property
    def verifier(self) -> Verifier | None: ...

    def keep_alive(self, leases: Sequence[Lease], tokens: Tokens, scope: Scope) -> AbstractContextManager[None]: ...
    def shorten_later(self, key: bytes, entry: Entry, grace_ms: int, /) -> None: ...
