"""A tag is a key that holds a random token. Entries record the token, and are dead once it differs or is gone."""

from collections.abc import Sequence
from typing import Any

from django_resicache._core.envelope import Tokens, new_token
from django_resicache._core.steps import Steps
from django_resicache._redis.executor import Command, Executor, Mode, checked
from django_resicache._redis.scripts import Script

from .entries import get_many

TAG = Script(__package__, "tag")

MARGIN_MS = 500  # By which a tag outlives its entries, which are written a moment later.


def _tag_ttl_ms(ttl_ms: int) -> int:
    """The TTL for the tag of an entry with this one. For both, 0 is no expiry."""
    return ttl_ms + MARGIN_MS if ttl_ms else 0


def read(executor: Executor, tags: Sequence[bytes], mode: Mode) -> Steps[dict[bytes, bytes]]:
    """Each tag's token, which is empty if the tag is absent."""
    if not tags:
        return {}
    return {tag: token or b"" for tag, token in (yield from get_many(executor, tags, mode)).items()}


def take(executor: Executor, tags: Sequence[bytes], ttl_ms: int, mode: Mode) -> Steps[Tokens]:
    """The tags' tokens. A tag that is absent is created."""
    commands = [((tag,), TAG([tag], _tag_ttl_ms(ttl_ms), new_token())) for tag in tags]
    return tuple(zip(tags, checked((yield from executor.send(commands, mode))), strict=True))


def extension(tokens: Tokens, ttl_ms: int) -> list[Command]:
    """Commands that make the tags outlast this TTL. They create no tag: that would revive invalidated entries."""
    return [((tag,), TAG([tag], _tag_ttl_ms(ttl_ms), b"")) for tag, _ in tokens]


def cover(executor: Executor, tokens: Tokens, ttl_ms: int, mode: Mode) -> Steps[bool]:
    """Make the tags outlast an entry with this TTL. False if one has been invalidated."""
    found: list[Any] = checked((yield from executor.send(extension(tokens, ttl_ms), mode)))
    return found == [token for _, token in tokens]


def invalidate(executor: Executor, tags: Sequence[bytes], mode: Mode) -> Steps[None]:
    checked((yield from executor.send([((tag,), (b"DEL", tag)) for tag in tags], mode)))
