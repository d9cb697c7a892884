"""What each name did in its last five to ten minutes of use. Advice rests on this, so that it lapses with its cause.

A field is a name and what is counted, as in figures.py but with no day. Its value is the time of its last increment in
ms, its count in that period, its count in the period before, and a text.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from django_resicache._core.steps import Steps
from django_resicache._redis.executor import PRIMARY_READ, PROTECTED_WRITE, Executor, ask, batches
from django_resicache._redis.scripts import Script

ADD = Script(__package__, "add_lately")

PERIOD_MS = 300_000
MOST_FIELDS = 20_000
KEPT_FOR_MS = 2 * 86_400_000
LATEST_WRITE = "latest write\t"  # Followed by a source. Its text is the write's time in seconds, and its row.

Increment = tuple[str, str, int, str]  # A name, what is counted, by how much, and a text that replaces the last one.


class Lately(NamedTuple):
    """One name's. Each part is by what is counted."""

    counts: Counter[str]
    counted_at_ms: dict[str, int]
    texts: dict[str, str]


def add(executor: Executor, key: bytes, increments: Iterable[Increment]) -> Steps[None]:
    for batch in batches(list(increments)):
        flat = [part for name, counted, by, text in batch for part in (f"{name}\t{counted}", by, text)]
        yield from ask(executor, key, ADD([key], MOST_FIELDS, PERIOD_MS, KEPT_FOR_MS, *flat), PROTECTED_WRITE)


def read(executor: Executor, key: bytes) -> Steps[dict[str, Lately]]:
    flat = yield from ask(executor, key, (b"HGETALL", key), PRIMARY_READ)
    values: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for field, value in zip(flat[::2], flat[1::2], strict=True):
        name, _, counted = field.decode(errors="replace").partition("\t")
        if counted:
            values[name][counted] = value.decode(errors="replace").split(" ", 3)
    return {name: _of_one_name(own) for name, own in values.items()}


def _of_one_name(values: dict[str, list[str]]) -> Lately:
    found = Lately(Counter(), {counted: int(value[0]) for counted, value in values.items()}, {})
    last_period = max(found.counted_at_ms.get(counted, 0) for counted in ("hits", "misses")) // PERIOD_MS
    for counted, (at_ms, current, previous, text) in values.items():
        periods_before = max(0, last_period - int(at_ms) // PERIOD_MS)
        if text:
            found.texts[counted] = text
        else:
            found.counts[counted] = sum([int(current), int(previous)][: max(0, 2 - periods_before)])
    return found
