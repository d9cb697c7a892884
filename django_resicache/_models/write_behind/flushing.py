"""Writes queued changes to the database, each exactly once.

A batch's number comes from the database's ledger, and is recorded there in the batch's own transaction.
Flushers hold the ledger's row lock meanwhile, so they take turns, and one that finds a batch can tell its state.
That is the only lock they wait for: a row that the site has locked goes back to the queue.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from django.db import connections, transaction
from django.db.models import F

from django_resicache._aliases import engine_for_feature
from django_resicache._backend.engine import Engine
from django_resicache._core.envelope import new_token
from django_resicache._core.events import logger
from django_resicache._database import hooks
from django_resicache._database.vendors import vendor_of
from django_resicache._models.cached_models import Table, registry
from django_resicache._redis.executor import EXACT_WRITE
from django_resicache._runtime.drivers import run
from django_resicache._store import tags
from django_resicache._tracking.cached_tables import Place, value_tag
from django_resicache._tracking.equality import is_exact
from django_resicache._tracking.values import text_of

from . import field_changes, row_locks
from .deferring import applying_changes
from .ledger import Ledger
from .owners import Owner
from .queue import Batch, Queue
from .write_errors import is_busy, is_database_trouble


@dataclass(frozen=True, slots=True)
class ModelBacklog:
    table: Table
    database: str
    engine: Engine
    queue: Queue


class Unwritten(NamedTuple):
    errors: dict[str, str]  # Rows to set aside, with the reasons.
    busy: set[str]  # Rows for a later batch.


def backlogs(alias: str | None = None) -> Iterator[ModelBacklog]:
    seen = set()
    # The queue's own model first: a child's table lacks the rows that are only parents.
    for table in sorted(registry.tables.values(), key=lambda table: table.model is not table.queue_model):
        if table.behind and alias in (None, table.alias) and (engine := engine_for_feature(table.alias)):
            for database in connections:
                queue = table.queue(engine, database)
                if (table.alias, queue.key) not in seen:
                    seen.add((table.alias, queue.key))
                    yield ModelBacklog(table, database, engine, queue)


def flush(*, cache: str | None = None) -> int:
    """Write the changes that are pending now, for one cache alias or all. Gives the number of rows.

    A row that another transaction has locked stays queued for the next flush.
    If Redis or a database fails, the other queues are still flushed and the error is then raised. Nothing is lost.
    """
    written, errors = 0, []
    for backlog in backlogs(cache):
        try:
            written += _flush(backlog)
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return written


def _flush(backlog: ModelBacklog) -> int:
    depth = run(backlog.queue.depth())
    if not (left := depth.pending + depth.in_batch):
        return 0
    tracker = hooks.watcher_of(connections[backlog.database]).tracker
    if tracker.current():
        raise transaction.TransactionManagementError(
            "flush() must commit its batches, so it can't run in a transaction."
        )
    owner = Owner.of(backlog.table, backlog.database).name
    if (queue_owner := run(backlog.queue.owner())) not in (None, owner):
        logger.warning(
            '%s: %d rows stay queued in "%s". Their changes are for "%s", and this flusher reaches "%s". '
            "Call flush() with that tenant or database active.",
            *(backlog.table.model._meta.label, left, backlog.queue.key.decode(), queue_owner, owner),
        )
        return 0
    name = backlog.table.ledger_name(backlog.engine, backlog.database)
    Ledger.objects.using(backlog.database).bulk_create([Ledger(queue=name)], ignore_conflicts=True)
    written = 0
    while left > 0:  # Not until it is empty, which on a busy site it never is.
        began = time.monotonic()
        batch, count = _commit_batch(backlog, name, owner)
        if batch is None:
            break
        _forget_cached_rows(backlog, batch)
        run(backlog.queue.acknowledge(batch.number))
        backlog.engine.runtime.events.emit("behind_written", count=count, seconds=time.monotonic() - began)
        left, written = left - len(batch.rows), written + count
    return written


def _commit_batch(backlog: ModelBacklog, name: str, owner: str) -> tuple[Batch | None, int]:
    ledger = Ledger.objects.using(backlog.database).filter(pk=name)
    while True:
        with transaction.atomic(backlog.database), applying_changes():
            ledger.update(batch=F("batch"))  # Takes the lock, on SQLite too.
            last, claim = ledger.values_list("batch", flat=True).get(), new_token()
            batch = run(backlog.queue.take(last, claim, owner))
            if isinstance(batch, int):  # The database was restored. If we have lost the lock instead, this fails.
                ledger.update(batch=batch)
                continue
            if batch is None or batch.number <= last:  # Committed by a flusher that has yet to acknowledge it, or died.
                return batch, 0
            errors, busy = _write(backlog, batch, sorted(row for row, changes in batch.rows.items() if changes))
            number = run(backlog.queue.postpone(claim, busy)) if busy else batch.number
            if number is not None and run(backlog.queue.note_errors(claim, errors)):
                ledger.update(batch=number)
                break
            transaction.set_rollback(True, backlog.database)  # A direct write has replaced some of it.
    if errors:
        backlog.engine.runtime.events.emit(
            "behind_set_aside", count=len(errors), detail=backlog.table.model._meta.label
        )
    return batch._replace(number=number), len(batch.rows) - len(errors) - len(busy)


def _write(backlog: ModelBacklog, batch: Batch, rows: list[str]) -> Unwritten:
    """If a statement fails, each half of the rows is tried again, until the row that caused it stands alone."""
    connection = connections[backlog.database]
    try:
        with transaction.atomic(backlog.database):
            busy = row_locks.lock_free_rows(backlog.table, backlog.database, rows)
            with row_locks.without_waiting(backlog.database):
                for row in rows:
                    if row not in busy:
                        field_changes.write(backlog.table, backlog.database, row, batch.rows[row])
                if vendor_of(connection).defers_constraints:
                    connection.check_constraints()  # A deferred one would fail the commit, and so every row.
    except Exception as error:
        # The second test is for a server that rolled back the whole transaction, and the ledger's lock with it.
        if is_database_trouble(error) or connection.needs_rollback or not rows:
            raise
        if len(rows) > 1:
            half = len(rows) // 2
            first, second = _write(backlog, batch, rows[:half]), _write(backlog, batch, rows[half:])
            return Unwritten(errors=first.errors | second.errors, busy=first.busy | second.busy)
        if is_busy(error):
            return Unwritten(errors={}, busy=set(rows))
        first_line = str(error).partition("\n")[0]  # The rest may quote the row.
        return Unwritten(errors={rows[0]: f"{type(error).__name__}: {first_line}"}, busy=set())
    return Unwritten(errors={}, busy=busy)


def _forget_cached_rows(backlog: ModelBacklog, batch: Batch) -> None:
    """The commit has tried this, but may have only journalled it. A cached row must not outlive its batch."""
    texts = [text_of(field_changes.pk_named(row)) for row in batch.rows]
    engine, place = backlog.engine, Place.of(connections[backlog.database])
    for table in registry.written[backlog.table.queue_model._meta.db_table]:
        if table.alias == backlog.table.alias and table.shares_pk(backlog.table.queue_model):
            # Not the tags that tracked loads share, if `TRACK` ignores some of the table's columns.
            shared = table.tags_to_read(engine, place)[-1]
            is_named = is_exact(table.pk, place.alias)
            ended = [value_tag(shared, table.pk, text, place.alias) for text in texts] if is_named else [shared.any]
            engine.runtime.endings.note_write(ended)
            run(tags.invalidate(engine.runtime.executor, ended, EXACT_WRITE))
