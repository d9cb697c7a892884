"""Makes a page or a fragment end with the keys that it reads by exact calls, such as `get`.

Each such read takes the key's tag in the same script, so it costs no extra round trip. Every write ends that tag, and
so does a fill. An expiry ends nothing, so the load's deadline is brought forward to it.

A fill ends the tag only if such a read has flagged it. A load takes the same tag before an inner `get_or_set`, whose
fill must not end that load.
"""

from collections.abc import Collection, Mapping, Sequence

from django_resicache._core.envelope import BEHIND_MARK, Entry
from django_resicache._core.load.exemption import counting_scopes
from django_resicache._core.load.ports import Unavailable
from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.scope import Scope, alias_prefix, hand_up, refuse_all, running_scopes
from django_resicache._core.steps import Steps
from django_resicache._runtime.process import Runtime
from django_resicache._store.leases import Followed
from django_resicache._store.names import KEY_TAG

from . import tokens


def followers() -> list[Scope]:
    """The loads that must end with a key that is read now. What a function reads for itself ends with its timeout."""
    loads = counting_scopes()
    if not loads:
        return []
    reader = loads[-1]
    if not (reader.is_middleware_page or (reader.tracked and (reader.is_page or reader.is_fragment))):
        return []
    return [scope for scope in loads if scope.has_all_tokens]


def refuse_for_has_key() -> None:
    """The middleware's pages are left out. They count it as a service, which a rule may allow."""
    loads = [scope for scope in followers() if not scope.is_middleware_page]
    refuse_all(loads, Reason("unknown-source", "has_key found no value, and may be asking about a lock"))


def read(runtime: Runtime, loads: Sequence[Scope], keys: Sequence[bytes]) -> Steps[list[Followed] | None]:
    """None if the keys can't be followed. The loads are then refused, and the caller makes its usual read."""
    if len(keys) > tokens.MOST_TOKENS:
        refuse_all(loads, Reason("too-many", "keys"))
        return None
    try:
        return (yield from runtime.store.read_and_follow(keys))
    except Unavailable as error:
        refuse_all(loads, error.reason)
        return None


def depend_on(
    runtime: Runtime, loads: Sequence[Scope], found: Sequence[Followed], entries: Mapping[bytes, Entry]
) -> Steps[None]:
    """`entries` are those that the reader was given. Whatever would invalidate one of them must end the loads too."""
    for followed in found:
        hand_up(loads, runtime, ((followed.tag, followed.token),))
        for scope in loads if followed.stored.key in entries else ():
            if scope.found_key_tags is not None:
                scope.found_key_tags.add(alias_prefix(runtime) + followed.tag)
        if followed.stored.ttl_ms >= 0:
            for scope in loads:
                scope.deadline.end_in(followed.stored.ttl_ms / 1000, followed.stored.key)
    for entry in entries.values():
        hand_up(loads, runtime, entry.tokens)
        if entry.flags & BEHIND_MARK:
            refuse_all(loads, Reason("marked"))
    yield from tokens.keep_bounded(loads)


def note_written(runtime: Runtime, keys: Collection[bytes]) -> None:
    """A page that may write to the cache stops following a value that it overwrites, as a throttle does.

    A key that it found absent is another matter. It is filling that one, and the next render must follow it.
    """
    for scope in running_scopes():
        if scope.found_key_tags:
            tags = {alias_prefix(runtime) + runtime.executor.companion(key, KEY_TAG) for key in keys}
            for tag in tags & scope.found_key_tags:
                scope.tokens.pop(tag, None)
