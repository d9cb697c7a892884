"""The reporter's search for the write behind each invalidation. `_core/load/endings.py` says why it is needed."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from django_resicache._core.load.endings import CLOCK_SLACK_S, UNKNOWN, Case, Endings
from django_resicache._core.load.tally import Tally, Topic, printable
from django_resicache._core.steps import Steps
from django_resicache._redis.executor import Executor
from django_resicache._store import lately, writes
from django_resicache._store.names import DATA_TAG
from django_resicache._store.sources import ENTRY, source_of
from django_resicache._store.writes import Written

OPEN_FOR_S = 15.0  # Every writer has reported by then, unless it was killed.
MOST_TAGS, MOST_ROW_TAGS = 5000, 4000  # In one report. Rows leave room for their tables' tags, which explain most.

# Any other value is a digest, or text that may be a secret.
_NUMBERED_ROW = re.compile(rb"(?P<table>.*):(?P<pair>(?P<column>\w+)=-?\d{1,20})", re.DOTALL)


class Blame:
    def __init__(self, executor: Executor, endings: Endings) -> None:
        self._executor, self._endings = executor, endings
        self._unsent: dict[bytes, Written] = {}
        self._latest: dict[tuple[str, str], str] = {}

    def report(self, key: bytes) -> Steps[None]:
        """Tell of this process's writes, and count each miss that a known write explains as that write's."""
        self._gather_writes()
        yield from writes.add(self._executor, key, self._unsent)
        self._unsent = {}
        asked_at_s, cases = time.time(), self._endings.cases.copy()
        written = yield from writes.read(self._executor, key, list({tag for _, tags in cases for tag in tags}))
        for (tally, tags), case in cases.items():
            if self._settle(tally, tags, case, written) or asked_at_s > case.found_at_s + OPEN_FOR_S:
                del self._endings.cases[tally, tags]

    def take_latest(self) -> list[lately.Increment]:
        """The time and the row of each write that has been blamed since the last call."""
        latest, self._latest = self._latest, {}
        return [(name, lately.LATEST_WRITE + source, 0, text) for (name, source), text in latest.items()]

    def _gather_writes(self) -> None:
        for noted in (self._endings.writes, self._endings.large_writes):
            for at_s, tags in (noted.popleft() for _ in range(len(noted))):
                for tag, row in _with_rows(tags):
                    if earlier := self._unsent.get(tag):
                        self._unsent[tag] = Written(min(earlier.first_s, at_s), max(earlier.last_s, at_s), row)
                    elif len(self._unsent) < (MOST_ROW_TAGS if b"=" in tag else MOST_TAGS):
                        self._unsent[tag] = Written(at_s, at_s, row)

    def _settle(self, tally: Tally, tags: Collection[bytes], case: Case, written: Mapping[bytes, Written]) -> bool:
        """Whether its cause is known now."""
        causes = {source_of(tag): written[tag] for tag in tags if tag in written and _explains(written[tag], case)}
        causes.pop("", None)
        # Such a tag ends with its value, for whatever reason, so this blames no write.
        is_inner_value = bool(tags) and all(source_of(tag) == ENTRY for tag in tags)
        if not (causes or is_inner_value):
            return False
        tally.note(Topic.INVALIDATED, UNKNOWN, count=-case.count)
        for source in causes or [ENTRY]:
            tally.note(Topic.INVALIDATED, source, count=case.count)
        for source, write in causes.items():
            self._latest[tally.name, printable(source)] = f"{write.last_s} {write.row}"
        return True


def _explains(write: Written, case: Case) -> bool:
    """The record drops fractions of a millisecond, so it may make a write seem earlier than it was."""
    return write.last_s + 0.001 >= case.stood_at_s and write.first_s <= case.found_at_s + CLOCK_SLACK_S


def _with_rows(tags: Collection[bytes]) -> Iterator[tuple[bytes, str]]:
    """Each of one commit's tags, with what is known of its row: the columns that had one number in the whole commit."""
    numbered = {tag: match for tag in tags if DATA_TAG in tag and (match := _NUMBERED_ROW.fullmatch(tag))}
    values = Counter((match["table"], match["column"]) for match in numbered.values())
    by_table = defaultdict(list)
    for match in numbered.values():
        if values[match["table"], match["column"]] == 1:
            by_table[match["table"]].append(match["pair"])
    for tag in tags:
        pairs = {*by_table.get(tag.rpartition(b":")[0], ()), *([numbered[tag]["pair"]] if tag in numbered else ())}
        yield tag, b",".join(sorted(pairs)).decode()
