"""The one way in which we send SQL of our own over a site's connection.

A question must leave the site's transaction as it found it. On PostgreSQL any failed statement spoils a transaction,
and its COMMIT then rolls back without an error. A first query also fixes the snapshot and the isolation level.

So `ask` returns None when it can't tell, and its caller must then assume the worst: depend on more, or store less.

Without the catalogue, every write ends all tracked tables and cached models, and every read depends on them all. On
PostgreSQL nothing that read the database is then stored, since row-level security can't be ruled out. If only `pg_proc`
and `pg_settings` are revoked, plain tables are cached as usual. Without the database's name or schema, nothing from it
is stored, and `update_later` writes at once.
"""

import logging
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any

from django.db import Error, OperationalError

from .sessions import login_of
from .vendors import vendor_of

PAUSE_S = 10  # For which a question that has failed is not asked again.
MOST_FAILURES = 1000

_SAVEPOINT = "resicache_question"

Rows = list[tuple[Any, ...]]
Params = Sequence[Any] | Mapping[str, Any] | None

logger = logging.getLogger("django_resicache")

_failures: dict[Hashable, float] = {}  # By login and SQL: the time at which to ask again.


class CannotTell(OperationalError):
    """For a function that has no safe answer to give in place of the database's. The transaction is unharmed."""

    def __init__(self, connection: Any, what: str) -> None:
        super().__init__(f'The database "{connection.alias}" did not say {what}.')


class TransactionLost(OperationalError):
    """A savepoint of ours could not be made or returned to, so the site's transaction is beyond saving."""


def ask(connection: Any, sql: str, params: Params = None, *, through_wrappers: bool = False) -> Rows | None:
    """The rows of a query that writes nothing, or None if the database can't tell. `assertNumQueries` doesn't count it.

    Empty SQL, which a vendor has for what it can't be asked, gives None.

    It raises only if the connection or its transaction is lost, and then the site's next statement or commit fails too.

    Args:
        through_wrappers: Pass the site's execute wrappers, which may set the search path or a tenant for each query.
    """
    question = login_of(connection), sql
    if not sql or time.monotonic() < _failures.get(question, 0.0):
        return None
    connection.ensure_connection()
    if not is_ready(connection) or (through_wrappers and connection.needs_rollback):
        return None
    # What a wrapper of the site's sets must outlast the question. The first wrapper is ours.
    may_step_aside = not (through_wrappers and len(connection.execute_wrappers) > 1)
    try:
        with _shield(connection, may_step_aside=may_step_aside):
            return send(connection, sql, params, through_wrappers=through_wrappers)
    except Error as error:
        if not is_ready(connection):  # It was, so it has been lost.
            raise
        if len(_failures) >= MOST_FAILURES:
            forget()
        _failures[question] = time.monotonic() + PAUSE_S
        logger.warning(
            "The database %r did not answer a query of the cache's, so less will be cached: %s", connection.alias, error
        )
        return None


def is_ready(connection: Any) -> bool:
    """Whether an open connection takes a statement now: not in a failed transaction, a COPY or a pipeline."""
    return vendor_of(connection).is_ready(connection)


def is_in_transaction(connection: Any) -> bool:
    """Whether a statement sent now would be part of a transaction, even one that the site began with its own BEGIN."""
    vendor = vendor_of(connection)
    if vendor.failure_spoils_transaction and not vendor.is_idle(connection):
        return True
    return not connection.get_autocommit()


def send(connection: Any, sql: str, params: Params = None, *, through_wrappers: bool = False) -> Rows:
    """Run a statement with no protection, and raise Django's errors. In a site's transaction, use `savepoint`."""
    if watcher := vars(connection).get("resicache_watcher"):  # `hooks` imports this module.
        watcher.turn.wait()
    with connection.wrap_database_errors:
        cursor = connection.create_cursor()
        with closing(connection.make_cursor(cursor) if through_wrappers else cursor) as cursor:
            cursor.execute(sql, params)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []


@contextmanager
def savepoint(connection: Any) -> Iterator[None]:
    """Undo the block's statements if it raises. Unlike `atomic`, this is hidden from Django and from our watcher."""
    _send_or_give_up(connection, f"SAVEPOINT {_SAVEPOINT}")
    try:
        yield
        send(connection, f"RELEASE SAVEPOINT {_SAVEPOINT}")
    except BaseException:
        _send_or_give_up(connection, f"ROLLBACK TO SAVEPOINT {_SAVEPOINT}")
        _send_or_give_up(connection, f"RELEASE SAVEPOINT {_SAVEPOINT}")
        raise


def _send_or_give_up(connection: Any, sql: str) -> None:
    try:
        send(connection, sql)
    except Error as error:
        if vendor_of(connection).failure_spoils_transaction:
            connection.connection.close()  # Otherwise, if this error were caught, a COMMIT would seem to succeed.
        raise TransactionLost(*error.args) from error


def forget() -> None:
    _failures.clear()


def _shield(connection: Any, *, may_step_aside: bool) -> AbstractContextManager[None]:
    vendor = vendor_of(connection)
    if not vendor.failure_spoils_transaction:
        return nullcontext()
    if vendor.is_idle(connection):
        if connection.connection.autocommit:
            return nullcontext()
        if may_step_aside:  # The driver has yet to send the site's BEGIN.
            return _own_transaction(connection)
    return savepoint(connection)


@contextmanager
def _own_transaction(connection: Any) -> Iterator[None]:
    try:
        yield
    finally:
        with connection.wrap_database_errors:
            connection.connection.rollback()
