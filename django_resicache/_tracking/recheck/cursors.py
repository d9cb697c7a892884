"""Sees the rows that the site fetches from one of Django's cursors. The site gets just what it would without us."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

MOST_ROWS = 2000  # Of one statement.

_FETCHED = "resicache_fetched"
_MUTABLE = frozenset((list, dict, bytearray))
_TELL_OF_OTHER_ROWS = frozenset(("rowcount", "statusmessage", "pgresult", "scroll", "nextset"))


@dataclass(slots=True)
class Fetched:
    """What the site has seen of one statement's result, which may be only the first rows."""

    columns: list[str] | None = None  # None until it fetches.
    rows: list[Any] = field(default_factory=list)
    is_spoiled: bool = False  # It has seen more than `rows` holds.

    def add(self, driver_cursor: Any, rows: Sequence[Any]) -> None:
        if self.is_spoiled or len(self.rows) + len(rows) > MOST_ROWS:
            self.spoil()
            return
        try:
            if self.columns is None:
                self.columns = column_names(driver_cursor)
            if not set(map(type, rows)) <= {tuple}:
                self.spoil()
            elif _MUTABLE.isdisjoint(map(type, chain.from_iterable(rows))):
                self.rows += rows
            else:  # The view may change an array or a JSON value in place.
                self.rows += copy.deepcopy(rows)
        except Exception:
            self.spoil()

    def spoil(self) -> None:
        self.is_spoiled, self.rows = True, []


def column_names(driver_cursor: Any) -> list[str]:
    """In psycopg 3, each read of `description` builds an object for every column, which is slow."""
    if (result := getattr(driver_cursor, "pgresult", None)) is not None:
        return [result.fname(place).decode(errors="surrogateescape") for place in range(result.nfields)]
    return [column[0] for column in driver_cursor.description]


def watch(cursor: Any, fetched: Fetched) -> None:
    """Add what is fetched from this cursor to `fetched`, until it runs another statement."""
    if _FETCHED not in vars(cursor):
        cursor.__class__ = _watching_class(cursor.__class__)
    vars(cursor)[_FETCHED] = fetched


@functools.lru_cache(maxsize=64)
def _watching_class(wrapper_class: Any) -> type:
    def original(cursor: Any, name: str) -> Any:
        if hasattr(wrapper_class, name):
            return functools.partial(getattr(wrapper_class, name), cursor)
        return wrapper_class.__getattr__(cursor, name)

    def fetching(name: str) -> Callable[..., Any]:
        def fetch(cursor: Any, *args: Any, **kwargs: Any) -> Any:
            fetched = vars(cursor)[_FETCHED]
            try:
                found = original(cursor, name)(*args, **kwargs)
            except BaseException:
                fetched.spoil()
                raise
            rows = found if name != "fetchone" else () if found is None else (found,)
            fetched.add(cursor.cursor, rows)
            return found

        return fetch

    def executing(name: str) -> Callable[..., Any]:
        def execute(cursor: Any, *args: Any, **kwargs: Any) -> Any:
            vars(cursor)[_FETCHED] = Fetched(is_spoiled=True)
            return original(cursor, name)(*args, **kwargs)

        return execute

    def iterate(cursor: Any) -> Iterator[Any]:
        fetched = vars(cursor)[_FETCHED]
        fetched.add(cursor.cursor, ())
        for row in wrapper_class.__iter__(cursor):
            fetched.add(cursor.cursor, (row,))
            yield row

    def get_attribute(cursor: Any, name: str) -> Any:
        if name in _TELL_OF_OTHER_ROWS:
            vars(cursor)[_FETCHED].spoil()
        return wrapper_class.__getattr__(cursor, name)

    methods = {name: fetching(name) for name in ("fetchone", "fetchmany", "fetchall")}
    methods |= {name: executing(name) for name in ("execute", "executemany")}
    methods |= {"__iter__": iterate, "__getattr__": get_attribute}
    return type(wrapper_class.__name__, (wrapper_class,), {"__slots__": (), **methods})
