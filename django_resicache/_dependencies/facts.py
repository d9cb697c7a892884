"""A *fact* is one item of context, with a digest of its value. An entry is served only where its facts hold.

To add a kind of context, make a `FactKind`, and call its `note` wherever the site reads an item of it.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass

from django_resicache._core.digests import digest
from django_resicache._core.envelope import FACT, TOKEN_SIZE
from django_resicache._core.load.scope import scopes
from django_resicache._core.steps import Steps
from django_resicache._runtime.site_thread import on_site_thread

Facts = dict[bytes, bytes]

UNKNOWN = bytes(TOKEN_SIZE)  # In place of a digest. It matches nothing, not even itself.

_kinds: dict[str, "FactKind"] = {}


@dataclass(frozen=True)
class FactKind:
    name: str
    value_of: Callable[[str], Hashable]  # An item's value for the calling code. Its `repr` is the same in any process.
    needs_site_thread: bool = False
    is_costly: bool = False  # It is asked for only if an entry's other facts hold.

    def __post_init__(self) -> None:
        _kinds[self.name] = self

    def fact(self, item: str = "") -> bytes:
        return FACT + f"{self.name}:{item}".encode()

    def note(self, item: str = "", *, before_first: Callable[[], None] | None = None) -> None:
        """The site is reading this item. Each running load records what its first such read found."""
        name = self.fact(item)
        if loads := [
            scope for scope in scopes.get() if scope.running and scope.facts.observes and name not in scope.facts.read
        ]:
            if before_first:
                before_first()
            found = current([name])[name]
            for scope in loads:
                scope.facts.read.setdefault(name, found)


@functools.lru_cache(maxsize=4096)
def parse(name: bytes) -> tuple[FactKind | None, str]:
    """A fact's kind and item. There is no kind if a later release recorded it."""
    kind, _, item = name.removeprefix(FACT).decode().partition(":")
    return _kinds.get(kind), item


@functools.lru_cache(maxsize=4096)
def _digest(value: Hashable) -> bytes:
    return bytes.fromhex(digest(repr(value)))[:TOKEN_SIZE]


def current(names: Collection[bytes]) -> Facts:
    """These facts, as they are for the calling code. Asking is no read by any load."""
    token = scopes.set(())
    try:
        return {name: _current(*parse(name)) for name in names}
    finally:
        scopes.reset(token)


def _current(kind: FactKind | None, item: str) -> bytes:
    try:
        return _digest(kind.value_of(item)) if kind else UNKNOWN
    except Exception:  # A router that has no tenant, or a database that is away. The load will meet that itself.
        return UNKNOWN


def needs_site_thread(names: Collection[bytes]) -> bool:
    return any(kind and kind.needs_site_thread for kind, _ in map(parse, names))


def current_for_site(names: Collection[bytes]) -> Steps[Facts]:
    """As `current`, for a caller that may be on an event loop."""
    if needs_site_thread(names):
        return (yield from on_site_thread(lambda: current(names)))
    return current(names)


def hold(recorded: Facts) -> bool:
    """Whether they hold for the calling code. A quicker `difference`, for the path of a hit."""
    if scopes.get():
        return difference(recorded) is None
    for name, kind, item in _parsed_cheapest_first(*recorded):
        if _current(kind, item) != recorded[name] or recorded[name] == UNKNOWN:
            return False
    return True


@functools.lru_cache(maxsize=4096)
def _parsed_cheapest_first(*names: bytes) -> list[tuple[bytes, FactKind | None, str]]:
    return [(name, *parse(name)) for name in sorted(names, key=_is_costly)]


def _is_costly(name: bytes) -> bool:
    kind, _ = parse(name)
    return kind is not None and kind.is_costly


def difference(recorded: Facts) -> Facts | None:
    """None if these facts hold for the calling code. Otherwise its own, as far as they had to be asked for."""
    own: Facts = {}
    for _, names in itertools.groupby(sorted(recorded, key=_is_costly), _is_costly):
        own |= current(list(names))
        if UNKNOWN in own.values() or not own.items() <= recorded.items():
            return own
    return None
