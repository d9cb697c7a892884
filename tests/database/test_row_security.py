"""Under PostgreSQL's row-level security, a session's setting decides which rows a query gives."""

from contextlib import closing, nullcontext

import pytest
from django.db import connections, transaction

from django_resicache._database import questions, schema
from django_resicache._models.cached_models import registry
from django_resicache.decorators import cached
from tests.shop.models import Category, Product
from tests.support.rows import cached as cached_row
from tests.support.rows import queries, sql

pytestmark = pytest.mark.databases("postgres")

POLICIES = {
    "setting": "name = current_setting('app.tenant', true)",
    "function": "name = tenant()",
    "argument": "name = setting('app.customer')",
    "view": "name IN (SELECT name FROM viewer)",
    "built-in": "name = current_setting('application_name')",
}
SETTINGS = ("app.tenant", "app.customer", "app.viewer", "application_name")


@pytest.fixture
def secure(database):
    """`secure(policy)` gives a function that switches to a tenant. Each has one product, named after them."""

    def run(*statements):
        for statement in statements:
            sql(database, statement)

    def set_up(policy, function="SELECT current_setting(name, true)"):
        Product.objects.bulk_create([Product(pk=1, name="north"), Product(pk=2, name="south")])
        run(
            "CREATE ROLE tenants",  # A superuser is above the policies.
            "CREATE VIEW viewer AS SELECT current_setting('app.viewer', true) AS name",
            f"CREATE FUNCTION setting(name text) RETURNS text STABLE LANGUAGE sql AS $${function}$$",
            "GRANT ALL ON ALL TABLES IN SCHEMA public TO tenants",
            "CREATE FUNCTION tenant() RETURNS text STABLE LANGUAGE sql RETURN current_setting('app.tenant', true)",
            "ALTER TABLE shop_product ENABLE ROW LEVEL SECURITY",
            f"CREATE POLICY own ON shop_product USING ({policy})",
            "SET ROLE tenants",
        )
        read = [name for name in SETTINGS if name.removeprefix("app.") in policy]
        return lambda tenant: run(*(f"SET {name} = '{tenant}'" for name in read))

    yield set_up
    for table in registry.tables.values():
        table.secured_in.clear()
    connections[database].close()
    run(
        "DROP POLICY own ON shop_product",
        "ALTER TABLE shop_product DISABLE ROW LEVEL SECURITY",
        "DROP FUNCTION tenant, setting",
        "DROP VIEW viewer",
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


def test_a_setting_that_is_empty_is_not_one_that_is_unset(make_cache, database, secure):
    make_cache("default")
    switch = secure("current_setting('app.tenant', true) IS NULL OR name = tenant()")
    function = cached(names)
    assert sorted(function()) == ["north", "south"]
    switch("")
    assert function() == []


def test_a_setting_that_the_role_may_not_read_fails_no_transaction(make_cache, database, secure):
    make_cache("default")
    switch = secure(POLICIES["setting"], function="SELECT current_setting('data_directory')")
    switch("north")
    with transaction.atomic(using=database):
        assert cached(names)() == ["north"]


def test_a_hit_needs_no_open_connection(make_cache, database, secure):
    make_cache("default")
    secure(POLICIES["setting"])
    calls = []

    @cached
    def function():
        calls.append(names())

    for _ in range(3):
        connections[database].close()
        function()
    assert len(calls) == 1


def test_a_lock_on_a_secured_table_stops_no_load_of_another(make_cache, database, secure):
    make_cache("default")
    secure(POLICIES["setting"])
    sql(database, "SET lock_timeout = '1s'")
    schema.forget()
    with closing(connections.create_connection(database)) as migration, migration.cursor() as cursor:
        cursor.execute("BEGIN; LOCK TABLE shop_product")
        with transaction.atomic(using=database):
            assert cached(lambda: Category.objects.count(), key=lambda: "count")() == 0


@pytest.mark.parametrize(
    ("definition", "query"),
    [
        ("VIEW mine AS SELECT current_setting('app.tenant')", "SELECT * FROM mine"),
        ("FUNCTION mine() RETURNS text STABLE LANGUAGE sql RETURN current_setting('app.tenant')", "SELECT mine()"),
        (
            "FUNCTION mine() RETURNS text STABLE LANGUAGE sql AS $$SELECT current_setting('app.tenant')$$",
            "SELECT mine()",
        ),
    ],
    ids=["view", "parsed function", "quoted function"],
)
def test_a_view_or_function_may_read_the_setting_with_no_policy(make_cache, database, definition, query):
    make_cache("default")

    @cached
    def function():
        with connections[database].cursor() as cursor:
            cursor.execute(query)
            return cursor.fetchone()[0]

    sql(database, f"CREATE {definition}")
    try:
        for tenant in ("north", "south") * 2:
            sql(database, f"SET app.tenant = '{tenant}'")
            assert function() == tenant
    finally:
        sql(database, f"DROP {definition.split()[0]} mine")
        connections[database].close()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("revoked", ["pg_settings, pg_proc", "pg_policy"])
def test_tenants_share_nothing_when_the_catalogue_is_revoked(make_cache, database, secure, policy, revoked):
    make_cache("default", TRACK="__all__", QUERIES="__all__")
    function, become = cached(60)(names), secure(POLICIES[policy])
    sql(database, f"RESET ROLE; REVOKE SELECT ON {revoked} FROM PUBLIC; SET ROLE tenants")
    schema.forget()
    try:
        for tenant in ("north", "south", "north"):
            become(tenant)
            assert function() == names() == [tenant]
            assert bool(cached_row(Product, pk=1)) == (tenant == "north")
    finally:
        sql(database, f"RESET ROLE; GRANT SELECT ON {revoked} TO PUBLIC")
        questions.forget()
        schema.forget()


SWITCHES = {
    "SET": ("SET app.tenant = '{}'", False),
    "SET LOCAL": ("/* tenant */ SET LOCAL app.tenant TO '{}'", True),
    "set_config": ("SELECT set_config('app.tenant', '{}', true)", True),
}


@pytest.mark.parametrize(("text", "is_local"), SWITCHES.values(), ids=SWITCHES)
def test_a_load_that_switches_the_tenant_itself_is_not_shared(make_cache, database, secure, text, is_local):
    make_cache("default")
    secure(POLICIES["setting"])("")
    current = []

    @cached(name="names")
    def function():
        with transaction.atomic(using=database) if is_local else nullcontext():
            sql(database, text.format(current[-1]))
            return names()

    for tenant in ("north", "north", "south", "south", "north"):
        current.append(tenant)
        assert function() == [tenant]


def test_a_load_that_sets_only_a_timeout_is_stored(make_cache, database, secure):
    make_cache("default")
    secure(POLICIES["setting"])("north")
    function = cached(name="names")(lambda: (sql(database, "SET statement_timeout = '9s'"), names())[1])
    function()
    with queries(database, 0):
        assert function() == ["north"]


def test_a_wrapper_that_sets_the_tenant_for_each_query_costs_no_hit(make_cache, database, secure):
    make_cache("default")
    secure(POLICIES["setting"])
    current, loads = [], []

    def set_tenant(execute, text, params, many, context):
        if not text.startswith("SET "):
            sql(database, f"SET app.tenant = '{current[-1]}'")
        return execute(text, params, many, context)

    function = cached(name="names")(lambda: loads.append(1) or names())
    with connections[database].execute_wrapper(set_tenant):
        for tenant in ("north", "south") * 2:
            current.append(tenant)
            assert function() == [tenant]
    assert len(loads) == 2
