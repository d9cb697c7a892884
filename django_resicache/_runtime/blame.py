"""The reporter's search for the write behind each invalidation. `_core/load/endings.py` says why it is needed."""

import re
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise

from django_resicache._core.digests import digest
from django_resicache._core.load.endings import UNKNOWN, Case, Endings
from django_resicache._core.load.tally import Topic, printable
from django_resicache._core.steps import Steps
from django_resicache._redis.executor import Executor
from django_resicache._store import lately, writes
from django_resicache._store.names import DATA_TAG
from django_resicache._store.sources import ENTRY, source_of
from django_resicache._store.writes import OPEN_FOR_S, Span

HOST = digest(socket.gethostname())[:6]
CLOCK_SLACK_S = 0.1  # By which another host's clock may differ from ours.
MOST_SPANS_SENT = 8  # For one tag, in one report.
MOST_TAGS, MOST_ROW_TAGS = 5000, 4000  # In one report. Rows leave room for their tables' tags, which explain most.

# Any other value is a digest, or text that may be a secret.
_NUMBERED_ROW = re.compile(rb"(?P<table>.*):(?P<pair>(?P<column>\w+)=-?\d{1,20})", re.DOTALL)


class Blame:
    def __init__(self, executor: Executor, endings: Endings) -> None:
        self._executor, self._endings = executor, endings
        self._unsent: dict[bytes, list[Span]] = {}
        self._latest: dict[tuple[str, str], str] = {}

    def report(self, key: bytes) -> Steps[None]:
        """Tell of this process's writes, and count each miss that a known write explains as that write's."""
        self._gather_writes()
        yield from writes.add(self._executor, key, self._unsent)
        self._unsent = {}
        asked_at_s, cases = time.time(), self._endings.cases.copy()
        written = yield from writes.read(self._executor, key, list({tag for case in cases for tag in case.tags}))
        for case in cases:
            self._endings.cases.popleft()
            if not self._settle(case, written) and asked_at_s <= case.found_at_s + OPEN_FOR_S:
                self._endings.cases.append(case)

    def take_latest(self) -> list[lately.Increment]:
        """The time and the row of each write that has been blamed since the last call."""
        latest, self._latest = self._latest, {}
        return [(name, lately.LATEST_WRITE + source, 0, text) for (name, source), text in latest.items()]

    def _gather_writes(self) -> None:
        for noted in (self._endings.writes, self._endings.large_writes):
            for at_s, tags in (noted.popleft() for _ in range(len(noted))):
                for tag, row in _with_rows(tags):
                    if tag in self._unsent or len(self._unsent) < (MOST_ROW_TAGS if b"=" in tag else MOST_TAGS):
                        self._unsent.setdefault(tag, []).append(Span(at_s, at_s, HOST, row))
        self._unsent = {tag: _joined(sorted(spans)) for tag, spans in self._unsent.items()}

    def _settle(self, case: Case, written: Mapping[bytes, list[Span]]) -> bool:
        """Whether its cause is known now."""
        tally, tags = case.tally, case.tags
        causes = {source_of(tag): span for tag in tags for span in written.get(tag, ())[::-1] if _explains(span, case)}
        causes.pop("", None)
        # Such a tag ends with its value, for whatever reason, so this blames no write.
        is_inner_value = bool(tags) and all(source_of(tag) == ENTRY for tag in tags)
        if not (causes or is_inner_value):
            return False
        tally.note(Topic.INVALIDATED, UNKNOWN, count=-1)
        for source in causes or [ENTRY]:
            tally.note(Topic.INVALIDATED, source)
        for source, write in causes.items():
            self._latest[tally.name, printable(source)] = f"{write.last_s} {write.row}"
        return True


def _explains(span: Span, case: Case) -> bool:
    slack_s = 0 if span.host == HOST else CLOCK_SLACK_S
    return span.last_s + slack_s >= case.stood_at_s and span.first_s - slack_s <= case.found_at_s


def _joined(spans: list[Span]) -> list[Span]:
    """A busy tag's spans are joined across all but their longest pauses, which bounds its record."""
    if len(spans) <= MOST_SPANS_SENT:
        return spans
    longest = sorted(range(1, len(spans)), key=lambda at: spans[at - 1].last_s - spans[at].first_s)
    cuts = [0, *sorted(longest[: MOST_SPANS_SENT - 1]), len(spans)]
    return [spans[end - 1]._replace(first_s=spans[start].first_s) for start, end in pairwise(cuts)]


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
