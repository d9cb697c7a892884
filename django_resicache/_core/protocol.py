"""The load protocol up to the load: read, merge, claim and wait. `filling` has the load and the commit."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .call import Progress, Want
from .envelope import ABSENT, Entry, Undecodable, mark_of, new_token
from .filling import fill
from .flights import Ending, Flight, Shared, frames
from .ports import SCATTER, Call, Claim, Grant, Lease, Release, Site, Stored, Unavailable
from .steps import Sleep, Steps, Wait

FIRST_POLL, SLOWEST_POLL = 0.005, 0.025
# Past WAIT_TIMEOUT one caller per process loads. The others lose nothing by waiting for it rather than loading too.
OVERDUE_WAIT = 30.0


class Fetch(Progress):
    """A protected call. Its steps give the values by key."""

    def __init__(self, site: Site, call: Call) -> None:
        super().__init__(site, call)
        self._deadline = self.began + call.policy.wait_timeout
        self._overdue = False
        self._poll = FIRST_POLL
        self._enclosing = [frame for frame in frames.get() if frame.running]

    def steps(self) -> Steps[dict[bytes, Any]]:
        wants = [Want(key, stores=self._stores(key)) for key in self.call.keys]
        entries = yield from self._read(wants)
        self.site.events.emit("hit", count=len(entries))
        self.site.events.emit("miss", count=len(wants) - len(entries))

        later = []
        for want in wants:
            if entry := entries.get(want.key):
                action = self.call.policy.action(entry) if want.stores else None
                if action == "sync":
                    want.good = entry
                    continue
                self.answer_from(want, entry)
                if action == "async":
                    self.site.shorten_later(want.key, entry, self.call.policy.grace_of(entry))
                elif action == "background" and want.key not in self.site.flights.active:
                    later.append(Want(want.key, want.seen, entry))
        if later:
            self.call.loader.in_background([w.key for w in later], lambda: Fetch(self.site, self.call).resolve(later))
        if self.call.screen and not self.offline and (missing := [w for w in wants if w.key not in entries]):
            for want, possible in zip(missing, (yield from self.call.screen([w.key for w in missing])), strict=True):
                if not possible:
                    self.site.events.emit("bloom_denied", want.key)
                    self.answer(want, None)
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
        for want in wants:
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
        late = time.monotonic() - self._deadline
        if late < 0:
            return
        gave_up = late >= OVERDUE_WAIT or not self.call.policy.wait_timeout
        for want in wants:
            if not self._overdue and want.waited:
                self.site.events.emit("wait_timeout", want.key)
            if gave_up or not self._overdue:
                want.follows = None
            if want.leads and not self.site.flights.declare_overdue(want.leads):
                self.end_flight(want)
            want.alone |= gave_up
            want.forced = True
        self._overdue = True

    def _merge(self, want: Want) -> None:
        if not want.stores:
            want.alone = True
            return
        flight, leading = self.site.flights.join(want.key, overdue=self._overdue)
        if leading:
            want.leads = flight
        elif want.good:
            self.answer_from(want, want.good)
        elif self._would_deadlock(flight):
            want.alone = want.forced = True
        else:
            want.follows = flight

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
                return ready + (yield from self._ask(asking))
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

    def _ask(self, wants: list[Want]) -> Steps[list[Want]]:
        self.holder = self.holder or new_token()
        claims = [Claim(w.key, w.seen, "early" if w.good else "force" if w.forced else "wait") for w in wants]
        replies = yield from self.site.store.claim(claims, self.holder)
        entries = yield from self.check([reply for reply in replies if isinstance(reply, Stored)])
        ready = []
        for want, reply in zip(wants, replies, strict=True):
            if isinstance(reply, Grant):
                want.token = reply.token
                ready.append(want)
                if not reply.exclusive:
                    self.end_flight(want, Ending.SCATTER)
            elif entry := entries.get(want.key) or want.good:
                self.answer_from(want, entry)
            elif reply is None:
                want.waited = True
            else:
                want.seen = mark_of(reply.raw)
                if time.monotonic() > self._deadline + 1:  # Somebody keeps storing what this call rejects.
                    ready.append(want)
        return ready

    def _wait(self, wants: list[Want]) -> Steps[None]:
        left = max(0.0, self._deadline + OVERDUE_WAIT * self._overdue - time.monotonic())
        if any(not want.follows for want in wants):
            yield Sleep(min(self._poll, left))
            self._poll = min(self._poll * 2, SLOWEST_POLL)
        elif followed := wants[0].follows:
            yield from self._follow(wants[0], followed, left)

        woken = []
        for want in wants:
            if want.follows:
                want.waited = True
                if want.follows.ended.done():
                    self._hear(want, want.follows)
                    woken.append(want)
        woken = [want for want in woken if not want.answered]
        entries = yield from self._read(woken)
        for want in woken:
            if entry := entries.get(want.key):
                self.answer_from(want, entry)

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
        # A caller that began after the load did may also have begun after an invalidation that the load missed.
        if isinstance(ending, Shared) and self.began < flight.load_began:
            entry = Entry(ending.payload, b"", flags=ABSENT * ending.absent)
            with suppress(Undecodable):
                entry.value = self.site.codec.decode(entry)
                if self.accepts(entry):
                    self.answer_from(want, entry)
