"""Protected calls and invalidations inside database transactions."""

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.db import IntegrityError, connection, transaction

from django_resicache._runtime import transactions

from .shop.models import Product
from .support.postgres import elsewhere
from .support.rows import sql

real_transactions = pytest.mark.django_db(transaction=True)


def names():
    return Group.objects.values_list("name", flat=True)


@real_transactions
@pytest.mark.parametrize("loader", [lambda: list(names()), names], ids=["list", "lazy queryset"])
def test_uncommitted_data_is_returned_but_not_stored(backend, loader):
    with transaction.atomic():
        Group.objects.create(name="draft")
        assert list(backend.get_or_set("k", loader)) == ["draft"]
        transaction.set_rollback(True)
    assert backend.get("k") is None


@real_transactions
def test_a_loader_that_makes_no_query_is_stored_after_a_write(backend):
    with transaction.atomic():
        Group.objects.create(name="draft")
        backend.get_or_set("token", lambda: "minted")
    assert backend.get("token") == "minted"


@real_transactions
def test_a_loader_may_commit_a_transaction_of_its_own(backend):
    backend.get_or_set("k", lambda: Group.objects.get_or_create(name="made")[0].name)
    assert backend.get("k") == "made"


@real_transactions
def test_each_transaction_starts_unwritten(backend):
    @transaction.atomic
    def work(writes):
        return Group.objects.create(name="old") if writes else backend.get_or_set("k", lambda: list(names()))

    work(True)
    work(False)
    assert backend.get("k") == ["old"]


@pytest.mark.django_db
def test_a_test_cases_own_transaction_does_not_count(backend):
    Group.objects.create(name="fixture")
    with transaction.atomic():
        Group.objects.create(name="inner")
        backend.get_or_set("inside", lambda: list(names()))
    backend.get_or_set("after", lambda: sorted(names()))
    assert backend.get_many(["inside", "after"]) == {"after": ["fixture", "inner"]}


@real_transactions
@pytest.mark.parametrize("method", ["invalidate", "ainvalidate", "invalidate_tags", "ainvalidate_tags"])
def test_an_invalidation_acts_now_and_again_at_commit(backend, method):
    call = getattr(backend, method)
    backend.set("k", "old", tags="k")
    with transaction.atomic():
        (async_to_sync(call) if method.startswith("a") else call)("k")
        assert backend.get("k") is None
        backend.set("k", "refilled by another connection", tags="k")
    assert backend.get("k") is None


@real_transactions
def test_a_rollback_does_not_repeat_it(backend):
    with transaction.atomic():
        backend.invalidate("k")
        backend.set("k", "still right")
        transaction.set_rollback(True)
    Group.objects.get_or_create(name="a later commit")
    assert backend.get("k") == "still right"


@pytest.mark.databases("postgres")
@pytest.mark.parametrize(("read_before", "stored"), [(True, None), (False, ["new"])], ids=["old snapshot", "new one"])
def test_a_snapshot_is_stored_only_if_it_is_newer_than_the_lease(backend, database, read_before, stored):
    sql(database, "SET default_transaction_isolation = 'repeatable read'")
    try:
        with transaction.atomic(database):
            if read_before:
                Group.objects.count()
            elsewhere(Group.objects.create, name="new").result(30)
            assert backend.get_or_set("k", lambda: list(names())) == (stored or [])
    finally:
        sql(database, "RESET default_transaction_isolation")
    assert backend.get("k") == stored


def test_with_autocommit_off_a_failed_commit_runs_no_hook(database):
    ran = []
    transaction.set_autocommit(False, database)
    try:
        Product.objects.create(category_id=404)  # The constraint is deferred.
        assert transactions.on_commit(database, lambda: ran.append("hook"))
        pytest.raises(IntegrityError, transaction.commit, database)
    finally:
        transaction.rollback(database)
        transaction.set_autocommit(True, database)
    assert ran == []


@real_transactions
def test_a_write_between_comments_is_a_write(backend):
    with transaction.atomic():
        banner = "/* line */\n" * 200
        connection.cursor().execute(f"{banner} INSERT INTO auth_group (name) /* copy */ SELECT 'draft'")
        backend.get_or_set("k", lambda: list(names()))
    assert backend.get("k") is None


def test_an_open_iterator_on_sqlite_is_an_old_snapshot(backend, tmp_path, django_db_blocker):
    wal = connection.copy()
    wal.settings_dict |= {"NAME": tmp_path / "db", "OPTIONS": {"init_command": "PRAGMA journal_mode=WAL"}}

    def load():
        return wal.cursor().execute("SELECT 1").fetchone()

    with django_db_blocker.unblock():
        wal.ensure_connection()
        iterating = wal.chunked_cursor()
        backend.get_or_set("during", load)
        del iterating
        backend.get_or_set("after", load)
        wal.close()
    assert backend.get_many(["during", "after"]) == {"after": (1,)}
