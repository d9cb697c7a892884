"""Takes in one exchange the tokens of all the tables that a view's, function's or fragment's earlier loads read.

A token only has to be older than its data, so it may be taken early. It becomes a dependency when its table is read,
and so a wrong guess adds none.
"""

import functools
import time
from collections.abc import Collection, Hashable, Mapping, Sequence
from weakref import WeakKeyDictionary, WeakSet

from django_resicache._core.load.ports import Unavailable
from django_resicache._core.load.scope import Scope, refuse_all
from django_resicache._dependencies import tokens
from django_resicache._runtime.drivers import run
from django_resicache._runtime.process import Runtime
from django_resicache._store.tags import Taken

FEWEST_TABLES = 3  # With fewer, an exchange for each is as quick, since it brings the rows' tokens too.
MOST_TAGS = 100
MOST_FAMILIES = 1024
USABLE_FOR_S = 0.25  # The older a token, the likelier that a write has ended it, which wastes the load.


class _Habit:
    """What one family's loads have needed of one database. Threads share it, so they iterate only over copies."""

    def __init__(self) -> None:
        self.tables: set[str] = set()
        self.columns_by_tag: dict[bytes, frozenset[str]] = {}


@functools.lru_cache(maxsize=MOST_FAMILIES)
def _habit_of(family: Hashable, alias: str, database: str) -> _Habit:
    return _Habit()


class Expected:
    """One load's early tokens for one database."""

    def __init__(self, runtime: Runtime, habit: _Habit) -> None:
        self._runtime, self._habit = runtime, habit
        self._asked = habit.columns_by_tag.copy() if len(habit.tables) >= FEWEST_TABLES else {}
        self._taken: dict[bytes, Taken] = {}
        self._answered = 0.0

    def take(self, loads: Sequence[Scope]) -> None:
        if not self._asked:
            return
        try:
            tags = {tag: ",".join(columns) for tag, columns in self._asked.items()}
            self._taken = run(self._runtime.store.take_with_ages(tags))
        except Unavailable as error:
            refuse_all(loads, error.reason)
        self._answered = time.monotonic()

    def supply(
        self, loads: Sequence[Scope], table: str, tags: Mapping[bytes, str], witnesses: Collection[bytes]
    ) -> bool:
        """As `tokens.take` for a table's own tags, with no round trip. False if that can't be done for all."""
        needed = {tag: frozenset(filter(None, tags.get(tag, "").split(","))) for tag in (*tags, *witnesses)}
        self._remember(table, needed)
        taken = self._taken
        if time.monotonic() > self._answered + USABLE_FOR_S:
            return False
        if not all(
            tag in taken and taken[tag].token and columns <= self._asked[tag] for tag, columns in needed.items()
        ):
            return False
        tokens.give(self._runtime, loads, taken, tags, witnesses, answered=self._answered)
        return True

    def _remember(self, table: str, needed: Mapping[bytes, frozenset[str]]) -> None:
        habit = self._habit
        if len(habit.columns_by_tag) < MOST_TAGS:
            habit.tables.add(table)
            for tag, columns in needed.items():
                habit.columns_by_tag[tag] = columns.union(habit.columns_by_tag.get(tag, ()))


_by_scope: WeakKeyDictionary[Scope, dict[str, Expected]] = WeakKeyDictionary()
_writers: WeakSet[Scope] = WeakSet()


def tokens_for(runtime: Runtime, loads: Sequence[Scope], database: str) -> Expected | None:
    """Those of the outermost load that has a family. Its first call for a database takes them."""
    scope = next((scope for scope in loads if scope.family is not None and scope.owner is runtime), None)
    if scope is None or scope in _writers:
        return None
    by_database = _by_scope.setdefault(scope, {})
    if database not in by_database:
        by_database[database] = Expected(runtime, _habit_of(scope.family, runtime.events.alias, database))
        by_database[database].take(loads)
    return by_database[database]


def note_write(loads: Sequence[Scope]) -> None:
    """A load's own write may end its early tokens, so from now on it takes each when it needs it."""
    _writers.update(loads)
