"""A manager that filters never returns a row outside its filter."""

import pytest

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
