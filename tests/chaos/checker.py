"""Holds a history against the promises. It knows nothing of Redis or of the backend."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import Enum
from itertools import accumulate
from typing import NamedTuple

from .history import Event, Kind

READS = {Kind.READ_LOADED, Kind.READ_WRITTEN}
INVALIDATIONS = {Kind.SET, Kind.DELETE, Kind.INVALIDATE, Kind.INVALIDATE_TAGS, Kind.DELETE_PATTERN}
WRONG_PASSWORD = "wrong password"


class Rule(str, Enum):
    ACKNOWLEDGED = "stale after an acknowledged invalidation"
    OWN_JOURNAL = "stale after the process's own undelivered invalidation"
    REPLAYED = "stale after another's undelivered invalidation was due"
    INCR = "incr applied twice"
    RAISED = "raised in an outage"
    WRONG_VALUE = "wrong value"
    HANG = "hang"


@dataclass(frozen=True)
class Promises:
    replay: float = 2  # From the heal until an undelivered invalidation binds other processes.
    staleness: float = 0  # How much later an in-process tier may hear of another process's invalidation.
    hang: float = 15


class Violation(NamedTuple):
    rule: Rule
    event: Event
    invalidation: Event | None = None


@dataclass
class Verdict:
    violations: list = field(default_factory=list)
    # How many reads had each rule as their tightest bound. A rule with none was not put to the test.
    tested: Counter = field(default_factory=Counter)
    slowest: float = 0


class _Bound(NamedTuple):
    """Calls that start after `since` may get nothing older than `floor`."""

    since: float
    floor: float
    rule: Rule
    invalidation: Event


class _Timeline:
    def __init__(self, bounds):
        bounds = sorted(bounds, key=lambda bound: bound.since)
        self._times = [bound.since for bound in bounds]
        self._tightest = list(accumulate(bounds, lambda old, new: new if new.floor > old.floor else old))

    def at(self, moment):
        position = bisect_left(self._times, moment)
        return self._tightest[position - 1] if position else None


def replay_due(failed_at, faults, seconds):
    """The end of the first `seconds` without a fault. `faults` are in order of their start."""
    calm_since = failed_at
    for fault in faults:
        if fault.began >= calm_since + seconds:
            break
        calm_since = max(calm_since, fault.healed)
    return calm_since + seconds


def _bounds(event, faults, deaths, promises):
    """Each with the process that it binds; None stands for all."""
    if event.acknowledged:
        yield None, _Bound(event.ended + promises.staleness, event.began, Rule.ACKNOWLEDGED, event)
        if promises.staleness:
            yield event.process, _Bound(event.ended, event.began, Rule.ACKNOWLEDGED, event)
        return
    yield event.process, _Bound(event.ended, event.began, Rule.OWN_JOURNAL, event)
    due = replay_due(event.ended, faults, promises.replay)
    if deaths.get(event.process, math.inf) > due:
        yield None, _Bound(due + promises.staleness, event.began, Rule.REPLAYED, event)


class _Invalidations:
    def __init__(self, events, faults, deaths, promises):
        bounds = defaultdict(list)
        self._written = {}
        for event in events:
            if event.kind not in INVALIDATIONS:
                continue
            if event.kind == Kind.SET and event.acknowledged:
                self._written[event.row, event.version] = event.ended
            # A failed `set` is replayed against loaded entries only: any other may be a session.
            spares_written = event.kind == Kind.SET and not event.acknowledged
            for process, bound in _bounds(event, faults, deaths, promises):
                for kind in [Kind.READ_LOADED] if spares_written else READS:
                    bounds[event.row, kind, process].append(bound)
        self._timelines = {scope: _Timeline(found) for scope, found in bounds.items()}

    def bound_on(self, read):
        timelines = (self._timelines.get((read.row, read.kind, process)) for process in (None, read.process))
        bounds = [bound for timeline in timelines if timeline and (bound := timeline.at(read.began))]
        return max(bounds, key=lambda bound: bound.floor, default=None)

    def birth_of(self, read):
        """The latest moment at which the value can have come to be."""
        if read.kind == Kind.READ_LOADED:
            return read.version
        # A `set` that was never acknowledged may arrive at any time.
        return self._written.get((read.row, read.version), math.inf)


def _broken_alone(event, faults):
    if event.kind == Kind.INCR and event.acknowledged and event.version > event.row:
        return Rule.INCR
    if event.kind == Kind.REJECTED:
        # A shared connection attempt may report just after the heal.
        excused = (f.name == WRONG_PASSWORD and f.began < event.ended and event.began < f.healed + 1 for f in faults)
        return None if any(excused) else Rule.RAISED
    return {Kind.RAISED: Rule.RAISED, Kind.WRONG_VALUE: Rule.WRONG_VALUE}.get(event.kind)


def check(events, faults=(), deaths=None, promises=None):
    """`events` is iterated twice. `deaths` gives the time at which each process ended."""
    faults, promises = sorted(faults, key=lambda fault: fault.began), promises or Promises()
    invalidations, verdict = _Invalidations(events, faults, deaths or {}, promises), Verdict()
    for event in events:
        verdict.slowest = max(verdict.slowest, event.ended - event.began)
        if event.ended - event.began > promises.hang:
            verdict.violations.append(Violation(Rule.HANG, event))
        if event.kind not in READS:
            if rule := _broken_alone(event, faults):
                verdict.violations.append(Violation(rule, event))
        elif bound := invalidations.bound_on(event):
            verdict.tested[bound.rule] += 1
            if invalidations.birth_of(event) < bound.floor:
                verdict.violations.append(Violation(bound.rule, event, bound.invalidation))
    return verdict
