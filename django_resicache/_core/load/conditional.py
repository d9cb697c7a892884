"""How a call that minds its context takes a stored entry."""

from typing import Any, NamedTuple

from django_resicache._core.envelope import FACT, LOADED, OBSERVED, Entry

from .scope import TRACKED

# An entry of the first release may be in any language. It counts as having this fact, which holds for nobody, with its
# value version for a digest. If callers replaced it instead, the two releases would keep replacing each other's.
UNRECORDED = FACT + b"unrecorded"


class Conditional(NamedTuple):
    """A stored value that is right only where these facts hold."""

    value: Any
    facts: dict[bytes, bytes]


def with_facts(entry: Entry) -> bool:
    """An `Accept`. The facts are tested later, since that may take a switch of threads."""
    if entry.flags & (LOADED | OBSERVED) == LOADED and entry.version:
        entry.value = Conditional(None, {UNRECORDED: entry.version})
    elif entry.facts and (recorded := {name: value for name, value in entry.facts if name != TRACKED}):
        entry.value = Conditional(entry.value, recorded)
    return True
