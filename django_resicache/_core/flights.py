"""Merges a process's callers of one key, so that one of them goes to Redis."""

import math
import threading
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum, auto

from .steps import Signal, new_signal


class Ending(Enum):
    READ_AGAIN = auto()
    FAILED = auto()
    SCATTER = auto()  # The next result can't be shared either, so nobody should queue for it.


@dataclass(frozen=True, slots=True)
class Shared:
    """A result as bytes, so that no two callers hold one object."""

    payload: bytes
    absent: bool


@dataclass(eq=False, slots=True)
class Flight:
    key: bytes
    overdue: bool  # Its leader has given up waiting for anybody else.
    thread: int = field(default_factory=threading.get_ident)
    load_began: float = math.inf
    waits_for: "Flight | None" = None  # Set while its loader follows another flight.
    ended: Signal[Ending | Shared] = field(default_factory=new_signal)

    def chain(self) -> set["Flight"]:
        """This flight, and those that must end before it can."""
        chain: set[Flight] = set()
        flight: Flight | None = self
        while flight and flight not in chain:
            chain.add(flight)
            flight = flight.waits_for
        return chain


@dataclass(eq=False, slots=True)
class Frame:
    """A loader that is running."""

    owner: "Flights"
    keys: frozenset[bytes]
    flights: list[Flight]
    running: bool = True  # A task that the loader started inherits the frame, and may outlive it.


frames: ContextVar[tuple[Frame, ...]] = ContextVar("resicache_frames", default=())


class Flights:
    def __init__(self) -> None:
        self._lock = threading.Lock()  # Guards `active`, and each flight's one ending. Never held during a load.
        self.active: dict[bytes, Flight] = {}

    def join(self, key: bytes, *, overdue: bool) -> tuple[Flight, bool]:
        """The key's flight, and whether the caller leads it. The first overdue caller displaces a slow leader."""
        with self._lock:
            flight = self.active.get(key)
            if flight and (flight.overdue or not overdue):
                return flight, False
            flight = self.active[key] = Flight(key, overdue)
            return flight, True

    def declare_overdue(self, flight: Flight) -> bool:
        """False if another caller got there first."""
        with self._lock:
            flight.overdue = self.active.get(flight.key) is flight
            return flight.overdue

    def end(self, flight: Flight, ending: Ending | Shared = Ending.READ_AGAIN) -> None:
        with self._lock:
            if self.active.get(flight.key) is flight:
                del self.active[flight.key]
            if not flight.ended.done():
                flight.ended.set_result(ending)

    def abandon(self, keys: Iterable[bytes]) -> None:
        """These keys were written, so new callers should not wait for their loads. Earlier ones still may."""
        if self.active:
            keys = list(keys)
            with self._lock:
                for key in keys:
                    self.active.pop(key, None)
