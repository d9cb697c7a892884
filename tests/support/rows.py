"""What the cached managers answer, and what that costs the database."""

from contextlib import contextmanager

from django.db import connections
from django.test.utils import CaptureQueriesContext


def cached(model, **lookup):
    try:
        return model.objects.get_cached(**lookup)
    except model.DoesNotExist:
        return None


@contextmanager
def queries(database, count):
    with CaptureQueriesContext(connections[database]) as captured:
        yield
    assert len(captured) == count, captured.captured_queries


def sql(database, statement, *parameters):
    with connections[database].cursor() as cursor:
        cursor.execute(statement, parameters or None)
