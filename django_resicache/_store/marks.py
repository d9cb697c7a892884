"""A writer's marks. While a tag or a key is marked, nothing that was read from the database can be stored under it.

They last from just before the writer's commit until just after it. If the writer dies in between, they lapse.

A tag's marks are in its own value. A key's are in a companion, and not in its lease, because any write deletes that.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType

from redis.exceptions import TryAgainError

from django_resicache._core.envelope import new_token
from django_resicache._core.steps import Steps
from django_resicache._redis.executor import PROTECTED_WRITE, Command, Executor, checked
from django_resicache._redis.scripts import Script
from django_resicache._redis.topologies.slots import is_cross_slot

from . import entries, recent
from .leases import TAG_LIFE_DURING_LOAD_MS
from .names import MARKS
from .tags import END

HAND_ON = Script(__package__, "hand_on_tags")

LIFE_MS = 30_000

Guards = Mapping[bytes, str]  # Bulk tags, each with the ids of the columns whose tags the writer ends.
Held = Mapping[bytes, bytes]  # For a writer that is itself a load: its tokens of the tags that it ends.
_NONE: Held = MappingProxyType({})


def leave(
    executor: Executor, keys: Sequence[bytes], tags: Sequence[bytes], guards: Guards, writer: str, held: Held = _NONE
) -> Steps[Held]:
    """End the entries and tags, and mark them."""
    return _send(executor, keys, tags, guards, writer, held, LIFE_MS)


def lift(
    executor: Executor, keys: Sequence[bytes], tags: Sequence[bytes], guards: Guards, writer: str, held: Held = _NONE
) -> Steps[Held]:
    """End them again, in case a mark was lost, and lift this writer's marks. Gives the tokens that replace `held`."""
    return _send(executor, keys, tags, guards, writer, held, 0)


def _send(
    executor: Executor,
    keys: Sequence[bytes],
    tags: Sequence[bytes],
    guards: Guards,
    writer: str,
    held: Held,
    life_ms: int,
) -> Steps[Held]:
    """In one exchange. A key is marked before it is deleted, so that no load can claim it in between."""

    def marking(grouped: Callable[[Sequence[bytes]], Iterable[Sequence[bytes]]], token: bytes) -> list[Command]:
        args, others = (token, writer, life_ms), [tag for tag in tags if tag not in held]
        commands: list[Command] = []
        if keys:
            commands += [
                (group, END([executor.companion(key, MARKS) for key in group], *args)) for group in grouped(keys)
            ]
        for group in grouped(list(held)) if held else ():
            commands.append((group, HAND_ON(group, *args, TAG_LIFE_DURING_LOAD_MS, *(held[tag] for tag in group))))
        # The script takes the last keys for the guarded ones. A group keeps this order, and no tag is of both kinds.
        for group in grouped([*others, *guards]):
            commands.append((group, END(group, *args, *[guards[tag] for tag in group if tag in guards])))
        return commands

    token, noting = new_token(), recent.noting(tags)
    commands = marking(executor.groups, token)
    deletions = [entries.deletion(executor, group) for group in executor.groups(keys)] if keys else []
    replies = yield from executor.send([*noting, *commands, *deletions], PROTECTED_WRITE)
    if not any(replies):  # No error, and no token handed on.
        return _NONE
    # A slot is migrating, or the server has just turned out to be a sharding proxy. Both take one key at a time.
    errors = [reply for reply in replies if isinstance(reply, Exception)]
    if any(isinstance(error, TryAgainError) or is_cross_slot(error) for error in errors):
        token = new_token()
        commands = marking(lambda names: [[name] for name in names], token)
        replies = yield from executor.send([*noting, *commands], PROTECTED_WRITE)
        if keys:
            yield from entries.delete(executor, keys, PROTECTED_WRITE)
    return {tag: token for handed_on in checked(replies)[len(noting) :][: len(commands)] for tag in handed_on}
