"""The checks that stand between stored bytes and a caller, whichever way the bytes were fetched."""

from collections.abc import Callable, Mapping, Sequence

from .codec import BadSignature, Codec
from .envelope import Entry, Undecodable
from .events import Events
from .load.ports import Stored
from .steps import Steps

ReadTags = Callable[[Sequence[bytes]], Steps[dict[bytes, bytes]]]


def examine(
    found: Sequence[Stored],
    codec: Codec,
    events: Events,
    read_tags: ReadTags,
    known: Mapping[bytes, bytes] | None = None,
) -> Steps[dict[bytes, Entry]]:
    """The entries that are readable and whose tags are alive. `known` has tokens that were read after the values."""
    entries = {}
    for key, raw, ttl in found:
        if raw is not None:
            try:
                entries[key] = codec.open(key, raw)
                entries[key].ttl_ms = ttl
            except Undecodable as error:
                events.emit("bad_signature" if isinstance(error, BadSignature) else "undecodable", key, error=error)

    tokens = known or {}
    if unknown := {tag for entry in entries.values() for tag, _ in entry.tokens if tag not in tokens}:
        tokens = {**tokens, **(yield from read_tags(list(unknown)))}

    good = {}
    for key, entry in entries.items():
        if not entry.tokens or all(tokens[tag] == token for tag, token in entry.tokens):
            try:
                entry.value = codec.decode(entry)
                good[key] = entry
            except Undecodable as error:
                events.emit("undecodable", key, error=error)
    return good
