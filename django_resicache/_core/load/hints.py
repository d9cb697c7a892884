"""Remembers which tags each entry had, so that a hit can read them with the entry, in one round trip."""

from collections.abc import Sequence

from django_resicache._core.envelope import FOREIGN, Tokens

MOST_TAGS = 200_000  # In all.


class TagHints:
    """One alias's, in one process. A wrong or missing hint only costs a second round trip."""

    def __init__(self) -> None:
        self.by_key: dict[bytes, tuple[bytes, ...]] = {}
        self._tags: dict[bytes, bytes] = {}  # Entries have many tags in common. This keeps one copy of each.
        self._added = 0

    def note(self, key: bytes, tokens: Tokens, named_by_call: Sequence[bytes]) -> None:
        if len(tokens) <= len(named_by_call):
            self.by_key.pop(key, None)
            return
        tags = tuple(tag for tag, _ in tokens if not tag.startswith(FOREIGN))
        if self.by_key.get(key) == tags:
            return
        self._added += len(tags) + 1
        if self._added > MOST_TAGS:
            self.by_key.clear()
            self._tags.clear()
            self._added = 0
        self.by_key[key] = tuple(self._tags.setdefault(tag, tag) for tag in tags)
