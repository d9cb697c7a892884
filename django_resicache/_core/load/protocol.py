"""The load protocol up to the load: read, merge, claim and wait. `filling` has the load and the commit."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from django_resicache._core.envelope import ABSENT, LOADED, Entry, Undecodable, new_token, tail_of
from django_resicache._core.steps import Sleep, Steps, Wait
from django_resicache._core.validity import Stored

from .filling import fill
from .flights import Ending, Flight, Shared
from .ports import SCATTER_MS, Busy, Claim, Grant, Lease, Patience, Plan, Read, Release, Services, Unavailable
from .reasons import Reason
from .scope import hand_up_deadline, refuse_all
from .state import KeyState, Progress
from .verifying import may_verify

FIRST_POLL_S = 0.005
SLOWEST_POLL_S = 0.025
POLLS_PER_SECOND = 1000  # For a whole process: one that waits for many keys polls each less often.
# Past WAIT_TIMEOUT one caller per process loads. The others lose nothing by waiting for it rather than loading too.
# In case that load hangs, one more caller tries after each OVERDUE_WAIT_S, and after MOST_TRIES they all do.
OVERDUE_WAIT_S = 120.0
MOST_TRIES = 3
POLLS_FOR_A_COMMIT = 3  # About 35 ms in all.
BLOCKING_WAIT_S = 0.5  # The longest wait of a caller that the load may itself be waiting for.


class Fetch(Progress):
    """A protected call. Its steps give the values by key."""

    def __init__(self, services: Services, plan: Plan) -> None:
        super().__init__(services, plan)
        self._deadline = self.began + plan.policy.wait_timeout
        self._next_blocking_check = self.began + BLOCKING_WAIT_S
        self._tries = 0  # How many deadlines have passed.
        self._polled_keys = 0
        self._polls_for_commit = 0
        self._poll_s = FIRST_POLL_S

    def steps(self, already_read: Read | None = None) -> Steps[dict[bytes, Any]]:
        """`already_read` stands in for the first read, if the caller has made it."""
        states = [KeyState(key, stores=self._stores(key)) for key in self.plan.tags_by_key]
        entries = yield from self.read(states, already_read)
        may_be_rechecked = not entries and self.invalidated_by and self.plan.loader.rechecker
        if not may_be_rechecked:
            self.count_reads(hits=len(entries))
        if entries:
            yield from self._take_hits(states, entries)
        missing = [state for state in states if state.key not in entries]
        if missing and self.plan.may_exist and not self.offline:
            possible = yield from self.plan.may_exist([state.key for state in missing])
            for state, is_possible in zip(missing, possible, strict=True):
                if not is_possible:
                    self.events.emit("bloom_denied", state.key)
                    self.answer(state, None)
                    self.denied.append(state.key)
        contention = self.flights.contention
        for state in missing if contention.records or contention.unread else ():
            state.impatient = not contention.is_worth_waiting_for(state.key)
            may_merge = state.key in self.flights.active and not state.impatient  # That is cheaper than any load.
            if state.stores and not (may_merge or self._serves_outer_load()):
                state.passes_by = contention.passes_by(state.key, self.plan.loader.family)
                state.stores = not state.passes_by
        if self.plan.budget and not self.offline:
            for state in missing:
                if state.stores and not state.seen and not (yield from self.plan.budget.admits(state.key)):
                    state.stores, state.lacks_room = False, True
        try:
            return (yield from self.resolve(states))
        finally:
            if may_be_rechecked:  # Only now is it known whether the read was a hit.
                self.count_reads(hits=int(self.is_rechecked))

    def refresh(self) -> Steps[dict[bytes, Any]]:
        """Load now, without waiting for anybody. The caller has just deleted the keys."""
        states = [KeyState(key, stores=self._stores(key)) for key in self.plan.tags_by_key]
        for state in states:
            state.wait_for_nobody()
        return self.resolve(states)

    def answer_from(self, state: KeyState, entry: Entry) -> None:
        self.flights.contention.note_hit(state.key)  # Sharing another caller's load counts too.
        super().answer_from(state, entry)

    def _serves_outer_load(self) -> bool:
        """That load needs this call's tokens in order to be stored, and it is the one that gets the hits."""
        return any(scope.has_all_tokens for scope in self.enclosing)

    def _take_hits(self, states: Sequence[KeyState], entries: Mapping[bytes, Entry]) -> Steps[None]:
        """Answer the keys that hit, but for those that this caller should try to reload first."""
        policy, loader, verifier = self.plan.policy, self.plan.loader, self.services.verifier
        later = []
        for state in states:
            if (entry := entries.get(state.key)) is None:
                continue
            action = policy.action(entry) if state.stores else None
            if verifier and verifier.picks() and state.stores and (yield from may_verify(self.plan, entry)):
                action, state.verifies, state.impatient = "sync", True, verifier.changes is not None
            if action == "sync" or (action == "background" and not loader.may_load_in_background(state.key)):
                state.still_good = entry
                continue
            self.answer_from(state, entry)
            if action == "async":
                self.services.shorten_later(state.key, entry, policy.grace_of(entry))
            elif action == "background" and state.key not in self.flights.active:
                later.append(KeyState(state.key, seen=state.seen, still_good=entry, in_background=True))
        if later:
            keys = [state.key for state in later]
            yield from loader.in_background(keys, lambda: Fetch(self.services, self.plan).resolve(later))

    def resolve(self, states: list[KeyState]) -> Steps[dict[bytes, Any]]:
        """Go round until every key has an answer: merge, claim, load what was granted, wait for the rest."""
        try:
            while states := [state for state in states if not state.answered]:
                yield from self._round(states)
        finally:
            for state in states:
                self.end_flight(state, Ending.FAILED)
        return self.values

    def _round(self, states: list[KeyState]) -> Steps[None]:
        self._watch_clock(states)
        if time.monotonic() >= self._next_blocking_check:
            yield from self._stop_blocking(states)
        for state in states:
            if state.leads and state.impatient and not self.flights.raise_urgency(state.leads, self._urgency(state)):
                self.end_flight(state)
            if not (state.leads or state.follows or state.skips_flights):
                self._merge(state)
        # Loading comes before waiting: two bulk calls that each held a lease and waited for the other's would stall.
        unclaimed = [state for state in states if not (state.follows or state.answered)]
        if ready := (yield from self._claim(unclaimed)):
            yield from self._fill(ready)
        if waiting := [state for state in states if not state.answered]:
            yield from self._wait(waiting)

    def _fill(self, states: list[KeyState]) -> Steps[None]:
        counts = not self._serves_outer_load()
        results = yield from fill(self, states)
        family, is_tracked = self.plan.loader.family, bool(self.plan.tracked_as)
        for state in states if counts and not self.offline else ():
            # A result that is refused for what it is, such as a 404, says nothing about how busy its tables are.
            is_storable = state.key in results and results[state.key].payload is not None
            was_meant_to_store = state.stores and not state.still_good
            if was_meant_to_store and (state.unstable_under is not None or (is_storable and not state.is_held_back)):
                self.follows_write = self.flights.contention.note_load(
                    state.key,
                    family,
                    self.began,
                    is_tracked=is_tracked,
                    unstable_under=state.unstable_under,
                    has_met_write=state.has_met_write,
                )

    def _stores(self, key: bytes) -> bool:
        """False for a timeout that stores nothing, and for a loader that asks for its own key."""
        if self.plan.timeout_ms is not None and self.plan.timeout_ms <= 0:
            return False
        return not any(scope.owner is self.services and key in scope.keys for scope in self.enclosing)

    def _watch_clock(self, states: Sequence[KeyState]) -> None:
        if time.monotonic() < self._deadline:
            return
        self._tries += 1
        self._deadline += OVERDUE_WAIT_S
        for state in states:
            if self._tries == 1 and state.waited:
                self.events.emit("wait_timeout", state.key)
            state.follows, state.impatient = None, True
            state.skips_flights |= self._tries > MOST_TRIES or not self.plan.policy.wait_timeout

    def _stop_blocking(self, states: Sequence[KeyState]) -> Steps[None]:
        """A caller that holds what the load needs, such as the pool's last connection, must not wait for it."""
        self._next_blocking_check = time.monotonic() + BLOCKING_WAIT_S
        if (yield from self.plan.loader.may_block_loads()):
            for state in states:
                state.wait_for_nobody()

    def _urgency(self, state: KeyState) -> int:
        return max(self._tries, int(state.impatient))

    def _merge(self, state: KeyState) -> None:
        if not state.stores:
            state.skips_flights = True
            return
        flight, leading = self.flights.join(state.key, self._urgency(state))
        if leading:
            state.leads = flight
        elif state.still_good:
            self.answer_from(state, state.still_good)
        elif self._would_deadlock(flight) or (state.impatient and not self._tries and not self._may_share(flight)):
            state.wait_for_nobody()
        else:
            state.follows = flight

    def _may_share(self, flight: Flight) -> bool:
        """A caller that began after the load did may also have begun after an invalidation that the load missed."""
        return self.began < flight.load_began

    def _own_flights(self) -> list[Flight]:
        return [flight for scope in self.enclosing for flight in scope.flights]

    def _would_deadlock(self, flight: Flight) -> bool:
        own, chain = self._own_flights(), flight.chain()
        if self.plan.loader.blocks_thread:
            # A task can't go on while this call blocks its loop, or the one thread that runs its sync code.
            blocked = {threading.get_ident(), *(mine.thread for mine in own)}
            if any(needed.thread in blocked for needed in chain):
                return True
        return not chain.isdisjoint(own)

    def _claim(self, states: list[KeyState]) -> Steps[list[KeyState]]:
        """The keys that should load now, with a token or without."""
        ready = [state for state in states if not state.stores]
        asking = [state for state in states if state.stores]
        if asking and not self.offline:
            try:
                return ready + (yield from self._ask_sparingly(asking))
            except Unavailable as error:
                self.go_offline(error.reason)
            except GeneratorExit:
                raise  # A closing generator can't yield; the heartbeat will lapse.
            except BaseException:
                # Cancelled: Redis may have granted leases that this caller never heard of.
                with suppress(Exception):
                    leases = [Lease(state.key, b"", self.holder) for state in asking]
                    yield from self.store.release(leases, Release.CANCELLED, SCATTER_MS)
                raise
        for state in asking:
            if state.still_good:
                self.answer_from(state, state.still_good)
        return [state for state in states if not state.answered]

    def _ask_sparingly(self, states: list[KeyState]) -> Steps[list[KeyState]]:
        """Of the keys that wait for the same bulk load, one is polled. The others follow once that has news."""
        polled, others, awaited = [], [], set()
        for state in states:
            if state.awaited in awaited and not state.impatient:
                others.append(state)
            else:
                polled.append(state)
                if state.awaited:
                    awaited.add(state.awaited)
        ready = yield from self._ask(polled)
        running = {state.awaited for state in polled if not (state.answered or state.token)}
        self._polled_keys = len(running)
        if due := [state for state in others if state.awaited not in running]:
            ready += yield from self._ask(due)
        return ready

    def _claim_for(self, state: KeyState) -> Claim:
        # A poll is seldom granted, and `LOCAL` drops its copy of every tag that a write names.
        tags = () if state.awaited else self.plan.tags_by_key[state.key]
        return Claim(state.key, state.seen, _patience(state), awaited=state.awaited, tags=tags)

    def _ask(self, states: list[KeyState]) -> Steps[list[KeyState]]:
        self.holder = self.holder or new_token()
        claims = [self._claim_for(state) for state in states]
        replies = yield from self.store.claim(claims, self.holder)
        entries = yield from self.usable([reply for reply in replies if isinstance(reply, Stored)])
        ready = []
        for state, reply in zip(states, replies, strict=True):
            if isinstance(reply, Grant):
                if reply.is_marked and self._waits_for_commit(state):
                    if self.plan.is_reloaded_by_writer:
                        yield from self._await_reload(state)
                    continue
                state.token, state.had_token = reply.token, bool(reply.token)
                state.tag_tokens, state.is_marked = reply.tag_tokens, reply.is_marked
                ready.append(state)
                if state.awaited not in (b"", reply.token):
                    self.note_wasted_load(state)
                if reply.scatters:
                    self.end_flight(state, Ending.UNSHAREABLE)
            elif entry := entries.get(state.key) or state.still_good:
                self.answer_from(state, entry)
            elif isinstance(reply, Busy):
                state.waited, state.awaited = True, reply.token
            else:
                state.seen = tail_of(reply.raw)
                # Somebody keeps storing what this call rejects.
                if time.monotonic() > self.began + self.plan.policy.wait_timeout + 1:
                    ready.append(state)
        return ready

    def _waits_for_commit(self, state: KeyState) -> bool:
        """Whether to ask again for a row whose writer is committing. Ask once for each claim that met its mark.

        Until the mark is lifted, every reader's query would be thrown away. Afterwards, one load serves them all.
        """
        contention = self.flights.contention
        is_one_row = self.plan.mirrors_database and len(self.plan.tags_by_key) == 1
        if not is_one_row or state.impatient or contention.has_lasting_mark(state.key):
            return False
        self._polls_for_commit += 1
        if self._polls_for_commit <= POLLS_FOR_A_COMMIT:
            return True
        contention.note_lasting_mark(state.key)
        return False

    def _await_reload(self, state: KeyState) -> Steps[None]:
        """Read, and don't claim: a claim just after the commit would only duplicate the writer's own load."""
        while self._polls_for_commit < POLLS_FOR_A_COMMIT and not (state.answered or self.offline):
            yield from self._wait([state])
            self._polls_for_commit += 1
            if entry := (yield from self.read([state])).get(state.key):
                self.answer_from(state, entry)

    def _wait(self, states: list[KeyState]) -> Steps[None]:
        left_s = max(0.0, min(self._deadline, self._next_blocking_check) - time.monotonic())
        if any(not state.follows for state in states):
            with self.flights.polling(self._polled_keys) as polled_keys:
                yield Sleep(min(self._poll_s, left_s))
            slowest_s = min(max(SLOWEST_POLL_S, polled_keys / POLLS_PER_SECOND), BLOCKING_WAIT_S)
            self._poll_s = min(self._poll_s * 2, slowest_s)
        elif followed := states[0].follows:
            yield from self._follow(states[0], followed, left_s)

        woken = {}
        for state in states:
            if flight := state.follows:
                state.waited = True
                if flight.ended.done():
                    self._hear(state, flight)
                    if not state.answered:
                        woken[state] = flight.ended.result()
        entries = yield from self.read(list(woken))
        for state, ending in woken.items():
            if entry := entries.get(state.key):
                self.answer_from(state, entry)
            elif isinstance(ending, Shared) and not (self.offline or ending.is_held_back):
                self.note_wasted_load(state)

    def _follow(self, state: KeyState, followed: Flight, seconds: float) -> Steps[None]:
        own = self._own_flights()
        for flight in own:
            flight.waits_for = followed
        try:
            # Checked again after saying whom we wait for, or two loaders could each miss the other.
            if self._would_deadlock(followed):
                state.wait_for_nobody()
            else:
                yield Wait(followed.ended, seconds)
        finally:
            for flight in own:
                flight.waits_for = None

    def _hear(self, state: KeyState, flight: Flight) -> None:
        state.follows = None
        ending = flight.ended.result()
        state.failures += ending in (Ending.FAILED, Ending.UNSTABLE)
        state.skips_flights = ending is Ending.UNSHAREABLE or state.failures > 1
        is_held_back = isinstance(ending, Shared) and ending.is_held_back
        awaits_second_load = ending is Ending.UNSTABLE and state.failures == 1
        if not (ending is Ending.FAILED or awaits_second_load or self.offline or is_held_back):
            state.impatient = True  # It has waited for one load: that is enough.
        if (
            isinstance(ending, Shared)
            and self._may_share(flight)
            and ending.tags.issuperset(self.plan.tags_by_key[state.key])
        ):
            flags = LOADED | ABSENT if ending.absent else LOADED
            entry = Entry(ending.payload, b"", flags=flags, tokens=ending.tokens or (), facts=ending.facts)
            with suppress(Undecodable):
                entry.value = self.services.codec.decode(entry)
                if self.accepts(entry):
                    self.answer_from(state, entry)
                    hand_up_deadline(self.enclosing, ending.deadline)
                    self.limit_page(state.key, ending.life_ms)
                    if ending.tokens is None:
                        refuse_all(
                            self.enclosing, Reason("marked") if is_held_back else Reason("untracked", self.plan.name)
                        )


def _patience(state: KeyState) -> Patience:
    if state.still_good and not (state.verifies and state.impatient):
        return Patience.EARLY
    return Patience.FORCE if state.impatient else Patience.WAIT
