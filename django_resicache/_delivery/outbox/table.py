"""The outbox's SQL.

It runs on the driver's own cursor. The ORM could not name the table's schema, and Django's cursor would pass the
execute wrappers, from inside which we may have been called.
"""

import time
import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any, NamedTuple

from django.db import Error, OperationalError

from django_resicache._database import questions
from django_resicache._database.vendors import vendor_of
from django_resicache._delivery.journal.pending import PendingInvalidation
from django_resicache._redis.executor import batches

from . import rows
from .model import Outbox

_TABLE = Outbox._meta.db_table
_CLOCK_RESOLUTION_S = 0.001  # SQLite's, which is the coarsest.


class OutboxDepth(NamedTuple):
    """How many invalidations wait, and since when by `time.monotonic`."""

    invalidations: int = 0
    oldest_s: float | None = None

    @property
    def age_s(self) -> float:
        return 0.0 if self.oldest_s is None else max(0.0, time.monotonic() - self.oldest_s)


class OutboxTable:
    """One cache alias's rows, through one open connection. Its methods raise Django's database errors."""

    def __init__(self, connection: Any, name: str, cache_alias: str) -> None:
        self._connection, self._name, self._cache_alias = connection, name.replace("%", "%%"), cache_alias

    @classmethod
    def find(cls, connection: Any, cache_alias: str) -> "OutboxTable | None":
        found = questions.send(connection, vendor_of(connection).find_outbox_sql, [_TABLE])
        return cls(connection, found[0][0], cache_alias) if found else None

    @cached_property
    def _clock(self) -> rows.Clock:
        asked_s = time.monotonic()
        ((now_s,),) = questions.send(self._connection, vendor_of(self._connection).unix_time_sql)
        half_trip_s = (time.monotonic() - asked_s) / 2
        return rows.Clock(ahead_s=float(now_s) - asked_s - half_trip_s, margin_s=half_trip_s + _CLOCK_RESOLUTION_S)

    def _run(self, sql: str, params: Sequence[object]) -> list[Any]:
        return questions.send(self._connection, sql.format(table=self._name), params)

    def insert(self, invalidations: Sequence[PendingInvalidation]) -> None:
        sql = "INSERT INTO {table} (id, cache_alias, saved_at_s, size, invalidations) VALUES (%s, %s, %s, %s, %s)"
        now_s = self._clock.ahead_s + time.monotonic()
        for batch in batches(invalidations):
            self._run(sql, [uuid.uuid4().hex, self._cache_alias, now_s, len(batch), rows.encode(batch, self._clock)])

    def read(self) -> dict[str, list[PendingInvalidation]]:
        """By row id, oldest first."""
        sql = "SELECT id, invalidations FROM {table} WHERE cache_alias = %s ORDER BY saved_at_s"
        return {row_id: rows.decode(text, self._clock) for row_id, text in self._run(sql, [self._cache_alias])}

    def delete(self, row_ids: Sequence[str]) -> None:
        """By id, never by time: a row that was saved earlier may be committed later."""
        for batch in batches(row_ids):
            self._run("DELETE FROM {table} WHERE id IN (" + ", ".join(["%s"] * len(batch)) + ")", batch)

    def depth(self) -> OutboxDepth:
        sql = "SELECT SUM(size), MIN(saved_at_s) FROM {table} WHERE cache_alias = %s"
        ((size, saved_at_s),) = self._run(sql, [self._cache_alias])
        return OutboxDepth(int(size), saved_at_s - self._clock.ahead_s) if size else OutboxDepth()


def insert_beside_writes(
    connection: Any, cache_alias: str, invalidations: Sequence[PendingInvalidation]
) -> bool | Error:
    """Insert on the site's own connection, in its transaction if it has one. False if there is no table.

    An error that left the transaction as it was is returned. One is raised only if the transaction is lost, as after
    MySQL's deadlock: its commit would then seem to succeed.
    """
    connection.ensure_connection()
    if not questions.is_ready(connection):
        return OperationalError("Its connection is in a failed transaction, a COPY or a pipeline.")
    try:
        with questions.savepoint(connection) if questions.is_in_transaction(connection) else nullcontext():
            if table := OutboxTable.find(connection, cache_alias):
                table.insert(invalidations)
    except questions.TransactionLost:
        raise
    except Error as error:
        return error.with_traceback(None)
    return table is not None
