"""The scope of a running load. It follows the loader into `sync_to_async`, tasks and a deferred render.

A scope collects what the load depends on, what it read of its context, and every reason not to store its result.
Whatever one scope learns, the scopes around it learn too: their results are built from its result.
"""

import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from django_resicache._core.envelope import BOUNDED, FACT, FOREIGN, Entry, Tokens
from django_resicache._core.events import Events

from .deadline import Deadline
from .flights import Flight, Flights
from .reasons import LACKS_A_TOKEN, Reason
from .tally import Tallies

TRACKED = FACT + b"track"  # The fact that says which tables a load followed. It is true of that load alone.
MOST_REASONS = 50  # Past that, a reason is kept only if its code is new.


class Committable(Protocol):
    """A database transaction."""

    committed: bool


class Recording(Protocol):
    """What a load keeps of its queries, so that they can be run again in its place."""

    pinned: set[bytes]  # The tags that it got in some other way, named as in `Scope.tokens`.


class Alias(Protocol):
    """The alias that a load is for."""

    @property
    def events(self) -> Events: ...
    @property
    def flights(self) -> Flights: ...
    @property
    def tallies(self) -> Tallies: ...


def alias_prefix(owner: Alias) -> bytes:
    """A scope can depend on several aliases, so it puts this in front of each one's tags."""
    return FOREIGN + owner.events.alias.encode() + FOREIGN


@dataclass(slots=True)
class Witness:
    """A token of a table's `any` tag. While it stands the table is unwritten, so its rows' tokens can be taken late."""

    token: bytes
    postponed: dict[bytes, float] = field(default_factory=dict)  # Row tags, each with the time of its first read.


@dataclass(slots=True)
class DatabaseReads:
    """What a load must remember about its queries. Tags are named as in `Scope.tokens`."""

    has_queried: bool = False  # Marks guard only the database, so they don't concern a load that hasn't.
    may_have_missed_mark: bool = False  # It queried while a server may have been without a writer's mark.
    uncommitted: set[Committable] = field(default_factory=set)  # The transactions whose writes it may have read.
    stood_at: dict[bytes, float] = field(default_factory=dict)  # For each tag, a time at which its token existed.
    witnesses: dict[bytes, Witness] = field(default_factory=dict)  # By tag. They are no dependencies.
    columns: set[tuple[bytes, str]] = field(default_factory=set)  # Those that it has listed in a table's bulk tag.
    bounded_at: int = 0  # How many tokens it had when its row tags were last thinned out.


@dataclass(slots=True)
class ContextReads:
    """What a load has read of its context, such as the language. Each fact has a name and a digest of its value."""

    observes: bool = True  # Whether its reads are recorded at all.
    read: dict[bytes, bytes] = field(default_factory=dict)
    called_in: dict[bytes, bytes] = field(default_factory=dict)  # The facts that were taken before the load began.
    has_changed_setting: bool = False  # Whether it has itself changed a database setting that may name a tenant.


@dataclass(slots=True)
class OwnWrites:
    """How a load has written to the database, which decides whether its result can outlive those writes."""

    outlives_any: bool = False  # Whether it may be stored whichever way it has written to what it read.
    saving: object = None  # The instance whose row it is updating with `save()` just now.
    only_saves: bool | None = None  # Whether it has written in no other way. None until it writes.


@dataclass(eq=False)
class Scope:
    # Which load this is.
    owner: Alias
    keys: frozenset[bytes]
    flights: list[Flight]
    tracked: bool = False  # Whether its queries become dependencies.
    family: Hashable | None = None  # The same for the loads of one view, function or fragment.
    is_page: bool = False
    is_fragment: bool = False
    is_middleware_page: bool = False  # Nobody chose its timeout, so more of its inputs count.
    began: float = field(default_factory=time.monotonic)
    # False between a view's return and its deferred render, and for a task that outlives the loader that started it.
    running: bool = True

    # What ends its result, or keeps that from being stored.
    tokens: dict[bytes, bytes] = field(default_factory=dict)  # Its dependencies, by `alias_prefix` and tag.
    added_tags: set[str] = field(default_factory=set)  # From `add_tags`. Their tokens are taken after the load.
    deadline: Deadline = field(default_factory=Deadline)
    reasons: list[Reason] = field(default_factory=list)  # Add one with `refuse`.

    # What it has done so far.
    facts: ContextReads = field(default_factory=ContextReads)
    database: DatabaseReads = field(default_factory=DatabaseReads)
    own_writes: OwnWrites = field(default_factory=OwnWrites)
    # Only for a page that may write to the cache: the tags of the plain keys in which it found a value.
    found_key_tags: set[bytes] | None = None
    recording: Recording | None = None

    def refuse(self, reason: Reason) -> None:
        """Keep this load's result from being stored. Every reason is kept, in the order in which they arose."""
        has_room = len(self.reasons) < MOST_REASONS or not self.is_refused_for(reason.code)
        if has_room and reason not in self.reasons:
            self.reasons.append(reason)

    def refuse_for_tag(self, code: str, tag: bytes) -> None:
        """As `refuse`, with the table, key or label that the tag stands for as the cause."""
        self.refuse(Reason(code, self.owner.tallies.source_of(tag)))

    def is_refused_for(self, *codes: str) -> bool:
        return any(reason.code in codes for reason in self.reasons)

    @property
    def has_all_tokens(self) -> bool:
        """Whether it has a token for all that it has read. Once it lacks one, taking more would be wasted."""
        return not self.reasons or self.why_token_is_missing() is None

    def why_token_is_missing(self) -> Reason | None:
        return next((reason for reason in self.reasons if reason.code in LACKS_A_TOKEN), None)

    def depend_on(self, name: bytes, token: bytes) -> None:
        if self.tokens.setdefault(name, token) != token:
            self.refuse_for_tag("overtaken", name)  # It has read from both sides of an invalidation.

    def own_tokens(self) -> dict[bytes, bytes]:
        """Its dependencies, named as an entry of its own alias names them."""
        prefix = alias_prefix(self.owner)
        return {name.removeprefix(prefix): token for name, token in self.tokens.copy().items()}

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


def running_scopes() -> list[Scope]:
    return [scope for scope in scopes.get() if scope.running]


def pin(loads: Sequence[Scope], names: Sequence[bytes]) -> None:
    """These loads depend on the tags for something that no query of their own can check again."""
    for scope in loads:
        if recording := scope.recording:
            recording.pinned.update(names)


def hand_up(enclosing: Sequence[Scope], owner: Alias, tokens: Tokens, facts: Tokens = ()) -> None:
    """These loads have been given a value of this alias, which has those tokens and facts."""
    prefix = alias_prefix(owner)
    named = [(tag if tag.startswith(FOREIGN) else prefix + tag, token) for tag, token in tokens]
    pin(enclosing, [name for name, _ in named])
    for scope in enclosing:
        for name, token in named if scope.has_all_tokens else ():
            scope.depend_on(name, token)
        for name, digest in facts:
            if name != TRACKED and scope.facts.observes:
                scope.facts.read.setdefault(name, digest)


def hand_up_entry(enclosing: Sequence[Scope], owner: Alias, key: bytes, entry: Entry) -> None:
    """These loads have been given the value of this entry, which was read with its TTL."""
    hand_up(enclosing, owner, entry.tokens, entry.facts)
    if entry.flags & BOUNDED and entry.ttl_ms >= 0:
        for scope in enclosing:
            scope.deadline.end_in(entry.ttl_ms / 1000, key)


def hand_up_deadline(enclosing: Sequence[Scope], deadline: Deadline) -> None:
    for scope in enclosing:
        scope.deadline.inherit(deadline)


def refuse_all(loads: Sequence[Scope], reason: Reason) -> None:
    for scope in loads:
        scope.refuse(reason)
