"""One protected call's progress: which keys have their answer, and where the others stand."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django_resicache._core.envelope import ABSENT, BEHIND_MARK, Entry, Tokens, tail_of
from django_resicache._core.steps import Steps
from django_resicache._core.validity import Ended, Stored, TokensByTag, usable_entries

from .exemption import counted_page
from .flights import Ending, Flight, Shared
from .ports import Lease, Plan, Read, Result, Services, Unavailable
from .reasons import Reason
from .scope import Scope, hand_up_entry, refuse_all, running_scopes


@dataclass(eq=False, slots=True)
class KeyState:
    """Where a call stands with one key."""

    key: bytes
    seen: bytes = b""  # The tail of the entry that it last read, which it may replace.
    still_good: Entry | None = None  # That entry, during an early reload.
    verifies: bool = False  # That reload is for `VERIFY`.
    in_background: bool = False  # It is in the background: the caller has had its hit.
    stores: bool = True
    passes_by: bool = False  # It doesn't store, because the key is busy.
    lacks_room: bool = False  # It doesn't store, because the plan's budget is spent.
    leads: Flight | None = None
    follows: Flight | None = None
    skips_flights: bool = False
    impatient: bool = False  # It waits for no lease, and follows only a flight whose result it can share.
    awaited: bytes = b""  # The token of another process's load, which it is waiting for.
    failures: int = 0  # Of flights that it followed.
    token: bytes = b""  # Its right to store.
    tag_tokens: Tokens = ()  # Those that came with that right.
    had_token: bool = False
    is_marked: bool = False  # The key or one of its tags is, so its token is only for a load that makes no query.
    # A mark or a restart keeps it from being stored. That can last 30 s, so its callers take turns, as in an outage.
    is_held_back: bool = False
    # Its result waits for a second, equal load. This is a hash of its tokens, which tells whether a write came between.
    unstable_under: int | None = None
    has_met_write: bool = False  # One is known to have come during that unstable load.
    stored_size: int = 0  # In bytes, once its own result has been accepted.
    waited: bool = False
    answered: bool = False

    def wait_for_nobody(self) -> None:
        self.follows = None
        self.skips_flights = self.impatient = True


class Progress:
    def __init__(self, services: Services, plan: Plan) -> None:
        self.plan = plan
        self.services = services
        self.store, self.events, self.flights = services.store, services.events, services.flights
        self.began = time.monotonic()
        self.enclosing = running_scopes()  # The loads that made this call.
        # The middleware's page, if it made this call itself. Rows and queries are tracked, so they don't limit it.
        self._page = counted_page() if self.enclosing and not plan.mirrors_database else None
        self.holder = b""  # This call's id in the leases that it claims.
        self.offline: Reason | None = None  # How Redis has failed this call, which does not wait for it a second time.
        self.stored = False  # Its own result was accepted.
        self.is_rechecked = False  # Its entry had been invalidated, and was renewed without a load.
        self.follows_write = False  # A write came between its load and this process's previous one of that key.
        self.values: dict[bytes, Any] = {}
        self.versions: dict[bytes, bytes] = {}  # Of the answers that are stored, as `version_of` gives them.
        self.invalidated_by: dict[bytes, Ended] = {}  # By key: the invalidated entry that it found.
        self.overtaken_by = b""  # A tag that kept its result from being stored.
        self.reason: Reason | None = None  # Why that was not stored. Known only if the plan has a tally.
        self.denied: list[bytes] = []  # The keys that `may_exist` answered.

    def read(self, states: Sequence[KeyState], already_read: Read | None = None) -> Steps[dict[bytes, Entry]]:
        """The entries that this call may return. In an outage there are none."""
        if self.offline or not states:
            return {}
        keys = [state.key for state in states]
        try:
            found, tokens = already_read or (yield from self.store.read(keys, self.tags_to_read(keys)))
            for state, stored in zip(states, found, strict=True):
                state.seen = tail_of(stored.raw)
            return (yield from self.usable(found, tokens=tokens))
        except Unavailable as error:
            self.go_offline(error.reason)
            return {}

    def tags_to_read(self, keys: Sequence[bytes]) -> list[bytes]:
        """Those that the call names, and those that its entries had when this process last saw them."""
        named, hints = self.plan.tags_of(keys), self.services.hints.by_key
        return list(dict.fromkeys([*named, *(tag for key in keys for tag in hints.get(key, ()))])) if hints else named

    def usable(
        self, found: Sequence[Stored], *, tokens: TokensByTag | None = None, stale_ms: Mapping[bytes, int] | None = None
    ) -> Steps[dict[bytes, Entry]]:
        """Of these, the entries that this call may return. `stale_ms` is given for stale copies."""
        if all(stored.raw is None for stored in found):
            return {}
        tags_of = self.plan.tags_by_key.__getitem__
        entries = yield from usable_entries(
            found,
            self.services.codec,
            self.events,
            self.store.read_tags,
            known=tokens,
            tags_of=tags_of,
            invalidated_by=self.invalidated_by,
        )
        for key, entry in entries.items():
            self.services.hints.note(key, entry.tokens, tags_of(key))
            entry.stale_ms = stale_ms[key] if stale_ms else 0
        return {key: entry for key, entry in entries.items() if self.accepts(entry)}

    def accepts(self, entry: Entry) -> bool:
        if entry.flags & BEHIND_MARK and self.enclosing:
            return False
        if entry.flags & ABSENT:
            return self.plan.bulk
        return self.plan.accept is None or self.plan.accept(entry)

    def count_reads(self, hits: int) -> None:
        if self.plan.is_read:
            self.events.emit("hit", count=hits)
            self.events.emit("miss", count=len(self.plan.tags_by_key) - hits)

    def answer(self, state: KeyState, value: Any, *, absent: bool = False) -> None:
        if not absent:
            self.values[state.key] = value
        state.answered = True

    def answer_from(self, state: KeyState, entry: Entry) -> None:
        self.answer(state, entry.value, absent=bool(entry.flags & ABSENT))
        self.versions[state.key] = entry.version or bytes(entry.payload)
        if self.enclosing:
            hand_up_entry(self.enclosing, self.services, state.key, entry)
            self.limit_page(state.key, entry.ttl_ms if entry.ttl_ms >= 0 else None)
        self.end_flight(state)
        if state.waited:
            self.events.emit("merged", state.key)

    def limit_page(self, key: bytes, life_ms: int | None) -> None:
        """Nobody chose the timeout of the middleware's page, so it must not outlive a value that it was given."""
        if self._page and life_ms is not None:
            self._page.deadline.end_in(life_ms / 1000, key)

    def life_ms(self, result: Result) -> int | None:
        """How long this result may be kept, before jitter. None is for ever."""
        return self.plan.policy.cap_null(result.timeout_ms) if result.value is None else result.timeout_ms

    def end_flight(self, state: KeyState, ending: Ending | Shared = Ending.READ_AGAIN) -> None:
        if state.leads:
            self.flights.end(state.leads, ending)
            state.leads = None

    def note_wasted_load(self, state: KeyState) -> None:
        """An invalidation overtook the load that it ran or waited for. The next might fare no better."""
        state.impatient = True
        self.flights.contention.note_wasted_load(state.key, self.began)

    def go_offline(self, reason: Reason) -> None:
        if not self.offline:
            self.offline = reason
            refuse_all(self.enclosing, reason)
            self.events.emit("fallback")

    def leases(self, states: Sequence[KeyState]) -> list[Lease]:
        return [Lease(state.key, state.token, self.holder) for state in states if state.token]

    def refuse_enclosing(self) -> None:
        """The loads that made this call are given a value whose invalidation would not reach them."""
        refuse_all(self.enclosing, Reason("untracked", self.plan.name))

    def why_no_lease(self, state: KeyState) -> Reason:
        if self.offline:
            return self.offline
        if state.passes_by:
            return Reason("busy")
        if state.lacks_room:
            return Reason("budget")
        if state.stores:
            return Reason("restart")
        return Reason("timeout" if self.plan.timeout_ms is not None and self.plan.timeout_ms <= 0 else "recursion")

    def new_scope(self, states: Sequence[KeyState], why_no_lease: Reason | None = None) -> Scope:
        flights = [state.leads for state in states if state.leads]
        keys = frozenset(state.key for state in states)
        is_tracked, family = self.plan.tracked_as is not None, self.plan.loader.family
        scope = Scope(self.services, keys, flights, tracked=is_tracked, family=family)
        # Dependencies cost round trips, so they are collected only for a result that somebody may store.
        if not (any(state.token for state in states) or any(outer.has_all_tokens for outer in self.enclosing)):
            scope.refuse(why_no_lease or self.why_no_lease(states[0]))
        scope.own_writes.outlives_any = keys <= self.flights.contention.self_writers.keys()
        return scope
