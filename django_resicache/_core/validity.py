"""The one place that decides whether a stored entry may be used, however its bytes were fetched."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from .codec import BadSignature, Codec
from .envelope import ABSENT, TOKEN_SIZE, Entry, Tokens, Undecodable, plain_window
from .events import Events
from .steps import Steps

TokensByTag = Mapping[bytes, bytes | None]  # What each tag holds now, which starts with its token.
ReadTags = Callable[[Sequence[bytes]], Steps[dict[bytes, bytes]]]


class Stored(NamedTuple):
    """What Redis holds under a key."""

    key: bytes
    raw: bytes | None
    ttl_ms: int = -1


class Ended(NamedTuple):
    """The tags that have ended an entry, and how long ago its load began. With no timeout, that is not known."""

    tags: list[bytes]
    age_s: float
    version: bytes
    found_at_s: float  # By `time.time`.


class Verdict(Enum):
    FRESH = auto()
    DUE = auto()  # Still good, but in its early window.
    ABSENT = auto()  # It says that a bulk loader had no value for the key.
    INVALIDATED = auto()


def judge(entry: Entry, tokens: TokensByTag, required_tags: Collection[bytes] = ()) -> Verdict:
    """A tag that is not in `tokens` counts as invalidated, so a caller who hasn't read them all is safe."""
    if (entry.tokens or required_tags) and not tags_stand(entry.tokens, tokens.get, required_tags):
        return Verdict.INVALIDATED
    if entry.flags & ABSENT:
        return Verdict.ABSENT
    return Verdict.DUE if entry.due else Verdict.FRESH


def tags_stand(recorded: Tokens, token_of: Callable[[bytes], bytes | None], required_tags: Collection[bytes]) -> bool:
    """Whether every tag still holds the token that an entry recorded, and the entry has all the required ones.

    An entry that lacks one of a call's tags would survive that tag's invalidation.
    """
    for tag, token in recorded:
        if (token_of(tag) or b"")[:TOKEN_SIZE] != token:
            return False
    return not required_tags or dict(recorded).keys() >= set(required_tags)


def is_plainly_fresh(raw: bytes, ttl_ms: int) -> bool:
    """Whether `judge` would say FRESH, told from the trailer alone. False if that takes more, as with tags."""
    window_ms = plain_window(raw)
    return window_ms is not None and (ttl_ms > window_ms or ttl_ms == -1)


def usable_entries(
    found: Sequence[Stored],
    codec: Codec,
    events: Events,
    read_tags: ReadTags,
    *,
    known: TokensByTag | None = None,
    tags_of: Callable[[bytes], Collection[bytes]] = lambda key: (),
    invalidated_by: dict[bytes, Ended] | None = None,
) -> Steps[dict[bytes, Entry]]:
    """The entries that can be decoded and are not invalidated, with their values.

    `known` has tokens that were read with the values, or after them. `tags_of` gives the tags that a key must have.
    `invalidated_by` is given the tags that have ended each key's entry.
    """
    entries = {}
    for key, raw, ttl_ms in found:
        if raw is not None:
            try:
                entries[key] = codec.open(key, raw)
                entries[key].ttl_ms = ttl_ms
            except Undecodable as error:
                events.emit("bad_signature" if isinstance(error, BadSignature) else "undecodable", key, error=error)

    tokens = known or {}
    if unknown := {tag for entry in entries.values() for tag, _ in entry.tokens if tag not in tokens}:
        tokens = {**tokens, **(yield from read_tags(list(unknown)))}

    usable = {}
    for key, entry in entries.items():
        if judge(entry, tokens, tags_of(key)) is not Verdict.INVALIDATED:
            try:
                entry.value = codec.decode(entry)
                usable[key] = entry
            except Undecodable as error:
                events.emit("undecodable", key, error=error)
        elif invalidated_by is not None:
            ended = [pair[0] for pair in entry.tokens if not tags_stand((pair,), tokens.get, ())]
            age_ms = (
                entry.timeout_ms - entry.ttl_ms + entry.load_ms if 0 <= entry.ttl_ms <= entry.timeout_ms else math.inf
            )
            invalidated_by[key] = Ended(ended, age_ms / 1000, entry.version or b"", time.time())
    return usable
