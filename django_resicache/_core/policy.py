"""How long a loaded value lives, and when it is reloaded."""

import dataclasses
import functools
import random
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Literal, TypedDict

from . import parsing
from .envelope import Entry

EarlyExpiration = Literal["sync", "async", "background"]
Duration = float | timedelta

QUICK_LOAD_MS = 10
LOADS_OF_ROOM = 3  # An early window or a grace leaves time for this many loads.
_random = random.SystemRandom()  # Leaves a seeded `random` alone, and differs between forked workers.


class PolicyOptions(TypedDict, total=False):
    early_expiration: EarlyExpiration | None
    early_threshold: float
    grace: Duration
    jitter: float
    null_timeout: Duration
    wait_timeout: Duration
    stale_if_error: Duration


def _early_expiration(value: Any) -> str | None:
    if parsing.is_off(value):
        return None
    if parsing.word(value) not in ("sync", "async", "background"):
        raise ValueError('must be "sync", "async", "background" or None')
    return parsing.word(value)


PARSERS: dict[str, Callable[[Any], Any]] = {
    "early_expiration": _early_expiration,
    "early_threshold": parsing.share,
    "grace": parsing.deadline,
    "jitter": parsing.share,
    "null_timeout": parsing.seconds,
    "wait_timeout": parsing.wait,
    "stale_if_error": parsing.seconds,
}


def parse(options: Mapping[str, Any]) -> dict[str, Any]:
    """Check a call's policy keywords."""
    for name in options.keys() - PARSERS.keys():
        raise TypeError(f'Unknown cache option "{name}".{parsing.did_you_mean(name, PARSERS)}')
    return {name: parsing.named(name, value, PARSERS[name]) for name, value in options.items()}


@dataclasses.dataclass(frozen=True, slots=True)
class Policy:
    """The options of the same names. Their times are in seconds."""

    early_expiration: EarlyExpiration | None = "sync"
    early_threshold: float = 0.2
    grace: float = 5
    jitter: float = 0.1
    null_timeout: float = 60
    wait_timeout: float = 10
    stale_if_error: float = 0
    # Sites mint tokens and seed counters with a plain get_or_set; those must not change before their time.
    spares_quick_loads: bool = True
    allows_background: bool = True  # A view can't outlive its request.

    def replace(self, parsed: Mapping[str, Any]) -> "Policy":
        return _replaced(self, tuple(parsed.items()))

    def cap_null(self, timeout_ms: int | None) -> int:
        """The timeout in ms for a result of `None`."""
        cap_ms = int(self.null_timeout * 1000)
        return cap_ms if timeout_ms is None else min(timeout_ms, cap_ms)

    def lifetime(self, timeout_ms: int | None, load_ms: int) -> tuple[int, int]:
        """The TTL (0: none) and the early window, in ms, for a positive timeout or None."""
        if timeout_ms is None:
            return 0, 0
        if self.early_expiration is None or (self.spares_quick_loads and load_ms < QUICK_LOAD_MS):
            return timeout_ms, 0
        ttl_ms = max(1, timeout_ms - int(timeout_ms * self.jitter * _random.random()))
        return ttl_ms, min(max(int(ttl_ms * self.early_threshold), LOADS_OF_ROOM * load_ms), ttl_ms // 2)

    def grace_of(self, entry: Entry) -> int:
        """The TTL in ms to which "async" early expiration shortens this entry."""
        return max(1, min(max(int(self.grace * 1000), LOADS_OF_ROOM * entry.load_ms), entry.window_ms // 2))

    def action(self, entry: Entry) -> EarlyExpiration | None:
        """What a hit on this entry sets off. Inside the grace, "async" reloads as "sync" does."""
        if not entry.due:
            return None
        if self.early_expiration == "async" and entry.ttl_ms <= self.grace_of(entry):
            return "sync"
        if self.early_expiration == "background" and not self.allows_background:
            return "sync"
        return self.early_expiration


@functools.lru_cache(maxsize=256)
def _replaced(policy: Policy, changes: tuple[tuple[str, Any], ...]) -> Policy:
    spares = policy.spares_quick_loads and "early_expiration" not in dict(changes)
    return dataclasses.replace(policy, **{"spares_quick_loads": spares, **dict(changes)})
