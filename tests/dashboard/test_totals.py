"""What counts as a hit or a miss, and that the headline is the sum of the rows."""

import io

import pytest
from django.contrib.auth.models import Group
from django.contrib.sessions.backends.cache import SessionStore
from django.http import FileResponse, Http404, HttpResponse
from django.shortcuts import render
from django.template.response import TemplateResponse
from django.test import Client
from django.urls import path
from django.utils import timezone

from django_resicache._ops.operations import figures, stats, totals
from django_resicache._ops.operations.keyspace import Keyspace
from django_resicache._pages.http.freshness import LARGEST_BODY_BYTES
from django_resicache._runtime.drivers import run
from django_resicache._store import figures as stored_figures
from django_resicache.decorators import cache_page, cached
from tests.pages.ways import PAGE_CACHE
from tests.shop.models import Stock
from tests.support.callers import make_due, runtime_of
from tests.support.commands import resicache, resicache_json
from tests.support.site import MIDDLEWARE, is_hit, status

from .conftest import ROOT, text

TEMPLATES = {"post.html": "A post", "form.html": "A form", "base.html": "{{ group }}"}


def collect():
    keyspace = Keyspace("default")
    stats.report_own_counts(keyspace)
    return figures.collect(keyspace)


def rows():
    """Hits, misses and requests that are never cached, by name. The charts must have the same sums."""
    found = collect()
    total = totals.of_rows(found.names)
    for points in (found.last_hour, found.last_day, found.since_start):
        sums = [sum(getattr(point, name) for point in points) for name in ("hits", "misses", "loads")]
        assert sums == [total.hits, total.misses, total.loads]
    return {one.name: (one.hits, one.misses, one.uncached) for one in found.names}


@pytest.fixture
def mount(backend, urls, settings):
    """Puts a view under the middleware, with the URL name "page"."""
    settings.MIDDLEWARE = [*MIDDLEWARE, PAGE_CACHE]
    loaders = [("django.template.loaders.locmem.Loader", TEMPLATES), "django.template.loaders.app_directories.Loader"]
    engine = settings.TEMPLATES[0]
    settings.TEMPLATES = [engine | {"APP_DIRS": False, "OPTIONS": engine["OPTIONS"] | {"loaders": loaders}}]
    return lambda route, view, name="page": urls.append(path(route, view, name=name))


def visit(url, times=1):
    return [Client().get(url) for _ in range(times)][-1]


@pytest.mark.topologies("single", "cluster")
def test_saves_of_a_write_through_model_are_no_reads(backend, editor):
    Stock.objects.bulk_create([Stock(pk=1)])
    backend.clear()
    for _ in range(20):
        stock = Stock.objects.get_cached(pk=1)
    for count in range(20):
        stock.count = count
        stock.save()
    assert rows() == {"shop.Stock": (19, 1, 0)}
    assert [backend.counters()[name] for name in ("hit", "miss")] == [19, 1]
    assert backend.counters()["load"] > 20
    assert "Hit rate 95% of 20 reads" in text(editor.get(ROOT))


def missing(request):
    raise Http404


def test_the_admin_files_and_404s_have_a_figure_of_their_own(mount, editor):
    mount("post/", lambda request: render(request, "post.html"))
    mount("static/<path:name>", lambda request, name: FileResponse(io.BytesIO(b"p {}")), name="static")
    mount("missing/", missing, name="missing")
    mount("decorated/", cache_page(60)(missing), name="decorated")
    visit("/post/", 8)
    for url in ("/static/site.css", "/missing/", "/decorated/", "/no/such/pattern"):
        visit(url, 10)  # The later ones pass the cache by.
    for url in ("/admin/", "/admin/jsi18n/", ROOT):
        for _ in range(6):
            editor.get(url)
    assert rows() == {
        "page": (6, 2, 0),
        **dict.fromkeys(("static", "missing", "decorated"), (0, 0, 10)),
        **dict.fromkeys(("admin:index", "admin:jsi18n", "admin:django_resicache_dashboard_changelist"), (0, 0, 6)),
    }
    response = editor.get(ROOT)
    assert "Hit rate 75% of 8 reads" in text(response)
    assert "Never cached, on purpose 48" in text(response)
    (row,) = response.context["rows"]
    assert row["name"] == "page"
    assert row["advice"].startswith("Stored."), "Its first render is nothing to mend."
    assert "Never cached, on purpose: answers 404." in text(editor.get(ROOT + "names/"))


def test_a_page_that_passes_by_for_its_visitor_is_no_miss_if_it_is_never_cached(mount):
    mount("private/", lambda request: HttpResponse(headers={"Cache-Control": "private"}))
    mount("decorated/", cache_page(60)(missing), name="decorated")
    mount("public/", lambda request: HttpResponse(), name="public")
    for url in ("/private/", "/decorated/", "/public/"):
        Client().get(url, headers={"Authorization": "Bearer x"})
    assert rows() == {"page": (0, 0, 1), "decorated": (0, 0, 1), "public": (0, 1, 0)}


def test_a_server_error_is_a_miss(mount):
    mount("broken/", lambda request: HttpResponse(status=503))
    visit("/broken/")
    assert rows() == {"page": (0, 1, 0)}


def test_plain_keys_and_sessions_stay_out_of_the_headline(backend, editor):
    function = cached(name="f")(lambda: 1)
    function()
    for number in range(5):
        backend.get(str(number))
    SessionStore("a" * 32).load()
    backend.get_or_set("k", 1)
    assert rows() == {"f": (0, 1, 0)}
    assert "are not in the figures above. With those, " in text(editor.get(ROOT))
    assert resicache_json("stats")["rows"]["misses"] == 1
    assert "hit rate 0.0% of 1 read;" in " ".join(resicache("stats").split())


def test_counts_of_one_are_singular(backend, editor):
    cached(name="f")(lambda: 1)()
    page = text(editor.get(ROOT))
    assert "of 1 read " in page
    assert "Loads 1 render or call " in page


def test_a_verified_hit_is_a_hit_that_saves_no_time(make_cache):
    make_cache("default", STATS=True, VERIFY=1)
    function = cached(name="f")(lambda: 1)
    for _ in range(4):
        function()
    assert rows() == {"f": (3, 1, 0)}
    (one,) = collect().names
    assert (one.verified, one.saved_s) == (3, 0)


def test_a_hit_that_reloads_early_is_no_miss(backend):
    function = cached(1000, name="f", early_expiration="sync")(lambda: 1)
    function()
    make_due(backend, function.key())
    function()
    assert backend.counters()["early_reload"] == 1
    assert rows() == {"f": (1, 1, 0)}


def test_a_rechecked_page_is_a_hit_in_its_templates_row_and_in_the_events(mount, make_cache, editor):
    cache = make_cache("default", STATS=True, TRACK=["auth.Group"])
    Group.objects.create(name="a")
    groups = Group.objects.filter(name__startswith="a")
    mount("<path:url>", lambda request, url: render(request, "base.html", {"group": groups.count()}))
    for _ in range(5):
        if is_hit(visit("/a/")):
            break
    (hits, misses, _), before = rows()["page (base.html)"], cache.counters()
    Group.objects.create(name="b")
    assert "detail=rechecked" in status(visit("/a/"))
    assert rows() == {"page (base.html)": (hits + 1, misses, 0)}
    assert [cache.counters()[name] - before[name] for name in ("hit", "miss")] == [1, 0]
    assert "Hits after a re-check 1 " in text(editor.get(ROOT))
    assert "Re-checked 1 " in text(editor.get(ROOT + "names/detail/", {"kind": "view", "name": "page (base.html)"}))


def test_a_request_that_passes_a_busy_view_by_is_a_miss(mount, backend, monkeypatch):
    mount("post/", lambda request: render(request, "post.html"))
    contention = runtime_of(backend).flights.contention
    contention.records = {None: None}  # With none, it is not asked.
    monkeypatch.setattr(type(contention), "passes_by", lambda *_: True)
    assert status(visit("/post/")) == "fwd=bypass; detail=busy"
    assert rows() == {"page": (0, 1, 0)}


@pytest.mark.parametrize("way", ["render", "TemplateResponse", "decorator"])
def test_a_catch_all_view_has_a_row_for_each_template(mount, backend, way):
    def serve(request, url):
        if f"{url}.html" not in TEMPLATES:
            raise Http404
        response = (render if way == "render" else TemplateResponse)(request, f"{url}.html")
        if url == "form":
            response.set_cookie("seen", "1")
        return response

    mount("<path:url>", cache_page(60)(serve) if way == "decorator" else serve)
    visit("/post", 5)
    visit("/form", 10)  # The later ones pass the cache by.
    visit("/other")
    renders = 1 if way == "decorator" else 2
    expected = {"page (post.html)": (5 - renders, renders, 0), "page (form.html)": (0, 10, 0), "page": (0, 0, 1)}
    assert rows() == expected
    assert {one.name for one in collect().names if "cookie" in one.advice} == {"page (form.html)"}

    backend._engine.config.reset()  # As another process, which has rendered nothing.
    visit("/post")
    assert rows()["page (post.html)"] == (6 - renders, renders, 0)


def test_too_large_comes_with_the_limit(mount, editor):
    mount("large/", cache_page(60)(lambda request: HttpResponse(b"x" * (LARGEST_BODY_BYTES + 1))))
    visit("/large/")
    assert "Is too large: the limit is 4 MiB 1" in text(editor.get(ROOT))


def test_short_lives_and_their_lines_are_shown(mount, editor):
    mount("post/", lambda request: timezone.now() and render(request, "post.html"))
    visit("/post/", 2)
    page = text(editor.get(ROOT))
    assert "Pages that read the clock page lasts a second" in page
    assert "the same for each visitor, because this is its first render 1" in page
    details = text(editor.get(ROOT + "names/detail/?kind=view&name=page"))
    assert "It lasts a second, because it reads the clock at tests/dashboard/test_totals.py:" in details


@pytest.mark.topologies("single", "cluster")
def test_the_budget_is_shown_and_says_when_it_is_spent(make_cache, urls, editor):
    make_cache("default", STATS=True, PAGE_BUDGET=64 * 1024)
    urls.append(path("item/<int:pk>/", cache_page(600)(lambda request, pk: HttpResponse(str(pk)))))
    visit("/item/0/")
    page = text(editor.get(ROOT))
    assert "Budget, with 1 page " in page
    assert "is spent" not in page
    assert any("detail=budget" in status(visit(f"/item/{pk}/")) for pk in range(1, 200))
    page = text(editor.get(ROOT))
    for expected in ("of 64.0 KB", "PAGE_BUDGET is spent", "Finds PAGE_BUDGET spent 1"):
        assert expected in page
    assert resicache_json("stats")["page_budget"]["is_spent"]


def test_figures_of_the_previous_release_open_and_the_headline_is_their_rows(backend, server, editor):
    """Its minutes counted every read, and its rows had no count of requests that are never cached."""
    runtime, now_s = runtime_of(backend), server.client.time()[0]
    fields = {"\tsince": now_s, f"\t{now_s // 60}\thit": 3, f"\t{now_s // 60}\tmiss": 37}
    fields |= {"view old\thits": 3, "view old\tmisses": 1, "view old\tnot stored\ttoo-large\t": 1}
    stored = {f"{now_s // 86400}\t{field}": number for field, number in fields.items()}
    server.client.hset(runtime.reporter.figures_key, mapping=stored)
    assert "Hit rate 75% of 4 reads" in text(editor.get(ROOT))
    run(stored_figures.add(runtime.topology, runtime.reporter.figures_key, [("view old", "hits", 4)]))
    assert "Hit rate 87.5% of 8 reads" in text(editor.get(ROOT))
