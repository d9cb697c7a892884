"""Under PostgreSQL's row-level security, a session's setting decides which rows a query gives."""

import pytest
from django.db import connections

from django_resicache.decorators import cached
from django_resicache.models._tables import registry
from tests.shop.models import Category, Product
from tests.support.rows import cached as cached_row
from tests.support.rows import queries, sql

pytestmark = pytest.mark.databases("postgres")

POLICIES = {
    "setting": "name = current_setting('app.tenant', true)",
    "function": "name = tenant()",
}


@pytest.fixture
def secure(database):
    """`secure(policy)` gives a function that switches to a tenant. Each has one product, named after them."""

    def run(*statements):
        for statement in statements:
            sql(database, statement)

    def set_up(policy):
        Product.objects.bulk_create([Product(pk=1, name="north"), Product(pk=2, name="south")])
        run(
            "CREATE ROLE tenants",  # A superuser is above the policies.
            "GRANT ALL ON ALL TABLES IN SCHEMA public TO tenants",
            "CREATE FUNCTION tenant() RETURNS text STABLE LANGUAGE sql RETURN current_setting('app.tenant', true)",
            "ALTER TABLE shop_product ENABLE ROW LEVEL SECURITY",
            f"CREATE POLICY own ON shop_product USING ({policy})",
            "SET ROLE tenants",
        )
        return lambda tenant: run(f"SET app.tenant = '{tenant}'")

    yield set_up
    for table in registry.tables.values():
        table.secured_in.clear()
    connections[database].close()
    run(
        "DROP POLICY own ON shop_product",
        "ALTER TABLE shop_product DISABLE ROW LEVEL SECURITY",
        "DROP FUNCTION tenant",
        "DROP OWNED BY tenants",
        "DROP ROLE tenants",
    )


def names():
    return list(Product.objects.values_list("name", flat=True))


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("options", [{}, {"TRACK": "__all__"}], ids=["plain", "TRACK"])
def test_each_tenant_has_its_own_result(make_cache, database, secure, policy, options):
    make_cache("default", **options)
    switch, function = secure(POLICIES[policy]), cached(names)
    for tenant in ("north", "south") * 2:
        switch(tenant)
        assert function() == [tenant]
    with queries(database, 0):
        assert function() == ["south"]


@pytest.mark.parametrize("policy", POLICIES)
def test_no_tenant_gets_anothers_cached_row(backend, database, secure, policy):
    switch = secure(POLICIES[policy])
    for tenant, visible in (("north", [1]), ("south", [2])) * 2:
        switch(tenant)
        assert [pk for pk in (1, 2) if cached_row(Product, pk=pk)] == visible
        assert list(Product.objects.in_bulk_cached([1, 2])) == visible


def test_a_result_follows_the_tables_that_a_policy_reads(make_cache, database, secure):
    make_cache("default", TRACK="__all__")
    Category.objects.create(name="north")
    secure("name IN (SELECT name FROM shop_category)")
    function = cached(names)
    assert function() == ["north"]
    Category.objects.update(name="south")
    assert function() == ["south"]
