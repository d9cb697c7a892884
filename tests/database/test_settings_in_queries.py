"""A query's own text may read a PostgreSQL setting that tells tenants apart."""

import pytest
from django.db import connections

from django_resicache.decorators import cached
from tests.support.rows import sql

pytestmark = pytest.mark.databases("postgres")

# Each has its SQL, its parameters, and whether its result is stored.
READS = {
    "spelled": ("SELECT current_setting('app.tenant')", None, True),
    "qualified": ("SELECT pg_catalog.CURRENT_SETTING( 'app.tenant' , true)", None, True),
    "parameter": ("SELECT current_setting(%s)", ["app.tenant"], False),
    "computed": ("SELECT current_setting('app.' || 'tenant')", None, False),
}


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
