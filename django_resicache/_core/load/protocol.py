"""The load protocol up to the load: read, merge, claim and wait. `filling` has the load and the commit."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django_resicache._core.envelope import ABSENT, Entry, Undecodable, mark_of, new_token
from django_resicache._core.steps import Sleep, Steps, Wait

from .filling import fill
from .flights import Ending, Flight, Shared, frames
from .ports import SCATTER, Busy, Call, Claim, Grant, Lease, Release, Site, Stored, Unavailable
from .state import Progress, Want

FIRST_POLL, SLOWEST_POLL = 0.005, 0.025
POLLS_PER_SECOND = 1000  # For a whole process: one that waits for many keys polls each less often.
# Past WAIT_TIMEOUT one caller per process loads. The others lose nothing by waiting for it rather than loading too.
# In case that load hangs, one more caller tries after each OVERDUE_WAIT, and after MOST_TRIES they all do.
OVERDUE_WAIT = 120.0
MOST_TRIES = 3
BLOCKING_WAIT = 0.5  # The longest wait of a caller that the load may itself be waiting for.


class Fetch(Progress):
    """A protected call. Its steps give the values by key."""

    def __init__(self, site: Site, call: Call) -> None:
        super().__init__(site, call)
        self._deadline = self.began + call.policy.wait_timeout
        self._tries = 0  # How many deadlines have passed.
        self._polled_keys = 0
        self._poll = FIRST_POLL
        self._enclosing = [frame for frame in frames.get() if frame.running]

    def steps(self) -> Steps[dict[bytes, Any]]:
        wants = [Want(key, stores=self._stores(key)) for key in self.call.keys]
        entries = yield from self._read(wants)
        self.site.events.emit("hit", count=len(entries))
        self.site.events.emit("miss", count=len(wants) - len(entries))

        loader, later = self.call.loader, []
        for want in wants:
            if entry := entries.get(want.key):
                action = self.call.policy.action(entry) if want.stores else None
                if action == "sync" or (action == "background" and not loader.may_load_in_background(want.key)):
                    want.good = entry
                    continue
                self.answer_from(want, entry)
                if action == "async":
                    self.site.shorten_later(want.key, entry, self.call.policy.grace_of(entry))
                elif action == "background" and want.key not in self.site.flights.active:
                    later.append(Want(want.key, want.seen, entry))
        if later:
            yield from loader.in_background([w.key for w in later], lambda: Fetch(self.site, self.call).resolve(later))
        if self.call.screen and not self.offline and (missing := [w for w in wants if w.key not in entries]):
            for want, possible in zip(missing, (yield from self.call.screen([w.key for w in missing])), strict=True):
                if not possible:
                    self.site.events.emit("bloom_denied", want.key)
                    self.answer(want, None)
        for want in wants:
            want.forced = self.site.flights.contention.is_contested(want.key)
        return (yield from self.resolve(wants))

    def refresh(self) -> Steps[dict[bytes, Any]]:
        """Load now, without waiting for anybody. The caller has just deleted the keys."""
        return self.resolve([Want(key, stores=self._stores(key), alone=True, forced=True) for key in self.call.keys])

    def resolve(self, wants: list[Want]) -> Steps[dict[bytes, Any]]:
        try:
            while wants := [want for want in wants if not want.answered]:
                yield from self._round(wants)
        finally:
            for want in wants:
                self.end_flight(want, Ending.FAILED)
        return self.values

    def _round(self, wants: list[Want]) -> Steps[None]:
        self._watch_clock(wants)
        self._stop_blocking(wants)
        for want in wants:
            if want.leads and want.forced and not self.site.flights.raise_urgency(want.leads, self._urgency(want)):
                self.end_flight(want)
            if not (want.leads or want.follows or want.alone):
                self._merge(want)
        # Loading comes before waiting: two bulk calls that each held a lease and waited for the other's would stall.
        if ready := (yield from self._claim([w for w in wants if not (w.follows or w.answered)])):
            yield from fill(self, ready)
        if waiting := [want for want in wants if not want.answered]:
            yield from self._wait(waiting)

    def _stores(self, key: bytes) -> bool:
        """False for a timeout that stores nothing, and for a loader that asks for its own key."""
        if self.call.timeout is not None and self.call.timeout <= 0:
            return False
        return not any(frame.owner is self.site.flights and key in frame.keys for frame in self._enclosing)

    def _read(self, wants: Sequence[Want]) -> Steps[dict[bytes, Entry]]:
        if self.offline or not wants:
            return {}
        try:
            found, tokens = yield from self.site.store.read([want.key for want in wants], self.call.tags)
            for want, stored in zip(wants, found, strict=True):
                want.seen = mark_of(stored.raw)
            return (yield from self.check(found, tokens))
        except Unavailable:
            self.go_offline()
            return {}

    def _watch_clock(self, wants: Sequence[Want]) -> None:
        if time.monotonic() < self._deadline:
            return
        self._tries += 1
        self._deadline += OVERDUE_WAIT
        for want in wants:
            if self._tries == 1 and want.waited:
                self.site.events.emit("wait_timeout", want.key)
            want.follows, want.forced = None, True
            want.alone |= self._tries > MOST_TRIES or not self.call.policy.wait_timeout

    def _stop_blocking(self, wants: Sequence[Want]) -> None:
        """A caller that holds what the load needs, such as the pool's last connection, must not wait for it."""
        if time.monotonic() - self.began >= BLOCKING_WAIT and self.call.loader.may_block_loads():
            for want in wants:
                want.follows, want.alone, want.forced = None, True, True

    def _urgency(self, want: Want) -> int:
        return max(self._tries, int(want.forced))

    def _merge(self, want: Want) -> None:
        if not want.stores:
            want.alone = True
            return
        flight, leading = self.site.flights.join(want.key, self._urgency(want))
        if leading:
            want.leads = flight
        elif want.good:
            self.answer_from(want, want.good)
        elif self._would_deadlock(flight) or (want.forced and not self._tries and not self._may_share(flight)):
            want.alone = want.forced = True
        else:
            want.follows = flight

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

    def _claim(self, wants: list[Want]) -> Steps[list[Want]]:
        """The wants that should load now, with a token or without."""
        ready = [want for want in wants if not want.stores]
        asking = [want for want in wants if want.stores]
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
                    leases = [Lease(want.key, b"", self.holder) for want in asking]
                    yield from self.site.store.release(leases, Release.CANCELLED, SCATTER)
                raise
        for want in asking:
            if want.good:
                self.answer_from(want, want.good)
        return [want for want in wants if not want.answered]

    def _ask_sparingly(self, wants: list[Want]) -> Steps[list[Want]]:
        """Of the keys that wait for the same bulk load, one is polled. The others follow once that has news."""
        polled, others, awaited = [], [], set()
        for want in wants:
            if want.awaited in awaited and not want.forced:
                others.append(want)
            else:
                polled.append(want)
                if want.awaited:
                    awaited.add(want.awaited)
        ready = yield from self._ask(polled)
        running = {want.awaited for want in polled if not (want.answered or want.token)}
        self._polled_keys = len(running)
        if due := [want for want in others if want.awaited not in running]:
            ready += yield from self._ask(due)
        return ready

    def _ask(self, wants: list[Want]) -> Steps[list[Want]]:
        self.holder = self.holder or new_token()
        claims = [Claim(want.key, want.seen, _patience(want), awaited=want.awaited) for want in wants]
        replies = yield from self.site.store.claim(claims, self.holder)
        entries = yield from self.check([reply for reply in replies if isinstance(reply, Stored)])
        ready = []
        for want, reply in zip(wants, replies, strict=True):
            if isinstance(reply, Grant):
                want.token = reply.token
                ready.append(want)
                if want.awaited not in (b"", reply.token):
                    self.note_wasted_load(want)
                if not reply.exclusive:
                    self.end_flight(want, Ending.SCATTER)
            elif entry := entries.get(want.key) or want.good:
                self.answer_from(want, entry)
            elif isinstance(reply, Busy):
                want.waited, want.awaited = True, reply.token
            else:
                want.seen = mark_of(reply.raw)
                # Somebody keeps storing what this call rejects.
                if time.monotonic() > self.began + self.call.policy.wait_timeout + 1:
                    ready.append(want)
        return ready

    def _wait(self, wants: list[Want]) -> Steps[None]:
        left = min(max(0.0, self._deadline - time.monotonic()), BLOCKING_WAIT)
        if any(not want.follows for want in wants):
            with self.site.flights.polling(self._polled_keys) as polled_keys:
                yield Sleep(min(self._poll, left))
            slowest = min(max(SLOWEST_POLL, polled_keys / POLLS_PER_SECOND), BLOCKING_WAIT)
            self._poll = min(self._poll * 2, slowest)
        elif followed := wants[0].follows:
            yield from self._follow(wants[0], followed, left)

        woken = {}
        for want in wants:
            if flight := want.follows:
                want.waited = True
                if flight.ended.done():
                    self._hear(want, flight)
                    if not want.answered:
                        woken[want] = flight.ended.result()
        entries = yield from self._read(list(woken))
        for want, ending in woken.items():
            if entry := entries.get(want.key):
                self.answer_from(want, entry)
            elif isinstance(ending, Shared) and not self.offline:
                self.note_wasted_load(want)

    def _follow(self, want: Want, followed: Flight, seconds: float) -> Steps[None]:
        own = self._own_flights()
        for flight in own:
            flight.waits_for = followed
        try:
            # Checked again after saying whom we wait for, or two loaders could each miss the other.
            if self._would_deadlock(followed):
                want.follows, want.alone, want.forced = None, True, True
            else:
                yield Wait(followed.ended, seconds)
        finally:
            for flight in own:
                flight.waits_for = None

    def _hear(self, want: Want, flight: Flight) -> None:
        want.follows = None
        ending = flight.ended.result()
        want.failures += ending is Ending.FAILED
        want.alone = ending is Ending.SCATTER or want.failures > 1
        want.forced |= ending is not Ending.FAILED and not self.offline  # It has waited for one load: that is enough.
        if isinstance(ending, Shared) and self._may_share(flight) and ending.tags.issuperset(self.call.tags):
            entry = Entry(ending.payload, b"", flags=ABSENT * ending.absent)
            with suppress(Undecodable):
                entry.value = self.site.codec.decode(entry)
                if self.accepts(entry):
                    self.answer_from(want, entry)


def _patience(want: Want) -> str:
    if want.good:
        return "early"
    return "force" if want.forced else "wait"
