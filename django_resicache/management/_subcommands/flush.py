"""Write pending write-behind changes to the database, and show rows that were set aside."""

import time
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from django.core.management import CommandError
from django.db import Error as DatabaseError
from django.db import close_old_connections
from redis.exceptions import RedisError

from django_resicache._core import parsing
from django_resicache._runtime.drivers import run as drive
from django_resicache.management._session import FOUND_PROBLEMS, UNREACHABLE, Session
from django_resicache.models._write_behind.flushing import Backlog, backlogs, flush

SHOWN = 100


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--every", type=parsing.deadline, metavar="SECONDS", help="keep running, with this pause")
    aside = parser.add_mutually_exclusive_group()
    aside.add_argument(
        "--retry-failed", action="store_true", help="first put rows that were set aside back in the queue"
    )
    aside.add_argument("--drop-failed", action="store_true", help="first discard the changes that were set aside")


def run(session: Session, *, every: float | None, retry_failed: bool, drop_failed: bool, **_: Any) -> None:
    alias = session.alias if session.alias_given else None
    for backlog in backlogs(alias) if retry_failed or drop_failed else ():
        for rows in _set_aside(backlog):
            drive(backlog.queue.settle(rows, retry=retry_failed))
    if every is not None:
        _repeat(session, alias, every)
        return
    try:
        written = flush(cache=alias)
    except DatabaseError as error:
        raise CommandError(
            f"The database failed, and the changes stay queued: {error}", returncode=UNREACHABLE
        ) from error
    if _report(session, alias, written):
        raise CommandError(
            "Some rows were set aside. Mend the cause and use --retry-failed.", returncode=FOUND_PROBLEMS
        )


def _repeat(session: Session, alias: str | None, every: float) -> None:
    failure, aside = None, 0
    try:
        while True:
            try:
                written, failure = flush(cache=alias), None
                before, aside = aside, sum(drive(backlog.queue.depth()).failed for backlog in backlogs(alias))
                if written or aside != before:
                    _report(session, alias, written, list_rows=aside != before)
            except (DatabaseError, RedisError) as error:
                if failure is not type(error):
                    session.warn(f"The changes stay queued, and the flush will be tried again: {error}")
                failure = type(error)
            close_old_connections()
            time.sleep(every)
    except KeyboardInterrupt:
        pass


def _set_aside(backlog: Backlog) -> Iterator[dict[str, str]]:
    cursor = None
    while cursor != 0:
        cursor, rows = drive(backlog.queue.set_aside(cursor or 0))
        yield rows


def _report(session: Session, alias: str | None, written: int, list_rows: bool = True) -> int:
    """Gives the number of rows that are set aside."""
    total = queued = 0
    shown: list[dict[str, str]] = []
    for backlog in backlogs(alias):
        depth = drive(backlog.queue.depth())
        queued += depth.pending + depth.in_batch
        if depth.failed:
            total += depth.failed
            for rows in _set_aside(backlog):
                if len(shown) >= SHOWN or not list_rows:
                    break
                model = backlog.table.model._meta.label
                shown += [
                    {"model": model, "database": backlog.database, "pk": row.strip('"'), "error": why}
                    for row, why in rows.items()
                ]
    if session.as_json:
        session.json({"written": written, "set_aside": total, "queued": queued, "rows": shown[:SHOWN]})
        return total
    session.say(f"Rows written: {written}. Set aside: {total}. Still queued: {queued}.")
    if shown:
        session.show(
            session.table(["Model", "Database", "Primary key", "Error"], [list(row.values()) for row in shown[:SHOWN]])
        )
    return total
