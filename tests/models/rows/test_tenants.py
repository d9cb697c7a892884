"""A row belongs to the real database and schema, and a write reaches every tenant's copy of it."""

import asyncio
import threading

import pytest
from asgiref.sync import async_to_sync
from django.db import connections

from tests.counters.models import Ticket
from tests.models.helpers import unseen_sql
from tests.shop.models import Article, Product
from tests.support.commands import resicache
from tests.support.rows import cached, queries, sql

pytestmark = pytest.mark.usefixtures("backend")
postgres_only = pytest.mark.databases("postgres")
current = threading.local()


def tenant_key(key, prefix, version):
    return f"{getattr(current, 'tenant', 'nobody')}:{prefix}:{version}:{key}"


@pytest.fixture
def enter(database):
    """Makes a schema the first on the search path. "north" has its own tables, and "south" shares the public ones."""
    sql(database, "CREATE SCHEMA north; CREATE SCHEMA south")
    for table in ("shop_product", "counters_ticket"):
        sql(database, f"CREATE TABLE north.{table} (LIKE {table} INCLUDING ALL)")
    yield lambda schema: sql(database, f"SET search_path = {schema}, public")
    connections[database].close()
    sql(database, "DROP SCHEMA north, south CASCADE")


@postgres_only
def test_schemas_share_no_rows_without_a_key_function(database, enter):
    for schema in ("north", "public"):
        enter(schema)
        Product.objects.create(pk=1, slug="tea", name=schema)
    for schema in ("north", "public") * 2:
        enter(schema)
        rows = cached(Product, pk=1), cached(Product, slug="tea"), Product.objects.in_bulk_cached([1, 2])[1]
        assert [row.name for row in rows] == [schema] * 3


@postgres_only
def test_a_write_to_a_shared_table_reaches_every_schema(database, enter):
    Product.objects.create(pk=1)
    enter("south")
    assert cached(Product, pk=1).price == 0
    enter("public")
    Product.objects.filter(pk=1).update(price=1)
    enter("south")
    assert cached(Product, pk=1).price == 1


@pytest.mark.databases("postgres", "mariadb")
def test_a_hit_opens_no_connection(database):
    Product.objects.create(pk=1)
    connections[database].close()
    cached(Product, pk=1)
    connections[database].close()
    assert cached(Product, pk=1).pk == 1
    assert connections[database].connection is None


@postgres_only
def test_an_alias_that_is_pointed_at_another_database_shares_no_rows(database, monkeypatch):
    """As Django's test runner does to the development server's alias."""
    connection = connections[database]
    with monkeypatch.context() as patch:
        connection.close()
        patch.setitem(connection.settings_dict, "NAME", "postgres")
        with connection.schema_editor() as editor:
            editor.create_model(Ticket)
        try:
            Ticket.objects.create(pk=1)
            resicache("bloom", "rebuild", "counters.Ticket")
            assert cached(Ticket, pk=1)
        finally:
            sql(database, "DROP TABLE counters_ticket")
            connection.close()
    unseen_sql(database, "INSERT INTO counters_ticket VALUES (2)")
    assert (cached(Ticket, pk=1), cached(Ticket, pk=2).pk) == (None, 2)


@pytest.mark.databases("default")
@pytest.mark.topologies("single", "cluster")
@pytest.mark.parametrize("rows", [{"pk": 1}, {"price": 0}], ids=["known rows", "any row"])
@pytest.mark.parametrize("read", ["one", "bulk"])
def test_a_write_reaches_every_tenants_copy(database, make_cache, monkeypatch, rows, read):
    def prices():
        found = []
        for tenant in ("north", "south"):
            monkeypatch.setattr(current, "tenant", tenant, raising=False)
            row = cached(Product, pk=1) if read == "one" else Product.objects.in_bulk_cached([1, 2])[1]
            found.append((row.price, bool(cached(Product, slug="tea"))))
        return found

    make_cache("default", params={"KEY_FUNCTION": tenant_key})
    Product.objects.create(pk=1)
    assert prices() == [(0, False)] * 2
    with queries(database, 0):
        prices()
    Product.objects.filter(**rows).update(price=1, slug="tea")
    assert prices() == [(1, True)] * 2


@pytest.mark.databases("default")
def test_a_write_reaches_another_key_version(database, make_cache):
    Product.objects.create(pk=1)
    cached(Product, pk=1)
    make_cache("default", params={"VERSION": 2})
    Product.objects.filter(pk=1).update(price=1)
    make_cache("default")
    assert cached(Product, pk=1).price == 1


@postgres_only
def test_a_filter_belongs_to_the_table_not_the_tenant(database, enter, make_cache, monkeypatch):
    def become(tenant):
        enter(tenant)
        monkeypatch.setattr(current, "tenant", tenant, raising=False)

    for params in ({}, {"KEY_FUNCTION": tenant_key}):
        make_cache("default", params=params)
        pk = 10 + len(params)
        sql(database, "INSERT INTO north.counters_ticket VALUES (%s)", pk)
        become("south")
        resicache("bloom", "rebuild", "counters.Ticket")
        become("north")
        assert cached(Ticket, pk=pk)
        become("public")
        Ticket.objects.create(pk=pk + 10)
        become("south")
        assert cached(Ticket, pk=pk + 10)
        with queries(database, 0):
            assert cached(Ticket, pk=500) is None


@postgres_only
def test_a_filter_from_another_server_denies_nothing(database, monkeypatch):
    connection = connections[database]
    resicache("bloom", "rebuild", "counters.Ticket")
    unseen_sql(database, "INSERT INTO counters_ticket VALUES (1)")  # The row that only the other server has.
    monkeypatch.setitem(connection.settings_dict, "HOST", "localhost")
    connection.close()
    assert cached(Ticket, pk=1)
    connection.close()


@pytest.mark.databases("default")
def test_async_calls_show_the_sites_code_the_callers_thread(database, make_cache, settings):
    threads = set()

    class Router:
        def db_for_write(self, model, **hints):
            threads.add(threading.get_ident())

    def key(*args):
        threads.add(threading.get_ident())
        return tenant_key(*args)

    async def scenario():
        objects = Product.objects
        await asyncio.gather(objects.aget_cached(pk=1), objects.ain_bulk_cached([1, 2]))
        await asyncio.gather(objects.ainvalidate(1), objects.ainvalidate_all())
        await Article.objects.aupdate_later(1, views=1)

    make_cache("default", params={"KEY_FUNCTION": key})
    Product.objects.create(pk=1)
    settings.DATABASE_ROUTERS = [Router()]
    async_to_sync(scenario)()
    assert threads == {threading.get_ident()}
