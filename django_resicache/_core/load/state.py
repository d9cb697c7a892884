"""One protected call's progress: which keys have their answer, and where the others stand."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django_resicache._core.envelope import ABSENT, Entry
from django_resicache._core.steps import Steps
from django_resicache._core.validity import examine

from .flights import Ending, Flight, Frame, Shared
from .ports import Call, Lease, Site, Stored


@dataclass(eq=False, slots=True)
class Want:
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
    def __init__(self, site: Site, call: Call) -> None:
        self.site = site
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
        site = self.site
        entries = yield from examine(found, site.codec, site.events, site.store.read_tags, known)
        if stale_ms:
            for key, entry in entries.items():
                entry.stale_ms = stale_ms[key]
        return {key: entry for key, entry in entries.items() if entry.has_tags(self.call.tags) and self.accepts(entry)}

    def accepts(self, entry: Entry) -> bool:
        if entry.flags & ABSENT:
            return self.call.bulk
        return self.call.accept is None or self.call.accept(entry)

    def answer(self, want: Want, value: Any, *, absent: bool = False) -> None:
        if not absent:
            self.values[want.key] = value
        want.answered = True

    def answer_from(self, want: Want, entry: Entry) -> None:
        self.answer(want, entry.value, absent=bool(entry.flags & ABSENT))
        self.end_flight(want)
        if want.waited:
            self.site.events.emit("merged", want.key)

    def end_flight(self, want: Want, ending: Ending | Shared = Ending.READ_AGAIN) -> None:
        if want.leads:
            self.site.flights.end(want.leads, ending)
            want.leads = None

    def note_wasted_load(self, want: Want) -> None:
        """An invalidation overtook the load that it ran or waited for. The next might fare no better."""
        want.forced = True
        self.site.flights.contention.note_wasted_load(want.key, self.began)

    def go_offline(self) -> None:
        if not self.offline:
            self.offline = True
            self.site.events.emit("fallback")

    def leases(self, wants: Sequence[Want]) -> list[Lease]:
        return [Lease(want.key, want.token, self.holder) for want in wants if want.token]

    def frame(self, wants: Sequence[Want]) -> Frame:
        return Frame(self.site.flights, frozenset(w.key for w in wants), [w.leads for w in wants if w.leads])
