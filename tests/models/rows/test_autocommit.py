"""A write outside any transaction is marked before others can see it, and behaves as it does without the cache."""

import json
import signal
import subprocess
import sys

import pytest
from django.db import IntegrityError, connections, transaction
from django.db.models.signals import post_save, pre_save
from django.test.utils import CaptureQueriesContext

from django_resicache._store import marks, tags
from tests import ROOT
from tests.counters.models import Post
from tests.models.helpers import just_after_commit
from tests.shop.models import Category, Product, Stock
from tests.support.callers import runtime_of
from tests.support.postgres import elsewhere
from tests.support.rows import cached, queries, sql
from tests.support.servers import eventually
from tests.support.timings import DEADLINE_S

pytestmark = pytest.mark.usefixtures("backend")
objects = Product.objects
WRITES = {
    "save": lambda: Product(pk=1, price=2).save(),
    "update": lambda: objects.update(price=2),
    "bulk_update": lambda: objects.bulk_update([Product(pk=1, price=2)], ["price"]),
    "create": lambda: objects.create(pk=2, price=2),
    "delete": lambda: objects.filter(pk=1).delete(),
}


def prices(rows):
    return {pk: row.price for pk, row in rows.items()}


def cached_prices():
    return prices(objects.in_bulk_cached([1, 2]))


@pytest.mark.parametrize("write", WRITES)
def test_another_thread_reads_the_new_row_just_after_the_commit(database, write):
    objects.create(pk=1)
    assert cached_prices() == {1: 0}
    with just_after_commit(database, lambda: elsewhere(cached_prices).result(20)) as seen:
        WRITES[write]()
    assert seen == [prices(objects.in_bulk())] != [{1: 0}]


@pytest.mark.databases("postgres", "mariadb")
@pytest.mark.parametrize("how", ["orm", "raw"])
def test_a_writer_that_is_killed_just_after_its_commit_leaves_no_old_row(database, settings, how):
    Post.objects.create(pk=1, title="old")
    assert cached(Post, pk=1).title == "old"
    entry = connections[database].settings_dict
    entry = {key: entry[key] for key in ("ENGINE", "NAME", "HOST", "PORT", "USER", "PASSWORD")}
    given = json.dumps({"CACHES": settings.CACHES, "DATABASES": {"default": entry}})
    writer = subprocess.run([sys.executable, "-m", "tests.models.killed_writer", how, given], cwd=ROOT, timeout=60)
    assert writer.returncode == -signal.SIGKILL
    assert cached(Post, pk=1).title == "new"


@pytest.mark.parametrize("rows", [1, 300])
def test_a_write_takes_two_exchanges_and_only_begin_and_commit(backend, database, monkeypatch, rows):
    objects.bulk_create(Product(pk=pk) for pk in range(1, rows + 1))
    executor, exchanges = runtime_of(backend).executor, []
    send = executor.send
    monkeypatch.setattr(executor, "send", lambda *given: exchanges.append(given) or send(*given))
    with CaptureQueriesContext(connections[database]) as captured:
        objects.filter(pk__in=list(range(1, rows + 1))).update(price=1)
    assert [query["sql"].split()[0] for query in captured] == ["BEGIN", "UPDATE", "COMMIT"]
    assert len(exchanges) == 2
    with transaction.atomic(database):
        for pk in range(1, 5):
            objects.filter(pk=pk).update(price=2)
    assert len(exchanges) == 4


def test_a_write_to_a_table_that_is_not_cached_is_left_alone(database):
    with queries(database, 1):
        Category.objects.create()


@pytest.mark.databases("default")
@pytest.mark.parametrize("how", ["orm", "raw"])
def test_a_frozen_redis_delays_a_write_once_and_fails_none(database, make_cache, start_server, monkeypatch, how):
    server = start_server()
    cache = make_cache("default", location=server.url, FALLBACK_AFTER=DEADLINE_S)
    objects.create(pk=1)
    assert cached_prices() == {1: 0}
    attempts = []
    for name in ("leave", "lift"):
        send = getattr(marks, name)
        monkeypatch.setattr(marks, name, lambda *given, name=name, send=send: attempts.append(name) or send(*given))
    with server.frozen():
        if how == "orm":
            objects.update(price=2)
        else:
            sql(database, "UPDATE shop_product SET price = 2")
        assert attempts == ["leave"]
    assert cached_prices() == {1: 2}
    eventually(lambda: cache.get_or_set("k", lambda: 1) and cache.get("k"))
    assert cached_prices() == {1: 2}


@pytest.mark.databases("default")
def test_a_frozen_redis_delays_invalidations_once_however_often(database, make_cache, start_server, monkeypatch):
    server = start_server()
    cache = make_cache("default", location=server.url, FALLBACK_AFTER=DEADLINE_S)
    cache.get_or_set("k", lambda: "old", tags=["b"])
    attempts, send = [], tags.invalidate
    monkeypatch.setattr(tags, "invalidate", lambda *given: attempts.append(given) or send(*given))
    with server.frozen(), transaction.atomic(database):
        cache.invalidate_tags("a")
        cache.invalidate_tags("b")
        assert len(attempts) == 1
    assert cache.get_or_set("k", lambda: "new", tags=["b"]) == "new"


@pytest.mark.databases("default")
def test_write_through_does_not_wait_for_a_frozen_redis_again(database, make_cache, start_server):
    server = start_server()
    make_cache("default", location=server.url, FALLBACK_AFTER=DEADLINE_S)
    Stock.objects.create(pk=1)
    with server.frozen(), queries(database, 3):  # BEGIN, UPDATE and COMMIT.
        Stock.objects.filter(pk=1).update(count=1)
    assert cached(Stock, pk=1).count == 1


def test_signals_and_fields_run_outside_the_transaction(database, monkeypatch):
    connection, seen = connections[database], []

    def note(**kwargs):
        transaction.on_commit(lambda: seen.append("hook"), database)
        seen.append(connection.in_atomic_block)

    monkeypatch.setattr(Product._meta.get_field("name"), "pre_save", lambda instance, add: note() or "tea")
    pre_save.connect(note, Product)
    post_save.connect(note, Product)
    try:
        objects.create()
    finally:
        pre_save.disconnect(note, Product)
        post_save.disconnect(note, Product)
    assert len(seen) >= 6
    assert seen == ["hook", False] * (len(seen) // 2)


@pytest.mark.parametrize("wrong", [{"slug": "tea"}, {"category_id": 404}], ids=["at once", "deferred"])
def test_a_failed_save_raises_as_ever_and_leaves_autocommit_on(database, wrong):
    objects.create(pk=1, slug="tea")
    row = Product(pk=2, **wrong)
    with pytest.raises(IntegrityError):
        row.save()
    assert row._state.adding
    assert (connections[database].get_autocommit(), connections[database].needs_rollback) == (True, False)
    assert cached_prices() == {1: 0}


def test_a_failed_save_still_marks_the_sites_transaction_for_rollback(database):
    objects.create(pk=1, slug="tea")
    with transaction.atomic(database):
        with pytest.raises(IntegrityError):
            objects.create(slug="tea")
        assert transaction.get_rollback(database)


@pytest.mark.parametrize(("end", "price"), [("COMMIT", 2), ("rollback;", 0)])
@pytest.mark.parametrize("how", ["orm", "raw"])
def test_a_transaction_that_was_begun_with_sql_is_followed(database, how, end, price):
    objects.create(pk=1)
    cached_prices()
    sql(database, "BEGIN")
    if how == "orm":
        objects.update(price=2)
    else:
        sql(database, "UPDATE shop_product SET price = 2")
    assert cached_prices() == {1: 2}
    assert elsewhere(cached_prices).result(20) == {1: 0}
    sql(database, end)
    assert cached_prices() == {1: price}
    with queries(database, 0):
        cached_prices()
