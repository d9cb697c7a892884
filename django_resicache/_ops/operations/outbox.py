"""What waits in each database's outbox."""

from dataclasses import dataclass
from typing import Literal

from django.db import Error

from django_resicache._delivery.outbox import databases

from .keyspace import Keyspace


@dataclass(frozen=True, slots=True)
class OutboxSize:
    """`depth` counts invalidations, and `age_s` is the oldest one's. Both are None unless the status is "ok"."""

    database: str
    status: Literal["ok", "no table", "unreachable"]
    depth: int | None = None
    age_s: float | None = None


def sizes(keyspace: Keyspace) -> list[OutboxSize]:
    """One for each database that may hold an outbox. It needs no Redis."""
    runtime = keyspace.runtime
    if runtime.outbox is None or databases.is_testing():
        return []
    return [_size(database, runtime.events.alias) for database in databases.aliases()]


def _size(database: str, cache_alias: str) -> OutboxSize:
    try:
        with databases.open_table(database, cache_alias) as table:
            if table is None:
                return OutboxSize(database, "no table")
            depth = table.depth()
    except Error:
        return OutboxSize(database, "unreachable")
    return OutboxSize(database, "ok", depth=depth.invalidations, age_s=depth.age_s)
