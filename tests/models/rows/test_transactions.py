"""Cached rows and transactions. On PostgreSQL a second connection forces the races."""

import threading
import unittest
from contextlib import contextmanager, suppress

import pytest
from asgiref.sync import async_to_sync
from django.db import DatabaseError, IntegrityError, connections, transaction
from django.test import TestCase

from tests.models.helpers import just_after_commit
from tests.shop.models import Product, Stock
from tests.support.postgres import elsewhere
from tests.support.rows import cached, queries, sql

pytestmark = pytest.mark.usefixtures("backend")
on_postgres = pytest.mark.databases("postgres")


@pytest.fixture(params=[Product, Stock], ids=["cache-aside", "write-through"])
def row(request):
    return Row(request.param)


class Row:
    def __init__(self, model):
        self.model, self.field = model, "price" if model is Product else "count"

    def create(self):
        self.model.objects.create(pk=1, **{self.field: 0})

    def write(self, value):
        self.model.objects.filter(pk=1).update(**{self.field: value})

    def read(self):
        return getattr(cached(self.model, pk=1), self.field)

    def read_elsewhere(self):
        return elsewhere(self.read).result(30)


@contextmanager
def rolled_back(database):
    with transaction.atomic(database):
        yield
        transaction.set_rollback(True, database)


@contextmanager
def autocommit_off(database):
    transaction.set_autocommit(False, database)
    try:
        yield
        transaction.set_autocommit(True, database)
    except BaseException:
        transaction.rollback(database)
        transaction.set_autocommit(True, database)
        raise


def test_a_transaction_reads_its_own_writes_and_a_rollback_leaves_the_cache_alone(database, row):
    row.create()
    row.read()
    with rolled_back(database):
        row.write(1)
        row.model.objects.create(pk=2)
        assert row.read() == getattr(async_to_sync(row.model.objects.aget_cached)(pk=1), row.field) == 1
        assert len(row.model.objects.in_bulk_cached([1, 2])) == 2
    with queries(database, 0):
        assert row.read() == 0
    assert cached(row.model, pk=2) is None


def test_a_savepoints_rollback_undoes_only_its_own_writes(database, row):
    row.create()
    row.read()
    with transaction.atomic(database):
        row.write(1)
        with rolled_back(database):
            row.write(2)
            assert row.read() == 2
        assert row.read() == 1
    assert row.read() == 1


def test_a_hook_that_was_registered_before_the_write_reads_the_new_row(database, row):
    row.create()
    seen = [row.read()]
    with transaction.atomic(database):
        transaction.on_commit(lambda: seen.append(row.read()), database)
        row.write(1)
    assert seen == [0, 1]


def test_a_hook_that_raises_stops_no_invalidation(database, row):
    row.create()
    row.read()
    with suppress(ZeroDivisionError), transaction.atomic(database):
        transaction.on_commit(lambda: 1 / 0, database)
        row.write(1)
    assert row.read() == 1


def test_with_autocommit_off_the_commit_invalidates(database, row):
    row.create()
    row.read()
    with autocommit_off(database):
        row.write(2)
        assert row.read() == 2
        transaction.rollback(database)
        assert row.read() == 0
        row.write(1)
        transaction.commit(database)
    assert row.read() == 1


def test_a_failed_commit_stops_no_later_invalidation(database):
    Product.objects.create(pk=1)
    with pytest.raises(IntegrityError), transaction.atomic(database):
        Product.objects.update(price=1, category_id=404)  # The constraint is deferred.
    assert cached(Product, pk=1).price == 0
    with transaction.atomic(database):
        Product.objects.filter(pk=1).update(price=2)
    assert cached(Product, pk=1).price == 2


@on_postgres
def test_a_database_restart_stops_no_later_invalidation(database, postgres_server, row):
    if not hasattr(postgres_server, "stop"):
        pytest.skip("needs PostgreSQL's programs")
    row.create()

    def interrupted():
        with transaction.atomic(database):
            row.write(1)
            postgres_server.stop()
            postgres_server.start()

    pytest.raises(DatabaseError, interrupted)
    assert row.read() == 0
    with transaction.atomic(database):
        row.write(2)
    assert row.read_elsewhere() == 2


@on_postgres
def test_a_row_refilled_before_the_commit_is_gone_after_it(database, row):
    row.create()
    with transaction.atomic(database):
        row.write(1)
        assert (row.read(), row.read_elsewhere()) == (1, 0)
    assert (row.read_elsewhere(), row.read()) == (1, 1)


@on_postgres
def test_invalidate_marks_a_write_that_looked_like_a_read(database):
    Product.objects.create(pk=1)
    with rolled_back(database):
        sql(database, "SET LOCAL lock_timeout = 0; UPDATE shop_product SET price = 1")
        Product.objects.invalidate(1)
        assert cached(Product, pk=1).price == 1
    assert cached(Product, pk=1).price == 0


@on_postgres
@pytest.mark.parametrize("read", [{"pk": 1}, {"slug": "new"}, [1, 2]], ids=str)
def test_an_old_snapshot_never_fills_the_cache(database, read):
    def get():
        return Product.objects.in_bulk_cached(read).get(1) if isinstance(read, list) else cached(Product, **read)

    Product.objects.create(pk=1, slug="old")
    sql(database, "SET default_transaction_isolation = 'repeatable read'")
    try:
        with transaction.atomic(database):
            Product.objects.count()
            elsewhere(Product.objects.filter(pk=1).update, slug="new").result(30)
            assert getattr(get(), "slug", "old") == "old"
    finally:
        sql(database, "RESET default_transaction_isolation")
    assert get().slug == "new"


@on_postgres
def test_a_read_committed_transaction_fills_the_cache(database):
    Product.objects.create(pk=1)
    with transaction.atomic(database):
        Product.objects.count()
        cached(Product, pk=1)
    with queries(database, 0):
        assert cached(Product, pk=1)


@contextmanager
def paused_after(verb, database, function):
    """Runs the function elsewhere, and holds it just after the first such statement until the block ends."""
    reached, go = threading.Event(), threading.Event()

    def wait():
        reached.set()
        assert go.wait(30)

    def pause(execute, statement, *arguments):
        result = execute(statement, *arguments)
        if statement.startswith(verb):
            wait()
        return result

    def work():
        with just_after_commit(database, wait) if verb == "COMMIT" else connections[database].execute_wrapper(pause):
            function()

    future = elsewhere(work)
    try:
        assert reached.wait(30)
        yield
    finally:
        go.set()
        future.result(30)


@on_postgres
@pytest.mark.topologies("single", "cluster")
@pytest.mark.parametrize("rows", [{"pk": 1}, {"price": 0}], ids=["known rows", "any row"])
@pytest.mark.parametrize("read", [{"pk": 1}, {"slug": "new"}, [1, 2]], ids=str)
def test_a_load_that_a_write_overtook_is_not_stored(database, rows, read):
    def get():
        return Product.objects.in_bulk_cached(read)[1] if isinstance(read, list) else cached(Product, **read)

    Product.objects.create(pk=1, slug="old")
    with paused_after("SELECT", database, get):
        Product.objects.filter(**rows).update(slug="new")
    assert get().slug == "new"


@on_postgres
@pytest.mark.parametrize("verb", ["COMMIT", "SELECT"], ids=["before its delete", "before its store"])
def test_write_through_keeps_the_newer_row_when_the_older_writer_is_late(database, verb):
    row = Row(Stock)
    row.create()
    with paused_after(verb, database, lambda: row.write(1)):
        row.write(2)
    assert row.read() == 2


def change_by_sql():
    sql("default", "UPDATE shop_product SET price = 1")
    Product.objects.invalidate(1)


def change_in_atomic():
    with transaction.atomic():
        Product.objects.filter(pk=1).update(price=1)


@pytest.mark.parametrize("change", [lambda: Product.objects.update(price=1), change_in_atomic, change_by_sql])
def test_a_row_changed_in_one_test_is_not_served_in_the_next(transactional_db, change):
    class Tests(TestCase):
        @classmethod
        def setUpTestData(cls):
            Product.objects.create(pk=1)

        def runTest(self):
            assert cached(Product, pk=1).price == 0
            change()
            with rolled_back("default"):
                Product.objects.create(pk=2)
                assert cached(Product, pk=2)
            assert (cached(Product, pk=1).price, cached(Product, pk=2)) == (1, None)
            with self.assertNumQueries(0):
                cached(Product, pk=1)

    result = unittest.TestSuite([Tests(), Tests()]).run(unittest.TestResult())
    assert (result.testsRun, result.errors, result.failures) == (2, [], [])
    assert cached(Product, pk=1) is None
