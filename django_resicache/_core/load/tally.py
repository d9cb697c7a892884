"""What one view, fragment, function or model has cost and saved in this process."""

import functools
import re
from collections.abc import Callable, Iterable
from enum import Enum

from .reasons import Reason, is_on_purpose

MOST_NAMES = 500
MOST_NOTES = 40  # Of each topic, for one name, until the reporter makes room.
LONGEST_TEXT = 200
OTHERS = "(others)"  # Stands for the names, or the notes, that found no room.

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")  # A tab also separates the stored fields.
_LONG_WORD = re.compile(r"[0-9A-Za-z]{24,}")
_NUMBER = re.compile(r"(?<![0-9A-Za-z])[0-9]+(?![0-9A-Za-z])")


class Topic(str, Enum):
    """What a note is about."""

    NOT_STORED = "not stored"  # A reason's code and cause.
    VARIES = "varies"  # An item of the request or a fact, and the line of code that read it.
    DEPENDS = "depends"  # A source: see `Tallies`.
    INVALIDATED = "invalidated"  # Likewise.
    CHANGED = "changed"  # The place where a value changed although nothing had invalidated it.


Note = tuple[Topic, str, str]


class Tally:
    """Each call is a miss, or is never cached on purpose, or else is a hit.

    Threads add to it without a lock: a lost count does no harm.
    """

    __slots__ = (
        "_room",
        "_source_of",
        "calls",
        "load_s",
        "loads",
        "misses",
        "name",
        "notes",
        "rechecked",
        "reloaded",
        "size",
        "stores",
        "uncached",
        "verified",
    )

    def __init__(self, name: str, source_of: Callable[[bytes], str]) -> None:
        self.name, self._source_of = name, source_of
        self.calls = self.misses = self.loads = self.stores = self.size = self.verified = self.rechecked = 0
        self.uncached = 0  # Calls that are never cached on purpose.
        self.reloaded = 0  # Hits that waited for a load all the same, and so saved no time.
        self.load_s = 0.0
        self.notes: dict[Note, int] = {}
        self._room = dict.fromkeys(Topic, MOST_NOTES)

    def forget_notes(self) -> None:
        self.notes, self._room = {}, dict.fromkeys(Topic, MOST_NOTES)

    def note_calls(self, count: int) -> None:
        self.calls += count

    def note_no_hit(self, reason: Reason | None) -> None:
        """A call found no value. `reason` says why it stored none either."""
        if reason and is_on_purpose(reason):
            self.uncached += 1
        else:
            self.misses += 1

    def note_reload(self, *, verifies: bool) -> None:
        """A call found a good value, and loaded it again: early, or for `VERIFY`."""
        self.reloaded += 1
        self.verified += verifies

    def note_bypass(self, reason: Reason) -> None:
        """A call went past the cache, so it found nothing and stored nothing."""
        self.note_no_hit(reason)
        self.note_unstored(reason)

    def note_recheck(self) -> None:
        """One of the hits was on an invalidated page, whose queries still gave the same rows."""
        self.rechecked += 1

    def note_load(self, seconds: float, reason: Reason | None) -> None:
        """The time of a 404, for example, says nothing about what a hit saves, so it is left out."""
        if not (reason and is_on_purpose(reason)):
            self.loads += 1
            self.load_s += seconds

    def note_stored(self, size: int) -> None:
        self.stores += 1
        self.size += size

    def note_unstored(self, reason: Reason, count: int = 1) -> None:
        self.note(Topic.NOT_STORED, *reason, count=count)

    def note_tags(self, topic: Topic, tags: Iterable[bytes]) -> None:
        for source in set(map(self._source_of, tags)) - {""}:
            self.note(topic, source)

    def note(self, topic: Topic, subject: str, detail: str = "", *, count: int = 1) -> None:
        if topic is Topic.VARIES:  # A shop may read an item for each product, which would crowd out the rest.
            subject = _NUMBER.sub("*", subject)
        note = topic, _masked(subject), _masked(detail)
        if note not in self.notes:
            if self._room[topic] > 0:
                self._room[topic] -= 1
            else:  # Reasons have few codes, and the code matters more than the cause.
                note = topic, subject if topic is Topic.NOT_STORED else OTHERS, ""
        self.notes[note] = self.notes.get(note, 0) + count


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("?", text[:LONGEST_TEXT])


@functools.lru_cache(maxsize=1024)  # A view that is never stored has the same note at each request.
def _masked(text: str) -> str:
    """A cookie's name, for example, may hold a session id or a token."""
    return printable(_LONG_WORD.sub(lambda word: word[0] if word[0].isalpha() else "*", text))


class Tallies:
    """One alias's. `source_of` reduces a tag to what it stands for, such as "table shop_item"."""

    def __init__(self, source_of: Callable[[bytes], str]) -> None:
        self.source_of = source_of
        self.by_name: dict[tuple[str, str], Tally] = {}

    def of(self, kind: str, label: str) -> Tally:
        """`kind` is "view", "fragment", "function", "model" or "query"."""
        if tally := self.by_name.get((kind, label)):
            return tally
        if len(self.by_name) >= MOST_NAMES:
            label = OTHERS
        return self.by_name.setdefault((kind, label), Tally(f"{kind} {printable(label)}", self.source_of))
