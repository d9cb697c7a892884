"""The cursor methods that run SQL without passing Django's execute wrappers."""

import functools
from collections.abc import Callable
from typing import Any

UNWRAPPED_METHODS = ("callproc", "copy", "copy_expert", "copy_from", "executescript", "stream")


def report_unwrapped_calls(cursor: Any, report: Callable[[Any], None]) -> None:
    """Make one of Django's cursor wrappers call `report(connection)` before each of those methods."""
    # Only those that the driver has: sites tell psycopg 2 from 3 by them.
    names = tuple(name for name in UNWRAPPED_METHODS if hasattr(cursor.cursor, name))
    cursor.__class__ = _reporting_class(cursor.__class__, names, report)


@functools.lru_cache(maxsize=64)
def _reporting_class(wrapper_class: type, names: tuple[str, ...], report: Callable[[Any], None]) -> type:
    methods = {name: _reporting(wrapper_class, name, report) for name in names}
    return type(wrapper_class.__name__, (wrapper_class,), {"__slots__": (), **methods})


def _reporting(wrapper_class: type, name: str, report: Callable[[Any], None]) -> Callable[..., Any]:
    def method(cursor: Any, *args: Any, **kwargs: Any) -> Any:
        report(cursor.db)
        if hasattr(wrapper_class, name):
            return getattr(wrapper_class, name)(cursor, *args, **kwargs)
        return getattr(cursor.cursor, name)(*args, **kwargs)

    return method
