"""The load protocol up to the load: read, merge, claim and wait. `filling` has the load and the commit."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django_resicache._core.envelope import ABSENT, Entry, Undecodable, new_token, tail_of
from django_resicache._core.steps import Sleep, Steps, Wait

from .filling import fill
from .flights import Ending, Flight, Shared, frames
from .ports import SCATTER, Busy, Call, Claim, Grant, Lease, Release, Services, Stored, Unavailable
from .state import KeyState, Progress

FIRST_POLL, SLOWEST_POLL = 0.005, 0.025
POLLS_PER_SECOND = 1000  # For a whole process: one that waits for many keys polls each less often.
# Past WAIT_TIMEOUT one caller per process loads. The others lose nothing by waiting for it rather than loading too.
# In case that load hangs, one more caller tries after each OVERDUE_WAIT, and after MOST_TRIES they all do.
OVERDUE_WAIT = 120.0
MOST_TRIES = 3
BLOCKING_WAIT = 0.5  # The longest wait of a caller that the load may itself be waiting for.


class Fetch(Progress):
    """A protected call. Its steps give the values by key."""

    def __init__(self, services: Services, call: Call) -> None:
        super().__init__(services, call)
        self._deadline = self.began + call.policy.wait_timeout
        self._tries = 0  # How many deadlines have passed.
        self._polled_keys = 0
        self._poll = FIRST_POLL
        self._enclosing = [frame for frame in frames.get() if frame.running]

    def steps(self) -> Steps[dict[bytes, Any]]:
        states = [KeyState(key, stores=self._stores(key)) for key in self.call.keys]
        entries = yield from self._read(states)
        self.services.events.emit("hit", count=len(entries))
        self.services.events.emit("miss", count=len(states) - len(entries))

        loader, later = self.call.loader, []
        for state in states:
            if entry := entries.get(state.key):
                action = self.call.policy.action(entry) if state.stores else None
                if action == "sync" or (action == "background" and not loader.may_load_in_background(state.key)):
                    state.good = entry
                    continue
                self.answer_from(state, entry)
                if action == "async":
                    self.services.shorten_later(state.key, entry, self.call.policy.grace_of(entry))
                elif action == "background" and state.key not in self.services.flights.active:
                    later.append(KeyState(state.key, state.seen, entry))
        if later:
            yield from loader.in_background(
                [w.key for w in later], lambda: Fetch(self.services, self.call).resolve(later)
            )
        if self.call.screen and not self.offline and (missing := [w for w in states if w.key not in entries]):
            for state, possible in zip(missing, (yield from self.call.screen([w.key for w in missing])), strict=True):
                if not possible:
                    self.services.events.emit("bloom_denied", state.key)
                    self.answer(state, None)
        for state in states:
            state.forced = self.services.flights.contention.is_contested(state.key)
        return (yield from self.resolve(states))

    def refresh(self) -> Steps[dict[bytes, Any]]:
        """Load now, without waiting for anybody. The caller has just deleted the keys."""
        return self.resolve(
            [KeyState(key, stores=self._stores(key), alone=True, forced=True) for key in self.call.keys]
        )

    def resolve(self, states: list[KeyState]) -> Steps[dict[bytes, Any]]:
        try:
            while states := [state for state in states if not state.answered]:
                yield from self._round(states)
        finally:
            for state in states:
                self.end_flight(state, Ending.FAILED)
        return self.values

    def _round(self, states: list[KeyState]) -> Steps[None]:
        self._watch_clock(states)
        self._stop_blocking(states)
        for state in states:
            if (
                state.leads
                and state.forced
                and not self.services.flights.raise_urgency(state.leads, self._urgency(state))
            ):
                self.end_flight(state)
            if not (state.leads or state.follows or state.alone):
                self._merge(state)
        # Loading comes before waiting: two bulk calls that each held a lease and waited for the other's would stall.
        if ready := (yield from self._claim([w for w in states if not (w.follows or w.answered)])):
            yield from fill(self, ready)
        if waiting := [state for state in states if not state.answered]:
            yield from self._wait(waiting)

    def _stores(self, key: bytes) -> bool:
        """False for a timeout that stores nothing, and for a loader that asks for its own key."""
        if self.call.timeout is not None and self.call.timeout <= 0:
            return False
        return not any(frame.owner is self.services.flights and key in frame.keys for frame in self._enclosing)

    def _read(self, states: Sequence[KeyState]) -> Steps[dict[bytes, Entry]]:
        if self.offline or not states:
            return {}
        try:
            found, tokens = yield from self.services.store.read([state.key for state in states], self.call.tags)
            for state, stored in zip(states, found, strict=True):
                state.seen = tail_of(stored.raw)
            return (yield from self.check(found, tokens))
        except Unavailable:
            self.go_offline()
            return {}

    def _watch_clock(self, states: Sequence[KeyState]) -> None:
        if time.monotonic() < self._deadline:
            return
        self._tries += 1
        self._deadline += OVERDUE_WAIT
        for state in states:
            if self._tries == 1 and state.waited:
                self.services.events.emit("wait_timeout", state.key)
            state.follows, state.forced = None, True
            state.alone |= self._tries > MOST_TRIES or not self.call.policy.wait_timeout

    def _stop_blocking(self, states: Sequence[KeyState]) -> None:
        """A caller that holds what the load needs, such as the pool's last connection, must not wait for it."""
        if time.monotonic() - self.began >= BLOCKING_WAIT and self.call.loader.may_block_loads():
            for state in states:
                state.follows, state.alone, state.forced = None, True, True

    def _urgency(self, state: KeyState) -> int:
        return max(self._tries, int(state.forced))

    def _merge(self, state: KeyState) -> None:
        if not state.stores:
            state.alone = True
            return
        flight, leading = self.services.flights.join(state.key, self._urgency(state))
        if leading:
            state.leads = flight
        elif state.good:
            self.answer_from(state, state.good)
        elif self._would_deadlock(flight) or (state.forced and not self._tries and not self._may_share(flight)):
            state.alone = state.forced = True
        else:
            state.follows = flight

    def _may_share(self, flight: Flight) -> bool:
        """A caller that began after the load did may also have begun after an invalidation that the load missed."""
        return self.began < flight.load_began

    def _own_flights(self) -> list[Flight]:
        return [flight for frame in self._enclosing for flight in frame.flights]

    def _would_deadlock(self, flight: Flight) -> bool:
        own, chain = self._own_flights(), flight.chain()
        if self.call.loader.blocks_thread:
            # A task can't go on while this call blocks its loop, or the one thread that runs its sync code.
            blocked = {threading.get_ident(), *(mine.thread for mine in own)}
            if any(needed.thread in blocked for needed in chain):
                return True
        return not chain.isdisjoint(own)

    def _claim(self, states: list[KeyState]) -> Steps[list[KeyState]]:
        """The wants that should load now, with a token or without."""
        ready = [state for state in states if not state.stores]
        asking = [state for state in states if state.stores]
        if asking and not self.offline:
            try:
                return ready + (yield from self._ask_sparingly(asking))
            except Unavailable:
                self.go_offline()
            except GeneratorExit:
                raise  # A closing generator can't yield; the heartbeat will lapse.
            except BaseException:
                # Cancelled: Redis may have granted leases that this caller never heard of.
                with suppress(Exception):
                    leases = [Lease(state.key, b"", self.holder) for state in asking]
                    yield from self.services.store.release(leases, Release.CANCELLED, SCATTER)
                raise
        for state in asking:
            if state.good:
                self.answer_from(state, state.good)
        return [state for state in states if not state.answered]

    def _ask_sparingly(self, states: list[KeyState]) -> Steps[list[KeyState]]:
        """Of the keys that wait for the same bulk load, one is polled. The others follow once that has news."""
        polled, others, awaited = [], [], set()
        for state in states:
            if state.awaited in awaited and not state.forced:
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

    def _ask(self, states: list[KeyState]) -> Steps[list[KeyState]]:
        self.holder = self.holder or new_token()
        claims = [Claim(state.key, state.seen, _patience(state), awaited=state.awaited) for state in states]
        replies = yield from self.services.store.claim(claims, self.holder)
        entries = yield from self.check([reply for reply in replies if isinstance(reply, Stored)])
        ready = []
        for state, reply in zip(states, replies, strict=True):
            if isinstance(reply, Grant):
                state.token = reply.token
                ready.append(state)
                if state.awaited not in (b"", reply.token):
                    self.note_wasted_load(state)
                if not reply.exclusive:
                    self.end_flight(state, Ending.SCATTER)
            elif entry := entries.get(state.key) or state.good:
                self.answer_from(state, entry)
            elif isinstance(reply, Busy):
                state.waited, state.awaited = True, reply.token
            else:
                state.seen = tail_of(reply.raw)
                # Somebody keeps storing what this call rejects.
                if time.monotonic() > self.began + self.call.policy.wait_timeout + 1:
                    ready.append(state)
        return ready

    def _wait(self, states: list[KeyState]) -> Steps[None]:
        left = min(max(0.0, self._deadline - time.monotonic()), BLOCKING_WAIT)
        if any(not state.follows for state in states):
            with self.services.flights.polling(self._polled_keys) as polled_keys:
                yield Sleep(min(self._poll, left))
            slowest = min(max(SLOWEST_POLL, polled_keys / POLLS_PER_SECOND), BLOCKING_WAIT)
            self._poll = min(self._poll * 2, slowest)
        elif followed := states[0].follows:
            yield from self._follow(states[0], followed, left)

        woken = {}
        for state in states:
            if flight := state.follows:
                state.waited = True
                if flight.ended.done():
                    self._hear(state, flight)
                    if not state.answered:
                        woken[state] = flight.ended.result()
        entries = yield from self._read(list(woken))
        for state, ending in woken.items():
            if entry := entries.get(state.key):
                self.answer_from(state, entry)
            elif isinstance(ending, Shared) and not self.offline:
                self.note_wasted_load(state)

    def _follow(self, state: KeyState, followed: Flight, seconds: float) -> Steps[None]:
        own = self._own_flights()
        for flight in own:
            flight.waits_for = followed
        try:
            # Checked again after saying whom we wait for, or two loaders could each miss the other.
            if self._would_deadlock(followed):
                state.follows, state.alone, state.forced = None, True, True
            else:
                yield Wait(followed.ended, seconds)
        finally:
            for flight in own:
                flight.waits_for = None

    def _hear(self, state: KeyState, flight: Flight) -> None:
        state.follows = None
        ending = flight.ended.result()
        state.failures += ending is Ending.FAILED
        state.alone = ending is Ending.SCATTER or state.failures > 1
        state.forced |= ending is not Ending.FAILED and not self.offline  # It has waited for one load: that is enough.
        if isinstance(ending, Shared) and self._may_share(flight) and ending.tags.issuperset(self.call.tags):
            entry = Entry(ending.payload, b"", flags=ABSENT * ending.absent)
            with suppress(Undecodable):
                entry.value = self.services.codec.decode(entry)
                if self.accepts(entry):
                    self.answer_from(state, entry)


def _patience(state: KeyState) -> str:
    if state.good:
        return "early"
    return "force" if state.forced else "wait"
