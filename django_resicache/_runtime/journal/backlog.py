"""The invalidations that one process has yet to deliver. What doesn't fit is replaced by one broad sweep."""

import os
from collections import OrderedDict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from django_resicache._redis import globs
from django_resicache._redis.executor import Node
from django_resicache._redis.topologies.topology import Topology
from django_resicache._store.names import Names
from django_resicache._store.scanning import Selection

from .pending import Failed, PendingInvalidation, Replay

MOST_PATTERNS = 100
MOST_SWEPT_EARLY = 50_000


@dataclass(frozen=True, slots=True, eq=False)
class Sweep:
    """The delivery of an invalidation to all the keys of a selection, by a scan of each server."""

    selection: Selection
    pending: PendingInvalidation
    finished_servers: set[str] = field(default_factory=set)


def _new_sweep(failed: Failed, selection: Selection, began_s: float, finished_servers: Iterable[str] = ()) -> Sweep:
    return Sweep(selection, PendingInvalidation(failed, selection, began_s), set(finished_servers))


class Backlog:
    """The caller holds a lock around every change. Reading needs none.

    A repeated failure always makes a new object, and only the very object that was delivered is removed. So a replay
    that was already under way doesn't count for the later failure.
    """

    def __init__(self, topology: Topology, names: Names, most_keys: int) -> None:
        self._topology, self._names, self._most_keys = topology, names, most_keys
        self._keys: dict[bytes, PendingInvalidation] = {}
        self._sweeps: dict[Selection, Sweep] = {}
        self._overflow: tuple[bytes, Selection] | None = None  # What the dropped keys start with, and their sweep.
        # Keys that a call has swept for itself, oldest first. What they hold since is newer than the failure, so
        # that sweep leaves them alone. One that is dropped from here is swept again, which costs only a miss.
        self._swept_early: OrderedDict[tuple[bytes, Sweep], None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._keys) + len(self._sweeps)

    @property
    def has_overflowed(self) -> bool:
        return self._overflow is not None

    def add_key(self, failed: Failed, key: bytes, began_s: float) -> None:
        pending = PendingInvalidation(failed, key, began_s)
        # The overflow's sweep does all that a failed set asks for, so half the room is kept for deletes.
        room = self._most_keys // 2 if failed is Failed.SET else self._most_keys
        if earlier := self._keys.get(key):
            strongest = max(earlier, pending, key=lambda one: (one.failed is not Failed.SET, one.began_s))
            self._keys[key] = PendingInvalidation(strongest.failed, key, strongest.began_s)
        elif len(self._keys) < room:
            self._keys[key] = pending
        else:
            self._widen_overflow(key, self._topology.primary_of(key))

    def add_selection(self, selection: Selection, began_s: float) -> None:
        if earlier := self._sweeps.get(selection):
            self._sweeps[selection] = _new_sweep(Failed.PATTERN, selection, max(began_s, earlier.pending.began_s))
        elif len(self._sweeps) < MOST_PATTERNS:
            self._sweeps[selection] = _new_sweep(Failed.PATTERN, selection, began_s)
        else:
            self._widen_overflow(globs.literal_start(selection.glob), None)

    def _widen_overflow(self, key: bytes, server: Node | None) -> None:
        """Make the overflow's sweep cover this key too, on its server or, given None, on all."""
        old_start, selection = self._overflow or (None, None)
        if server is None:
            spared = set()
        elif selection:
            spared = self._sweeps[selection].finished_servers - {server.name}
        else:
            spared = {known.name for known in self._topology.servers()} - {server.name}
        pair = [key, self._names.shared() if old_start is None else old_start]
        start = os.path.commonprefix(pair) or b""  # noqa: RUF071 - these are keys, not paths
        if selection is None or start != old_start:
            if selection:
                del self._sweeps[selection]
            # Two stars, so that it is never taken for a `clear()`, whose rule is stronger.
            selection = Selection(globs.escape(start.decode(errors="ignore")).encode() + b"**", with_tags=True)
            self._overflow = start, selection
        self._sweeps[selection] = _new_sweep(Failed.SET, selection, began_s=0, finished_servers=spared)

    def all_keys(self) -> list[Replay]:
        return list(self._keys.copy().items())

    def all_sweeps(self) -> list[Sweep]:
        return list(self._sweeps.copy().values())

    def pending_on(self, keys: Iterable[bytes]) -> list[Replay]:
        """The invalidations that name these keys one by one."""
        return [(key, pending) for key in keys if (pending := self._keys.get(key))]

    def unswept(self, keys: Collection[bytes]) -> list[tuple[bytes, Sweep]]:
        """Each of these keys that an unfinished sweep must still visit, with that sweep."""
        unswept = []
        for sweep in self.all_sweeps():
            for key in keys:
                if not self.was_swept_early(key, sweep) and sweep.selection.covers(key):
                    server = self._topology.primary_of(key)
                    if not (server and server.name in sweep.finished_servers):
                        unswept.append((key, sweep))
        return unswept

    def was_swept_early(self, key: bytes, sweep: Sweep) -> bool:
        return (key, sweep) in self._swept_early

    def note_swept_early(self, swept: Iterable[tuple[bytes, Sweep]]) -> None:
        if self._sweeps:
            self._swept_early.update(dict.fromkeys(swept))
        while len(self._swept_early) > MOST_SWEPT_EARLY:
            self._swept_early.popitem(last=False)

    def remove_keys(self, delivered: Iterable[Replay]) -> int:
        """Returns how many were removed."""
        removed = 0
        for key, pending in delivered:
            if self._keys.get(key) is pending:
                del self._keys[key]
                removed += 1
        return removed

    def remove_sweep(self, sweep: Sweep) -> None:
        if self._sweeps.get(sweep.selection) is sweep:
            del self._sweeps[sweep.selection]
            if self._overflow and self._overflow[1] == sweep.selection:
                self._overflow = None
        if not self._sweeps:
            self._swept_early.clear()
