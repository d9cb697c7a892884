"""A query's key: everything but the data that decides its answer."""

import datetime
import ipaddress
import uuid
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from django_resicache._core.digests import digest

# Two values of these types have the same `repr` only if the database is sent the same.
_PLAIN = frozenset(
    (type(None), bool, int, float, bytes, Decimal, uuid.UUID, datetime.date, datetime.timedelta),
) | {ipaddress.IPv4Address, ipaddress.IPv6Address}
_CLOCK_WORDS = frozenset(("now", "today", "tomorrow", "yesterday"))  # A database may take them for a time.


class _NoKey(Exception):
    pass


def key_for(context: tuple[object, ...], spelled_params: str) -> str:
    return "resicache.query:" + digest(f"({context!r}, {spelled_params})")


def spell(params: Sequence[object]) -> str | None:
    """None if we can't tell what the database makes of a parameter."""
    try:
        return repr([_spelled(value) for value in params])
    except _NoKey:
        return None


def _spelled(value: Any) -> object:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if isinstance(value, str):
        if str.strip(value).lower() in _CLOCK_WORDS:
            raise _NoKey
        return value if kind is str else (kind, str.__repr__(value), str(value))
    if isinstance(value, int):  # A member of an enumeration, or a driver's integer of some width.
        return kind, int.__repr__(value)
    if kind in (datetime.datetime, datetime.time):  # A time zone's `repr` needn't show its offset.
        return kind, value.isoformat()
    if kind in (list, tuple):
        return kind, [_spelled(item) for item in value]
    if kind in (memoryview, bytearray):
        return kind, bytes(value)
    raise _NoKey
