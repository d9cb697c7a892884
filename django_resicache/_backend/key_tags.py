"""A bulk call whose keys each have tags of their own, beside the tags that they share."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from django_resicache._core.codec import Codec
from django_resicache._core.envelope import Entry, Tokens
from django_resicache._core.load.ports import Claim, Store, Stored
from django_resicache._core.steps import Steps

from .engine import Engine
from .loader import Recipe

TagsByKey = Mapping[bytes, Sequence[bytes]]


class _Store:
    """Reads each key's tags with it, and takes the tokens of the keys that the call claims."""

    def __init__(self, store: Store, tags_by_key: TagsByKey) -> None:
        self._store, self._tags_by_key = store, tags_by_key
        self._claimed: list[bytes] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def _with_tags_of(self, keys: Sequence[bytes], shared: Sequence[bytes]) -> list[bytes]:
        return list(dict.fromkeys([*shared, *(tag for key in keys for tag in self._tags_by_key[key])]))

    def read(self, keys: Sequence[bytes], tags: Sequence[bytes]) -> Steps[tuple[list[Stored], dict[bytes, bytes]]]:
        return self._store.read(keys, self._with_tags_of(keys, tags))

    def claim(self, claims: Sequence[Claim], holder: bytes) -> Steps[Any]:
        self._claimed = [claim.key for claim in claims]
        return self._store.claim(claims, holder)

    def take_tags(self, tags: Sequence[bytes]) -> Steps[Tokens]:
        return self._store.take_tags(self._with_tags_of(self._claimed, tags))


class _Codec:
    """Seals an entry with only those of the load's tokens that are its own."""

    def __init__(self, codec: Codec, shared: Sequence[bytes], tags_by_key: TagsByKey) -> None:
        self._codec, self._shared, self._tags_by_key = codec, shared, tags_by_key
        self._taken: Tokens = ()
        self._tokens: dict[bytes, bytes] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codec, name)

    def seal(self, key: bytes, entry: Entry) -> bytes:
        if entry.tokens is not self._taken:  # Once for a load, not once for each of its keys.
            self._taken, self._tokens = entry.tokens, dict(entry.tokens)
        tokens = tuple((tag, self._tokens[tag]) for tag in (*self._shared, *self._tags_by_key[key]))
        return self._codec.seal(key, dataclasses.replace(entry, tokens=tokens))


def get_or_set_many(
    cache: Any, tags_by_key: Mapping[str, tuple[str, ...]], recipe: Recipe, timeout: float, shared: tuple[str, ...]
) -> dict[str, Any]:
    """As the backend's method. Each entry is what `get_or_set` would store with the shared tags and then its own.

    At least one tag must be shared, and every call for one of these keys must give it the same tags.
    """
    engine: Engine = copy.copy(cache._engine)
    names = engine.names
    final = {names.key(key): names.tags(tags) for key, tags in tags_by_key.items()}
    runtime: Any = engine.runtime.carrying(recipe.ahead) if recipe.ahead else copy.copy(engine.runtime)
    runtime.store = _Store(runtime.store, final)
    runtime.codec = _Codec(runtime.codec, names.tags(shared), final)
    engine._runtime = runtime
    view = copy.copy(cache)
    view._engine = engine
    # Through the class: a profiler's wrapper on the instance is bound to the original.
    recipe = dataclasses.replace(recipe, ahead=None)
    values: dict[str, Any] = type(cache).get_or_set_many(view, list(tags_by_key), recipe, timeout, tags=shared)
    return values
