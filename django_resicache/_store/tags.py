"""A tag is a key that holds a random token. Entries record the token, and are dead once it differs or is gone.

lua/tag_value.lua has the layout of a tag's value.
"""

from collections.abc import Callable, Sequence
from typing import Any

from django_resicache._core.envelope import Tokens, new_token
from django_resicache._core.steps import Steps
from django_resicache._redis.executor import Executor, Mode, checked
from django_resicache._redis.scripts import Args, Script
from django_resicache._redis.topologies.slots import is_cross_slot

from .entries import get_many

TAKE = Script(__package__, "take_tags")
END = Script(__package__, "end_tags")

MARGIN_MS = 500  # By which a tag outlives its entries, which are written a moment later.


def _tag_ttl_ms(ttl_ms: int) -> int:
    """The TTL for the tag of an entry with this one. For both, 0 is no expiry."""
    return ttl_ms + MARGIN_MS if ttl_ms else 0


def read(executor: Executor, tags: Sequence[bytes], mode: Mode) -> Steps[dict[bytes, bytes]]:
    """Each tag's value, which starts with its token. It is empty if the tag is absent."""
    if not tags:
        return {}
    return {tag: token or b"" for tag, token in (yield from get_many(executor, tags, mode)).items()}


def take(executor: Executor, tags: Sequence[bytes], ttl_ms: int, mode: Mode) -> Steps[Tokens]:
    """The tags' tokens. A tag that is absent is created. One that is marked gives an empty token."""
    tokens = yield from _take(executor, tags, ttl_ms, new_token(), mode)
    return tuple((tag, tokens[tag]) for tag in tags)


def cover(executor: Executor, tokens: Tokens, ttl_ms: int, mode: Mode) -> Steps[set[bytes]]:
    """Make the tags outlast an entry with this TTL. Gives those that have been invalidated, and creates none."""
    found = yield from _take(executor, [tag for tag, _ in tokens], ttl_ms, b"", mode)
    return {tag for tag, token in tokens if not token or found[tag] != token}


def _take(executor: Executor, tags: Sequence[bytes], ttl_ms: int, new: bytes, mode: Mode) -> Steps[dict[bytes, bytes]]:
    replies = yield from run_on_groups(executor, tags, lambda group: TAKE(group, _tag_ttl_ms(ttl_ms), new), mode)
    return {tag: token for group, tokens in replies for tag, token in zip(group, tokens, strict=True)}


def invalidate(executor: Executor, tags: Sequence[bytes], mode: Mode) -> Steps[None]:
    """Marks stay: their writers have yet to commit."""
    yield from run_on_groups(executor, tags, lambda group: END(group, new_token(), b"", 0), mode)


def run_on_groups(
    executor: Executor, keys: Sequence[bytes], args_for: Callable[[Sequence[bytes]], Args], mode: Mode
) -> Steps[list[tuple[Sequence[bytes], Any]]]:
    """Run a script on as many keys at a time as the server allows. Gives each group with its reply."""
    groups = list(executor.groups(keys))
    replies = yield from executor.send([(group, args_for(group)) for group in groups], mode)
    if any(map(is_cross_slot, replies)):  # It has just turned out to be a sharding proxy.
        groups = [[key] for key in keys]
        replies = yield from executor.send([(group, args_for(group)) for group in groups], mode)
    return list(zip(groups, checked(replies), strict=True))
