"""Which tracked results a write ends, and which it leaves."""

import pytest

from tests.shop.models import Category
from tests.support.rows import sql


@pytest.fixture
def tracked(make_cache):
    return make_cache("default", TRACK="__all__")


def test_orm_and_raw_writes_end_what_read_the_table(tracked, database):
    def names():
        return tracked.get_or_set("names", lambda: list(Category.objects.values_list("name", flat=True)))

    assert names() == []
    Category.objects.create(name="a")
    assert names() == ["a"]
    sql(database, "UPDATE shop_category SET name = 'b'")
    assert names() == ["b"]
