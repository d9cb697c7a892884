"""What the callers and the faults did, and when. All times are `time.monotonic()`, which processes share."""

import os
import struct
from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    READ_LOADED = 0  # A protected call gave a value that a loader made.
    READ_WRITTEN = 1  # It gave one that `set` wrote.
    SET = 2
    DELETE = 3
    INVALIDATE = 4
    INVALIDATE_TAGS = 5
    DELETE_PATTERN = 6
    INCR = 7
    RAISED = 8  # A call that must not raise in an outage did.
    REJECTED = 9  # A call reported a wrong password.
    WRONG_VALUE = 10  # Another row's value, or none.


class Event(NamedTuple):
    """One call's dealings with one row."""

    kind: int
    process: int
    row: int
    began: float
    ended: float
    acknowledged: bool = True
    version: float = 0  # Read or written. For `incr` it is the result, and `row` is the attempts on that counter.


class Fault(NamedTuple):
    name: str
    began: float
    healed: float


_RECORD = struct.Struct("<BIIdd?d")


class Recorder:
    """Unbuffered, so that a killed process leaves all its finished calls behind."""

    def __init__(self, folder):
        self._process = os.getpid()
        self._file = os.open(folder / f"{self._process}.events", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def record(self, kind, row, began, ended, acknowledged=True, version=0):
        os.write(self._file, _RECORD.pack(kind, self._process, row, began, ended, acknowledged, version))


class Recorded:
    """A folder's events. It can be iterated more than once."""

    def __init__(self, folder):
        self._paths = sorted(folder.glob("*.events"))

    def __iter__(self):
        for path in self._paths:
            data = path.read_bytes()
            yield from map(Event._make, _RECORD.iter_unpack(data[: len(data) - len(data) % _RECORD.size]))
