"""Write-through: loads rows again as soon as their write is committed."""

import dataclasses

from django_resicache._backend.engine import Engine
from django_resicache._database import watching
from django_resicache._tracking.equality import is_custom
from django_resicache._tracking.write import Write
from django_resicache.models._rows.reading import Reader
from django_resicache.models._tables import Table

MOST_REREAD = 500  # Rows of one statement that write-through loads again.


def reread(table: Table, engine: Engine, write: Write) -> None:
    """The entries are deleted by now, so whoever claims them next reads what was committed."""
    settings, database = table.write_through, write.connection.alias
    if not settings or write.deletes or len(write.pks or ()) > MOST_REREAD:
        return
    if write.inserts and write.model._meta.db_table != table.name:
        return
    if is_custom(table.pk):
        return  # We have its keys only as they were prepared, and a reader may spell them otherwise.
    if watching.watcher_of(write.connection).tracker.is_manual:
        return  # The read would begin a transaction that the site doesn't know of.
    # If somebody else is loading, their row is as new as ours would be, but a save should not wait for it.
    eager = dataclasses.replace(settings, policy={**settings.policy, "wait_timeout": 0})

    def load() -> None:
        if engine.runtime.journal.has_pending:  # The writer may just have waited for Redis in vain.
            return
        try:
            Reader(table, eager, table.model, None, database, cacheable=True).warm(write.pks or ())
        except Exception as error:  # The commit stands, and the next read loads the row.
            engine.runtime.events.emit("fill_failed", error=error)

    if not watching.on_commit(database, load):
        load()
