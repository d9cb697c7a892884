"""Write-through: loads rows again as soon as their write is committed.

It reads the committed row. Storing the saved instance would let the slower of two writers leave the older row.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from django_resicache._aliases import engine_for_feature
from django_resicache._database import hooks
from django_resicache._database.transactions import TransactionState
from django_resicache._models.cached_models import Table
from django_resicache._tracking.writes.write import Write

from .reading import Reader

MOST_REREAD = 500  # Rows of one statement that write-through loads again.


class _Written(NamedTuple):
    moment: int  # In its transaction.
    table: Table
    database: str
    pks: Iterable[Any]


class _Rereads(TransactionState):
    """The rows that one transaction has written. They are loaded together, and each only once."""

    def __init__(self) -> None:
        self.writes: list[_Written] = []

    def rolled_back_to(self, moment: int) -> None:
        while self.writes and self.writes[-1].moment >= moment:
            self.writes.pop()

    def load(self) -> None:
        writes, self.writes = self.writes, []
        rows: dict[tuple[Table, str], list[Any]] = defaultdict(list)
        for written in writes:
            rows[written.table, written.database] += written.pks
        for (table, database), pks in rows.items():
            _load(table, database, pks)


def _load(table: Table, database: str, pks: Iterable[Any]) -> None:
    settings, engine = table.write_through, engine_for_feature(table.alias)
    if not (settings and engine) or engine.runtime.journal.has_pending:  # It may just have waited for Redis in vain.
        return
    # If somebody else is loading, their row is as new as ours would be, but a save should not wait for it.
    eager = dataclasses.replace(settings, policy={**settings.policy, "wait_timeout": 0})
    try:
        Reader(table, eager, table.model, None, database, cacheable=True).warm(pks)
    except Exception as error:  # The commit stands, and the next read loads the row.
        engine.runtime.events.emit("fill_failed", error=error)


def reread(table: Table, write: Write) -> None:
    """The entries are deleted by now, so whoever claims them next reads what was committed."""
    database = write.connection.alias
    if not table.write_through or write.deletes or len(write.pks or ()) > MOST_REREAD:
        return
    if write.inserts and write.model._meta.db_table != table.name:
        return
    if hooks.watcher_of(write.connection).tracker.is_manual:
        return  # The read would begin a transaction that the site doesn't know of.
    transaction = hooks.open_transaction(database)
    rereads = transaction.state(_Rereads) if transaction else _Rereads()
    moment = transaction.moment if transaction else 0
    rereads.writes.append(_Written(moment, table, database, write.pks or ()))
    # Each write adds the hook, since a savepoint's rollback may cancel an earlier one. The first to run does it all.
    if not hooks.on_commit(database, rereads.load):
        rereads.load()
