"""A query's own text may read a setting or a variable of its session that tells tenants apart."""

import pytest
from django.db import connections

from django_resicache.decorators import cached
from tests.support.rows import sql

# Each has its SQL, its parameters, and whether its result is stored.
READS = {
    "spelled": ("SELECT current_setting('app.tenant')", None, True),
    "qualified": ("SELECT pg_catalog.CURRENT_SETTING( 'app.tenant' , true)", None, True),
    "parameter": ("SELECT current_setting(%s)", ["app.tenant"], False),
    "computed": ("SELECT current_setting('app.' || 'tenant')", None, False),
}


@pytest.mark.databases("postgres")
@pytest.mark.parametrize(("text", "params", "is_stored"), READS.values(), ids=READS)
def test_a_setting_that_a_query_reads_keeps_tenants_apart(make_cache, database, text, params, is_stored):
    make_cache("default")
    loads = []

    @cached
    def tenant():
        loads.append(1)
        with connections[database].cursor() as cursor:
            cursor.execute(text, params)
            return cursor.fetchone()[0]

    try:
        for name in ("north", "south") * 2:
            sql(database, f"SET app.tenant = '{name}'")
            assert tenant() == name
        loads.clear()
        assert tenant() == "south"
        assert bool(loads) != is_stored
    finally:
        connections[database].close()


@pytest.mark.databases("mariadb")
def test_a_result_that_read_a_user_variable_is_not_shared(make_cache, database):
    make_cache("default")
    loads = []

    @cached
    def answer(text):
        loads.append(text)
        with connections[database].cursor() as cursor:
            cursor.execute(text)
            return cursor.fetchone()[0]

    for name in ("north", "south"):
        sql(database, f"SET @tenant = '{name}'")
        assert answer("SELECT CAST(@tenant AS CHAR)") == name
        assert answer("SELECT 'ann@example.com'") == "ann@example.com"
    assert loads.count("SELECT 'ann@example.com'") == 1
