"""A manager that filters never returns a row outside its filter."""

import datetime
import random
from decimal import Decimal

import pytest
from django.db.models import F, Q

from django_resicache.models._rows import filters
from tests.shop.models import Category, Copy, Document, Label, Product, current_tenant
from tests.support.rows import cached, queries

pytestmark = pytest.mark.usefixtures("backend")


def visible():
    found = set(Document.visible.in_bulk_cached([1, 2, 3]))
    for pk in {1, 2, 3} - found:
        pytest.raises(Document.DoesNotExist, Document.visible.get_cached, pk=pk)
        pytest.raises(Document.DoesNotExist, Document.visible.get_cached, code=pk)
    assert {Document.visible.get_cached(code=pk).pk for pk in found} == found
    return found


def test_soft_deletion_and_tenants_are_applied_to_shared_entries(database):
    Document.objects.create(pk=1, code=1)
    Document.objects.create(pk=2, code=2, deleted=True)
    Document.objects.create(pk=3, code=3, tenant=7)
    assert visible() == {1}
    token = current_tenant.set(7)
    with queries(database, 0):
        assert visible() == {3}
        assert cached(Document, pk=2).deleted
    current_tenant.reset(token)
    Document.visible.update(deleted=True)
    assert visible() == set()


def test_related_managers_keep_to_their_relation(database):
    category, label = Category.objects.create(), Label.objects.create()
    inside, outside = Product.objects.create(category=category), Product.objects.create()
    both = list(Product.objects.in_bulk_cached([inside.pk, outside.pk]))
    inside.labels.add(label)
    for manager in (category.products, label.product_set):
        assert list(manager.in_bulk_cached(both)) == [inside.pk]
        pytest.raises(Product.DoesNotExist, manager.get_cached, pk=outside.pk)
    inside.labels.clear()
    assert label.product_set.in_bulk_cached(both) == {}


def test_a_join_to_the_parents_table_is_not_taken_for_the_row_itself(database):
    Copy.objects.create(pk=3, price=1, original=Product.objects.create(pk=1, price=9))
    Copy.objects.create(pk=4, price=9, original=Product.objects.create(pk=2, price=1))
    assert list(Copy.of_cheap.in_bulk_cached([3, 4])) == [4]


VALUES = {
    "deleted": [True, False],
    "rank": [None, -1, 0, 1, 2],
    "state": [None, "", "a", "A", "a ", "é", "1"],
    "price": [None, Decimal(0), Decimal("1.10"), Decimal("1.11")],
    "day": [None, datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)],
    "category_id": [None, 1, 2],
}
ODD = {
    "rank": ["1", 0.5, True, F("tenant"), 10**30, -(10**30)],
    "state": [1],
    "price": ["1.1", 1, 1.1, Decimal("1.105")],
    "day": ["2020-01-02"],
    "category_id": ["1"],
}


def condition(rng, depth):
    if depth and rng.random() < 0.7:
        left, right = condition(rng, depth - 1), condition(rng, depth - 1)
        return rng.choice([left & right, left | right, ~left, ~(left | right), ~(left & right), left ^ right])
    name = rng.choice(list(VALUES))
    values = VALUES[name] + ODD.get(name, [])
    kind = rng.choice(["exact", "exact", "in", "isnull", "gt", "gte", "lt", "lte"])
    if kind == "in":
        value = rng.sample(VALUES[name], rng.randrange(3))
    elif kind == "isnull":
        value = rng.random() < 0.5
    else:
        value = rng.choice([value for value in values if value is not None or kind == "exact"])
    return Q(**{f"{name}__{kind}": value})


def test_python_agrees_with_the_database_whenever_it_is_sure(database):
    rng, judged = random.Random(1), 0
    Category.objects.bulk_create([Category(pk=1), Category(pk=2)])
    Document.objects.bulk_create(Document(**{n: rng.choice(v) for n, v in VALUES.items()}) for _ in range(60))
    rows = list(Document.objects.all())
    for _ in range(1500):
        where = condition(rng, 2)
        queryset = Document.objects.filter(where)
        try:
            test = filters.test_for(queryset, database)
        except filters.Unsure:
            continue
        judged += 1
        assert {row.pk for row in rows if test(row)} == set(queryset.values_list("pk", flat=True)), where
    assert judged > 500
