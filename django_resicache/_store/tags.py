"""A tag is a key that holds a random token. Entries record the token, and are dead once it differs or is gone.

lua/tag_value.lua has the layout of a tag's value.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from django_resicache._core.envelope import FOREIGN, TOKEN_SIZE, Tokens, new_token
from django_resicache._core.steps import Steps
from django_resicache._redis.executor import BATCH, Command, Executor, Mode, checked
from django_resicache._redis.scripts import Args, Script
from django_resicache._redis.topologies.slots import is_cross_slot

from . import recent
from .entries import get_many

TAKE = Script(__package__, "take_tags")
END = Script(__package__, "end_tags")

MARGIN_MS = 500  # By which a tag outlives its entries, which are written a moment later.


class OtherAliases:
    """An entry can depend on another alias's tags. The runtime, which knows the aliases, replaces `find`."""

    find: Callable[[str], Executor | None] = staticmethod(lambda alias: None)


other_aliases = OtherAliases()


def tag_ttl_ms(ttl_ms: int) -> int:
    """The TTL for the tag of an entry with this one. For both, 0 is no expiry."""
    return ttl_ms + MARGIN_MS if ttl_ms else 0


def _by_alias(own: Executor, names: Sequence[bytes]) -> Iterator[tuple[Executor, dict[bytes, bytes]]]:
    """Each alias's executor, with the stored name of each of its tags. An alias that is gone has none."""
    by_alias: dict[bytes | None, dict[bytes, bytes]] = defaultdict(dict)
    for name in names:
        if name.startswith(FOREIGN):
            _, alias, tag = name.split(FOREIGN, 2)
            by_alias[alias][tag] = name
        else:
            by_alias[None][name] = name
    for owner, tags in by_alias.items():
        if executor := own if owner is None else other_aliases.find(owner.decode()):
            yield executor, tags


def fit_in_one_script(executor: Executor, names: Sequence[bytes]) -> bool:
    """Whether they are few, of this alias and on one server, as far as is known. A proxy may yet refuse them."""
    if len(names) > BATCH or any(name.startswith(FOREIGN) for name in names):
        return False
    return len(next(executor.groups(names), ())) == len(names)


def read(executor: Executor, names: Sequence[bytes], mode: Mode) -> Steps[dict[bytes, bytes]]:
    """Each tag's value, which starts with its token. It is empty if the tag is absent."""
    values = dict.fromkeys(names, b"")
    for via, tags in _by_alias(executor, names):
        for tag, value in (yield from get_many(via, list(tags), mode)).items():
            values[tags[tag]] = value or b""
    return values


class Taken(NamedTuple):
    token: bytes  # Empty if the tag is marked.
    age_ms: int  # 0 but for data tags.


def take_with_ages(
    executor: Executor, tags: Mapping[bytes, str], ttl_ms: int, mode: Mode, *, create: bool = True
) -> Steps[dict[bytes, Taken]]:
    """`tags` has, for a table's bulk tag, the ids of the columns that the reader relies on, with commas between."""
    new, has_columns = new_token() if create else b"", any(tags.values())

    def script(group: Sequence[bytes]) -> Args:
        return TAKE(group, tag_ttl_ms(ttl_ms), new, *(tags[tag] for tag in group if has_columns))

    return {
        tag: Taken(reply[:TOKEN_SIZE], int(reply[TOKEN_SIZE:] or 0))
        for group, replies in (yield from run_on_groups(executor, list(tags), script, mode))
        for tag, reply in zip(group, replies, strict=True)
    }


def take(executor: Executor, tags: Sequence[bytes], ttl_ms: int, mode: Mode) -> Steps[Tokens]:
    """The tags' tokens. A tag that is absent is created. One that is marked gives an empty token."""
    taken = yield from take_with_ages(executor, dict.fromkeys(tags, ""), ttl_ms, mode)
    return tuple((tag, taken[tag].token) for tag in tags)


def cover(executor: Executor, tokens: Tokens, ttl_ms: int, mode: Mode) -> Steps[set[bytes]]:
    """Make the tags outlast an entry with this TTL. Gives those that have been invalidated, and creates none."""
    found: dict[bytes, bytes] = {}
    for via, tags in _by_alias(executor, [name for name, _ in tokens]):
        taken = yield from take_with_ages(via, dict.fromkeys(tags, ""), ttl_ms, mode, create=False)
        found |= {tags[tag]: token for tag, (token, _) in taken.items()}
    return {name for name, token in tokens if not token or found.get(name) != token}


def invalidate(executor: Executor, tags: Sequence[bytes], mode: Mode) -> Steps[None]:
    """Marks stay: their writers have yet to commit."""
    yield from run_on_groups(
        executor, tags, lambda group: END(group, new_token(), b"", 0), mode, first=recent.noting(tags)
    )


def run_on_groups(
    executor: Executor,
    keys: Sequence[bytes],
    args_for: Callable[[Sequence[bytes]], Args],
    mode: Mode,
    *,
    first: Sequence[Command] = (),
) -> Steps[list[tuple[Sequence[bytes], Any]]]:
    """Run a script on as many keys at a time as the server allows. Gives each group with its reply.

    `first` are commands to send ahead, in the same exchange.
    """
    groups = list(executor.groups(keys))
    replies = yield from executor.send([*first, *((group, args_for(group)) for group in groups)], mode)
    if any(map(is_cross_slot, replies)):  # It has just turned out to be a sharding proxy.
        groups = [[key] for key in keys]
        replies = yield from executor.send([*first, *((group, args_for(group)) for group in groups)], mode)
    return list(zip(groups, checked(replies)[len(first) :], strict=True))
