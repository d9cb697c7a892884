"""Writes that the package can't see, and moments that it can't choose."""

from contextlib import closing, contextmanager
from unittest import mock

from django.db import connections


def unseen_sql(database, statement):
    """As another program would run it."""
    connections[database].ensure_connection()
    with closing(connections[database].connection.cursor()) as cursor:
        cursor.execute(statement)


@contextmanager
def just_after_commit(database, function):
    """Calls it when the database has committed, before the package hears of that. Gives a list of its results."""
    connection, results = connections[database], []
    commit = connection._commit

    def commit_and_call():
        commit()
        results.append(function())

    with mock.patch.object(connection, "_commit", commit_and_call):
        yield results
