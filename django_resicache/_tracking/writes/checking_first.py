"""On PostgreSQL, keeps what we add to a write from failing a transaction that has already begun its work.

Another process may have dropped a column that we name, or our right to read it. So a check goes ahead of the write, in
the same round trip. If the check fails, the server skips the rest, and the write can be sent as the site wrote it:

    SAVEPOINT s; EXPLAIN UPDATE book SET price = NULL WHERE false RETURNING id, slug; RELEASE s; UPDATE book SET ...

The check takes the write's own lock on the table, so no migration can come between the two. A `REVOKE` takes
no lock, and still can, in those microseconds.

A savepoint around the write itself would be simpler. But each would take a transaction id, of which more than 64 in
one transaction slow the whole server, and a row that `select_for_update` has locked would not show its old values.
"""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from django.db import DatabaseError

from django_resicache._database import questions
from django_resicache._database.vendors import vendor_of

_SAVEPOINT = "resicache_check"


class Refused(Exception):
    """The server refused the check. The write has not run, and the transaction is as it was."""


def send(connection: Any, cursor: Any, execute: Callable[[str], object], check: str, sql: str) -> None:
    """Run `sql` through `execute`, on Django's `cursor`, unless the server would refuse the write in `check`.

    Both have each `%` doubled, which the driver undoes only if it is given parameters, even none.
    """
    ahead = f"SAVEPOINT {_SAVEPOINT}; EXPLAIN (COSTS OFF) {check}; RELEASE SAVEPOINT {_SAVEPOINT}"
    try:
        if not hasattr(cursor, "mogrify"):  # The server binds the parameters, and then takes only one statement.
            with connection.wrap_database_errors, closing(connection.create_cursor()) as own_cursor:
                own_cursor.execute(ahead, (), prepare=False)
            execute(sql)
        elif connection.queries_logged:  # A site's tests may look at how a logged query starts.
            questions.send(connection, ahead, ())
            execute(sql)
        else:
            execute(f"{ahead};\n{sql}")  # An error quotes the line that it is on.
            while connection.Database.__name__ == "psycopg" and cursor.nextset():  # psycopg2 starts at the last.
                pass
    except DatabaseError as error:
        if vendor_of(connection).is_refusal(error) and _undo_check(connection):
            raise Refused from None
        raise


def _undo_check(connection: Any) -> bool:
    """False if the check had passed, so that its savepoint is gone."""
    try:
        questions.send(connection, f"ROLLBACK TO SAVEPOINT {_SAVEPOINT}")
    except DatabaseError:
        return False
    questions.send(connection, f"RELEASE SAVEPOINT {_SAVEPOINT}")
    return True
