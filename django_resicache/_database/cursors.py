"""The cursor methods that run SQL without passing Django's execute wrappers."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from django_resicache._core.memo import Memo

from .sql import UNSEEN, Statement, classify, classify_sent

UNWRAPPED_METHODS = ("callproc", "copy", "copy_expert", "copy_from", "executescript", "stream")

Watch = Callable[[Any, Statement], AbstractContextManager[None]]  # Takes a connection and a statement.

_classes: Memo[tuple[object, ...], type] = Memo(64)


def watch_unwrapped_calls(cursor: Any, watch: Watch) -> None:
    """Make one of Django's cursor wrappers run each of those methods' statements inside `watch`."""
    kind = cursor.__class__, type(cursor.cursor), type(cursor.db), watch  # A tracer has one class for every driver.
    if (watching := _classes.get(kind)) is None:
        watching = _classes[kind] = _watching_class(cursor, watch)
    cursor.__class__ = watching


def _watching_class(cursor: Any, watch: Watch) -> type:
    wrapper_class = cursor.__class__
    # Only those that the driver has: sites tell psycopg 2 from 3 by them.
    names = [name for name in UNWRAPPED_METHODS if hasattr(cursor.cursor, name)]
    methods = {name: _watching(wrapper_class, name, watch) for name in names}
    return type(wrapper_class.__name__, (wrapper_class,), {"__slots__": (), **methods})


def _watching(wrapper_class: type, name: str, watch: Watch) -> Callable[..., Any]:
    def original(cursor: Any) -> Any:
        if hasattr(wrapper_class, name):
            return functools.partial(getattr(wrapper_class, name), cursor)
        return getattr(cursor.cursor, name)

    def call(cursor: Any, *args: Any, **kwargs: Any) -> Any:
        with watch(cursor.db, _statement(name, cursor, args, kwargs)):
            return original(cursor)(*args, **kwargs)

    # The statements of these two go on after the call has returned.
    @contextmanager
    def copy(cursor: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with watch(cursor.db, _statement(name, cursor, args, kwargs)), original(cursor)(*args, **kwargs) as transfer:
            yield transfer

    def stream(cursor: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with watch(cursor.db, _statement(name, cursor, args, kwargs)):
            yield from original(cursor)(*args, **kwargs)

    methods: dict[str, Callable[..., Any]] = {"copy": copy, "stream": stream}
    return methods.get(name, call)


def _statement(name: str, cursor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Statement:
    if name in ("callproc", "executescript"):
        return UNSEEN
    if name == "copy_from":
        return classify(f'COPY "{args[1] if len(args) > 1 else kwargs.get("table")}" FROM STDIN')
    given = args[0] if args else kwargs.get("statement") or kwargs.get("query") or kwargs.get("sql")
    return classify_sent(given, cursor.db)
