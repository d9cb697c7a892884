"""The counters of all an alias's processes, in one hash."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from django_resicache._core.steps import Steps
from django_resicache._redis.executor import EXACT_WRITE, PRIMARY_READ, PROTECTED_WRITE, Executor, ask, checked
from django_resicache._redis.scripts import Script

REPORT = Script(__package__, "report")

GONE_AFTER_MS = 300_000  # A process that is silent for so long is no longer listed.
KEPT_FOR_MS = 86_400_000


class Totals(NamedTuple):
    period: float  # Seconds since the first report.
    counts: dict[str, int]
    seconds: dict[str, float]
    processes: dict[str, dict[str, Any]]  # Each one's state, with `silent_for` in seconds.
    age_s: float | None  # Since the latest report, if there is one.


def report(
    executor: Executor,
    key: bytes,
    *,
    process: str,
    state: Mapping[str, Any] | None,
    counts: Mapping[str, int],
    microseconds: Mapping[str, int],
) -> Steps[None]:
    """Add one process's increments to the totals, and record its state. A state of None says that it is ending."""
    fields = [
        item
        for kind, increments in (("c", counts), ("t", microseconds))
        for name, n in increments.items()
        for item in (f"{kind}:{name}", n)
    ]
    args = REPORT([key], process, "" if state is None else json.dumps(state), GONE_AFTER_MS, KEPT_FOR_MS, *fields)
    yield from ask(executor, key, args, PROTECTED_WRITE)


def read(executor: Executor, key: bytes) -> Steps[Totals]:
    flat, clock = checked((yield from executor.send([((key,), (b"HGETALL", key)), ((key,), (b"TIME",))], PRIMARY_READ)))
    fields = {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}
    now_ms = int(clock[0]) * 1000 + int(clock[1]) // 1000
    age_s = (now_ms - int(fields["latest"])) / 1000 if "latest" in fields else None
    totals = Totals((now_ms - int(fields.get("since", now_ms))) / 1000, {}, {}, {}, age_s)
    for field, value in fields.items():
        kind, _, name = field.partition(":")
        if kind == "c":
            totals.counts[name] = int(value)
        elif kind == "t":
            totals.seconds[name] = int(value) / 1e6
        elif kind == "p":
            reported_ms, _, state = value.partition(b" ")
            if now_ms - int(reported_ms) <= GONE_AFTER_MS:
                totals.processes[name] = json.loads(state) | {"silent_for": (now_ms - int(reported_ms)) / 1000}
    return totals


def reset(executor: Executor, key: bytes) -> Steps[None]:
    yield from ask(executor, key, (b"DEL", key), EXACT_WRITE)
