"""A writer's marks. While a tag or a key is marked, nothing can be stored under it.

They last from just before the writer's commit until just after it. If the writer dies in between, they lapse.
"""

from collections.abc import Mapping, Sequence

from redis.exceptions import TryAgainError

from django_resicache._core.envelope import new_token
from django_resicache._core.steps import Steps
from django_resicache._redis.executor import PROTECTED_WRITE, Command, Executor, checked
from django_resicache._redis.scripts import Script
from django_resicache._redis.topologies.slots import is_cross_slot

from . import entries, recent
from .names import MARKS
from .tags import END

GUARD = Script(__package__, "guard_tags")

LIFE_MS = 30_000

Guards = Mapping[bytes, str]  # Bulk tags, each with the ids of the columns whose tags the writer ends.


def leave(executor: Executor, keys: Sequence[bytes], tags: Sequence[bytes], guards: Guards, writer: str) -> Steps[None]:
    """End the entries and tags, and mark them."""
    return _send(executor, keys, tags, guards, writer, LIFE_MS)


def lift(executor: Executor, keys: Sequence[bytes], tags: Sequence[bytes], guards: Guards, writer: str) -> Steps[None]:
    """End them again, in case a mark was lost, and lift this writer's marks."""
    return _send(executor, keys, tags, guards, writer, 0)


def _send(
    executor: Executor, keys: Sequence[bytes], tags: Sequence[bytes], guards: Guards, writer: str, life_ms: int
) -> Steps[None]:
    """In one exchange. A key is marked before it is deleted, so that no load can claim it in between."""

    def marking(key_groups: Sequence[Sequence[bytes]], tag_groups: Sequence[Sequence[bytes]]) -> list[Command]:
        args = new_token(), writer, life_ms
        commands = [(group, END([executor.companion(key, MARKS) for key in group], *args)) for group in key_groups]
        commands += [(group, END(group, *args)) for group in tag_groups]
        commands += [((tag,), GUARD([tag], *args, columns)) for tag, columns in guards.items()]
        return recent.noting(tags) + commands

    key_groups = list(executor.groups(keys))
    deletions = [entries.deletion(executor, group) for group in key_groups]
    replies = yield from executor.send(marking(key_groups, list(executor.groups(tags))) + deletions, PROTECTED_WRITE)
    # A slot is migrating, or the server has just turned out to be a sharding proxy. Both take one key at a time.
    if any(isinstance(reply, TryAgainError) or is_cross_slot(reply) for reply in replies):
        singly = marking([[key] for key in keys], [[tag] for tag in tags])
        replies = yield from executor.send(singly, PROTECTED_WRITE)
        if keys:
            yield from entries.delete(executor, keys, PROTECTED_WRITE)
    checked(replies)
