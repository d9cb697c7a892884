"""Keeps failed calls from holding their values in memory.

An error holds its traceback's frames, and a frame holds its callers and their arguments. If any of those frames also
holds the error, as several of redis-py's do, only the cycle collector can free them. It runs by the number of objects
and not by their size, so in an outage the values of thousands of failed calls would pile up.
"""

import copy
from collections.abc import Iterator
from types import TracebackType
from typing import TypeVar

E = TypeVar("E", bound=BaseException)

_TRANSPORT_MODULES = ("redis.", "asyncio.", "django_resicache._redis.", "django_resicache._store.")


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that led to it. Not one that the site's own code was handling when it made the call."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        seen.append(cause)
        yield cause
        if cause.__cause__ is None and not _was_handled_in_transport(cause.__context__):
            return
        cause = cause.__cause__ or cause.__context__


def _was_handled_in_transport(error: BaseException | None) -> bool:
    if error is None:
        return False
    return error.__traceback__ is None or _module_of(error.__traceback__).startswith(_TRANSPORT_MODULES)


def _module_of(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__"))


def without_frames(error: E) -> E:
    """For an error that a connection raised. Its message and its causes say all that the frames would."""
    for cause in causes(error):
        cause.__traceback__ = None
    return error


def without_frames_of(package: str, error: E) -> E:
    """For an error on its way to the caller. The frames of a loader, and of other code of the site's, stay."""
    entries = []
    entry = error.__traceback__
    while entry is not None:
        if not _module_of(entry).startswith(package + "."):
            entries.append(entry)
        entry = entry.tb_next
    kept = None
    for entry in reversed(entries):
        kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return error.with_traceback(kept)


def copy_of(error: E) -> E:
    """For raising an error that is kept or shared, which would otherwise collect each caller's frames."""
    duplicate = copy.copy(error)
    duplicate.__cause__ = error.__cause__
    if not error.__suppress_context__ and _was_handled_in_transport(error.__context__):
        duplicate.__cause__ = error.__context__
    return duplicate
