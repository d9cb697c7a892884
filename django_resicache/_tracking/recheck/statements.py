"""Which statements may be run again, the process's memory of them, and how they are run.

SQL is never stored in Redis. A companion names a statement by its id, and only a render in this process teaches it.
"""

import functools
from typing import Any

from django.db import Error

from django_resicache._core.digests import digest
from django_resicache._core.memo import Memo
from django_resicache._database import hooks, location, questions, reach, schema
from django_resicache._database.sql import LONGEST_REMEMBERED_SQL, Access, Statement
from django_resicache._tracking import temporary

from . import parameters
from .cursors import MOST_ROWS, column_names

MOST_STATEMENTS = 4096
ID_DIGITS = 24

_by_id: Memo[str, Statement] = Memo(MOST_STATEMENTS)
_reads_plain_tables: Memo[tuple[object, int], bool] = Memo(MOST_STATEMENTS)


def is_pure(connection: Any, statement: Statement) -> bool:
    """Whether its answer depends only on its parameters and on plain tables, and running it changes nothing."""
    if statement.access is not Access.READ or statement.impurity or statement.acts_without_writing:
        return False
    if temporary.is_named_by(statement) or (links := schema.links_of(connection)) is None:
        return False
    question = links, hash(statement.text)  # The text itself may be very long.
    if (is_plain := _reads_plain_tables.get(question)) is None:
        # A view may read the clock, and row-level security anything about the session.
        names = reach.names_read(links, statement)
        is_plain = _reads_plain_tables[question] = names.isdisjoint(links.views) and names.isdisjoint(links.secured)
    return is_plain


def learn(statement: Statement) -> str | None:
    """Gives its id, or None if it is too long to remember, or may have the time of its render written in it."""
    if len(statement.text) > LONGEST_REMEMBERED_SQL:
        return None
    if (known_as := _short_digest(statement.text)) not in _by_id and parameters.holds_a_moment(statement.text):
        return None
    _by_id[known_as] = statement
    return known_as


def recall(statement_id: str) -> Statement | None:
    return _by_id.get(statement_id)


def place_of(connection: Any) -> str:
    """A digest of what decides which rows an open connection gives. The site's execute wrappers may rewrite SQL."""
    return _short_digest(repr((location.place_of(connection), len(connection.execute_wrappers))))


def may_be_rewritten(connection: Any) -> bool:
    """Whether it has an execute wrapper besides ours, which may give each request other rows for one statement."""
    return len(connection.execute_wrappers) > 1


@functools.lru_cache(maxsize=MOST_STATEMENTS)
def _short_digest(text: str) -> str:
    return digest(text)[:ID_DIGITS]


def is_idle(connection: Any) -> bool:
    """Whether it sees just what is committed now, and has no transaction that a failed statement could spoil."""
    connection.close_if_health_check_failed()
    connection.ensure_connection()
    watcher = hooks.watcher_of(connection)
    if connection.in_atomic_block or watcher.tracker.current() or not questions.is_ready(connection):
        return False
    return not questions.is_in_transaction(connection) and watcher.fitness.snapshot_moment() is None


def run(connection: Any, statement: Statement, params: list[Any] | None) -> tuple[list[str], list[Any]]:
    """Gives its columns and rows. One row more than a render may record is enough to tell them apart."""
    with connection.cursor() as cursor:
        cursor.execute(statement.text, params)
        rows = list(cursor.fetchmany(MOST_ROWS + 1))
        return column_names(cursor.cursor), rows


def recover(connection: Any) -> None:
    """After an error. If the connection was lost with it, the view gets a new one."""
    try:
        is_open = connection.connection is not None
        if is_open and connection.errors_occurred and not connection.in_atomic_block and not connection.is_usable():
            connection.close()
    except Error:
        pass  # It is closed all the same.
