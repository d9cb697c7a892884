"""Two releases on one Redis and one database, as during a deploy."""

import json
import os
import subprocess
import sys

import pytest
from django.conf import settings
from django.db import connections

from django_resicache.models import flush
from django_resicache.models._tables import registry
from tests import ROOT
from tests.counters.helpers import shown, stored, view
from tests.counters.models import Post, Ticket
from tests.shop.models import Product
from tests.support.commands import resicache
from tests.support.rows import cached, queries

FIRST_RELEASE = "a60aca6"
# Runs in the first release's tree, and answers each line of input with that expression's value.
PROGRAM = """
import json, sys, django
from django.conf import settings
apps = ["django.contrib.contenttypes", "django_resicache", "tests.counters", "tests.shop"]
settings.configure(INSTALLED_APPS=apps, DEFAULT_AUTO_FIELD="django.db.models.BigAutoField", **json.loads(input()))
django.setup()
from django_resicache.models import flush
from tests.counters.helpers import shown, view
from tests.counters.models import Ticket
from tests.shop.models import Product
from tests.support.commands import resicache
from tests.support.rows import cached
class Router:
    db_for_read = db_for_write = lambda *args, **hints: "postgres"
django.db.router.routers = [Router()]
for line in sys.stdin:
    print(json.dumps(eval(line), default=str), flush=True)
"""

pytestmark = pytest.mark.databases("postgres")


@pytest.fixture(scope="module")
def first_tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-release")
    command = f"git archive {FIRST_RELEASE} django_resicache tests | tar -x -C {folder}"
    subprocess.run(command, shell=True, cwd=ROOT, capture_output=True)
    if not (folder / "django_resicache").exists():
        pytest.skip("needs the repository's history")
    return folder


@pytest.fixture
def old(request, first_tree, database, make_cache):
    """Evaluates an expression in a process of the first release."""
    make_cache("default", **getattr(request, "param", {}))
    entry = {key: connections[database].settings_dict[key] for key in ("ENGINE", "NAME", "HOST", "PORT", "USER")}
    entry["PASSWORD"] = connections[database].settings_dict["PASSWORD"]
    environment = {**os.environ, "PYTHONPATH": str(first_tree), "DJANGO_SETTINGS_MODULE": ""}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=first_tree, env=environment, **pipes) as process:

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        given = {"CACHES": settings.CACHES, "DATABASES": {"default": {}, database: entry}, "SECRET_KEY": "for tests"}
        print(json.dumps(given), file=process.stdin)
        yield evaluate


def new(expression):
    return eval(expression)


@pytest.mark.topologies("single", "cluster")
@pytest.mark.parametrize("old", [{}, {"STALE_IF_ERROR": 60}], ids=["plain", "stale copies"], indirect=True)
def test_each_releases_writes_end_the_others_rows(database, old):
    Product.objects.create(pk=1)
    price = 0
    for reader, writer in ((new, old), (old, new)):
        for read in ("cached(Product, pk=1)", "Product.objects.in_bulk_cached([1, 2])[1]"):
            for rows in ("pk=1", "price__gte=0"):
                assert [side(f"{read}.price") for side in (writer, reader)] == [price] * 2
                price += 1
                writer(f"Product.objects.filter({rows}).update(price={price})")
                assert reader(f"{read}.price") == price
        assert reader(f"cached(Product, slug='s{price}')") is None
        writer(f"Product.objects.filter(pk=1).update(slug='s{price}')")
        assert reader(f"cached(Product, slug='s{price}').pk") == 1

    old("cached(Product, pk=1)")
    cached(Product, pk=1)
    old("Product.objects.model._base_manager.raw('UPDATE shop_product SET price = -1 RETURNING id')[0].pk")
    assert old("cached(Product, pk=1).price") == cached(Product, pk=1).price == price  # Both are hits.


def test_neither_releases_filter_denies_the_others_rows(database, old):
    old("resicache('bloom', 'rebuild', 'counters.Ticket')")
    Ticket.objects.create(pk=1)
    assert old("cached(Ticket, pk=1).pk") == 1
    resicache("bloom", "rebuild", "counters.Ticket")
    old("Ticket.objects.create(pk=2)")
    Ticket.objects.create(pk=3)
    assert cached(Ticket, pk=2).pk == 2
    resicache("bloom", "rebuild", "counters.Ticket")
    with queries(database, 0):
        assert cached(Ticket, pk=500) is None


def test_releases_that_differ_by_a_column_both_get_hits(database, backend, monkeypatch):
    tables = [registry.tables[Product, "default"]]
    with monkeypatch.context() as patch:
        patch.setattr(Product._meta, "concrete_fields", Product._meta.concrete_fields[:-1])
        tables.append(type(tables[0])(Product, "default", [Product.objects.cache_settings]))
    Product.objects.create(pk=1)
    with queries(database, 2):
        for table in tables * 3:
            monkeypatch.setitem(registry.tables, (Product, "default"), table)
            assert cached(Product, pk=1).pk == 1


def test_both_releases_show_and_write_each_queued_change_once(database, old):
    Post.objects.create(pk=1)
    old("view()")
    assert (shown(), flush(), stored()) == (1, 1, 1)
    total = 1
    for flusher in (old, new, old):
        old("view()")
        view()
        old("view()")
        assert (stored(), shown(), old("shown()")) == (total, total + 3, total + 3)
        assert flusher("flush()") == 1
        total += 3
        assert (stored(), shown(), old("shown()")) == (total, total, total)
