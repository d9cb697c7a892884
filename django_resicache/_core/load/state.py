"""One protected call's progress: which keys have their answer, and where the others stand."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django_resicache._core.envelope import ABSENT, Entry
from django_resicache._core.steps import Steps
from django_resicache._core.validity import examine

from .flights import Ending, Flight, Frame, Shared
from .ports import Call, Lease, Services, Stored


@dataclass(eq=False, slots=True)
class KeyState:
    """A key that has no answer yet."""

    key: bytes
    seen: bytes = b""
    good: Entry | None = None  # The stored value, during an early reload.
    stores: bool = True
    leads: Flight | None = None
    follows: Flight | None = None
    alone: bool = False  # It takes no part in flights.
    forced: bool = False  # It waits for no lease, and follows only a flight whose result it can share.
    awaited: bytes = b""  # The token of another process's load, which it is waiting for.
    failures: int = 0  # Of flights that it followed.
    token: bytes = b""
    waited: bool = False
    answered: bool = False


class Progress:
    def __init__(self, services: Services, call: Call) -> None:
        self.services = services
        self.call = call
        self.began = time.monotonic()
        self.holder = b""  # This call's id in the leases that it claims.
        self.offline = False  # Redis has failed this call, which does not wait for it a second time.
        self.stored = False  # Its own result was accepted.
        self.values: dict[bytes, Any] = {}

    def check(
        self,
        found: Sequence[Stored],
        known: Mapping[bytes, bytes] | None = None,
        stale_ms: Mapping[bytes, int] | None = None,
    ) -> Steps[dict[bytes, Entry]]:
        """The entries that this call may return."""
        services = self.services
        entries = yield from examine(found, services.codec, services.events, services.store.read_tags, known)
        if stale_ms:
            for key, entry in entries.items():
                entry.stale_ms = stale_ms[key]
        return {key: entry for key, entry in entries.items() if entry.has_tags(self.call.tags) and self.accepts(entry)}

    def accepts(self, entry: Entry) -> bool:
        if entry.flags & ABSENT:
            return self.call.bulk
        return self.call.accept is None or self.call.accept(entry)

    def answer(self, state: KeyState, value: Any, *, absent: bool = False) -> None:
        if not absent:
            self.values[state.key] = value
        state.answered = True

    def answer_from(self, state: KeyState, entry: Entry) -> None:
        self.answer(state, entry.value, absent=bool(entry.flags & ABSENT))
        self.end_flight(state)
        if state.waited:
            self.services.events.emit("merged", state.key)

    def end_flight(self, state: KeyState, ending: Ending | Shared = Ending.READ_AGAIN) -> None:
        if state.leads:
            self.services.flights.end(state.leads, ending)
            state.leads = None

    def note_wasted_load(self, state: KeyState) -> None:
        """An invalidation overtook the load that it ran or waited for. The next might fare no better."""
        state.forced = True
        self.services.flights.contention.note_wasted_load(state.key, self.began)

    def go_offline(self) -> None:
        if not self.offline:
            self.offline = True
            self.services.events.emit("fallback")

    def leases(self, states: Sequence[KeyState]) -> list[Lease]:
        return [Lease(state.key, state.token, self.holder) for state in states if state.token]

    def frame(self, states: Sequence[KeyState]) -> Frame:
        return Frame(self.services.flights, frozenset(w.key for w in states), [w.leads for w in states if w.leads])
