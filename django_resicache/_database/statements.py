"""What kind of statement a piece of SQL is, by its first words. A doubt makes it a write."""

import re
from enum import Enum
from typing import NamedTuple

_COMMENTS = r"(?:\s|\(|/\*(?:[^*]|\*(?!/))*\*/|--[^\n]*\n)*"
_NEUTRAL = re.compile(
    r"\s*(?:SAVEPOINT|RELEASE|ROLLBACK|BEGIN|SHOW|PRAGMA|SET\b(?!.*(?:ISOLATION|SNAPSHOT)))", re.I | re.S
)
_READ = re.compile(_COMMENTS + r"(?:SELECT|WITH\b(?!.*\b(?:INSERT|UPDATE|DELETE|MERGE)\b))", re.I | re.S)
_LOCKING = re.compile(r"\bFOR (?:NO KEY |KEY )?(?:UPDATE|SHARE)\b|\bLOCK IN\b|_LOCK\w*\(", re.I)
_SAVEPOINT = re.compile(r"\s*(SAVEPOINT|RELEASE|ROLLBACK TO)(?: SAVEPOINT)? (\S+)", re.I)

UNKNOWN = ""  # Stands for SQL whose text we can't see. It counts as a write to any table.


class Access(Enum):
    NONE = "none"  # It touches no rows, as `SET` and `SAVEPOINT` don't.
    READ = "read"
    WRITE = "write"


class SavepointCommand(NamedTuple):
    verb: str  # "SAVEPOINT", "RELEASE" or "ROLLBACK TO".
    name: str


def access_of(sql: str) -> Access:
    if _NEUTRAL.match(sql):
        return Access.NONE
    return Access.READ if _READ.match(sql) else Access.WRITE


def takes_locks(sql: str) -> bool:
    """For a read. Every write takes locks."""
    return bool(_LOCKING.search(sql))


def savepoint_command(sql: str) -> SavepointCommand | None:
    match = _SAVEPOINT.match(sql)
    return SavepointCommand(match[1].upper(), match[2]) if match else None
