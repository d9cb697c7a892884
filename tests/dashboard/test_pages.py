"""What the pages that only read say."""

import re
import threading
from datetime import datetime, timedelta, timezone

import pytest

from django_resicache._ops.dashboard import charts, formats, names
from django_resicache._ops.operations import stats
from django_resicache._ops.operations.figures import Point
from django_resicache._ops.operations.keyspace import Keyspace
from django_resicache.decorators import cached
from tests.shop.models import Product

from .conftest import PAGES, ROOT, text

SESSION_ID = "k3v9x2m7q1w8e5r4t6y0u2i9o7p3a1sz"
MARKUP = "<img src=x>"

unpickled = []


def note_unpickling():
    unpickled.append(True)


class Telltale:
    def __reduce__(self):
        return note_unpickling, ()


def listed(response):
    return [row["name"] for row in response.context["rows"]]


@pytest.mark.topologies("single", "cluster")
def test_the_overview_has_the_traffic_the_health_and_the_doctors_findings(backend, client, editor):
    for _ in range(4):
        client.get("/shelf/")
    for period, words in (("hour", "the last hour"), ("", "today and yesterday")):
        response = editor.get(ROOT, {"period": period})
        assert "Hit rate 75% of 4 reads" in text(response)
        assert f"Hit rate over {words}: 75%" in response.text
    for expected in ("Breakers All closed", "Journal Empty", "Nothing pending", "with no limit", "checks passed"):
        assert expected in text(response)


def test_charts_leave_out_the_time_before_counting_began():
    start = datetime(2026, 1, 1, tzinfo=timezone.utc)
    points = [Point(start + timedelta(minutes=minute), 1, 0, 0, 0) for minute in range(60)]
    for began_min, steps in ((-500, 60), (19.5, 41), (59.5, 15)):
        chart, *_ = charts.of_points(points, since=start + timedelta(minutes=began_min))
        assert len(chart.bars) == steps


def test_the_overview_shows_trouble_that_processes_report(make_cache, start_server, editor):
    server = start_server("--maxmemory", "100mb", "--maxmemory-policy", "volatile-ttl")
    events = make_cache("default", location=server.url, STATS=True)._engine.runtime.events
    events.emit("task_dropped", count=3)
    events.emit("value_changed")
    page = text(editor.get(ROOT))
    for expected in (
        "unpublished tasks is full 3",
        "1 changed with no invalidation",
        "of 100.0 MB",
        "Use volatile-lru",
    ):
        assert expected in page


def test_a_row_says_why_its_page_is_not_stored_and_leads_to_the_details(backend, client, editor):
    client.get("/history/")
    response = editor.get(ROOT + "names/")
    assert "Not stored: sets the cookie <code>history</code>." in response.text
    details = text(editor.get(response.context["rows"][0]["url"]))
    assert "Sets the cookie history 1 Set it from a script" in details
    assert "secret" not in details


def test_the_details_name_what_invalidated_it(backend, editor):
    function = cached(name="f", tags="menu")(lambda: Product.objects.count())
    function()
    backend.invalidate_tags("menu")
    function()
    page = text(editor.get(ROOT + "names/detail/?kind=function&name=f"))
    assert "What invalidated it tag menu 1" in page
    assert "What it depends on model shop.Product" in page


def test_names_are_sorted_searched_and_paged(backend, editor, monkeypatch):
    for name, calls in (("b", 3), ("a", 2), ("c", 4)):
        function = cached(name=f"sum-{name}")(lambda: 1)
        for _ in range(calls):
            function()
    monkeypatch.setattr(names, "PER_PAGE", 2)
    first = editor.get(ROOT + "names/?order=-hits")
    assert listed(first) + listed(editor.get(first.context["next_url"])) == ["sum-c", "sum-b", "sum-a"]
    (hits,) = [heading for heading in first.context["headings"] if heading["direction"]]
    assert listed(editor.get(hits["url"])) == ["sum-a", "sum-b"]
    assert listed(editor.get(ROOT + "names/?q=M-B&order=nonsense&page=x")) == ["sum-b"]


@pytest.mark.topologies("single", "cluster")
def test_a_urls_copies_show_what_ended_them(backend, client, editor):
    for host in ("one.example", "two.example"):
        client.get("/shelf/", headers={"host": host})
    page = text(editor.get(ROOT + "lookup/?q=/shelf/"))
    assert "2 stored copies" in page
    assert "http://one.example/shelf/ Valid Age" in page
    backend.invalidate_tags("shelves")
    page = text(editor.get(ROOT + "lookup/?q=/shelf/"))
    assert "http://one.example/shelf/ Invalidated" in page
    assert "tag shelves invalidated shop.Product, any row valid" in page


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("/none/", "No stored copy"),
        ("none", "Nothing is stored"),
        ("a\0b", "Nothing is stored"),
        ("http://[", "Invalid IPv6"),
        ("a~resicache~lease", "is reserved"),
        ("x" * 2001, "longer than"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_lookup_that_finds_nothing_says_why(backend, editor, query, answer):
    assert answer in text(editor.get(ROOT + "lookup/", {"q": query}))


def test_values_are_neither_shown_nor_unpickled_and_session_ids_are_masked(backend, editor):
    backend.set(f"cart:{SESSION_ID}", ["a secret value", Telltale()], tags=f"visitor:{SESSION_ID}")
    page = text(editor.get(ROOT + "lookup/", {"q": f"cart:{SESSION_ID}"}))
    assert f"cart:{SESSION_ID[:6]}* Valid" in page
    assert (SESSION_ID in page, "secret" in page, unpickled) == (False, False, [])
    cached(name=f"cart:{SESSION_ID}")(lambda: 1)()
    response = editor.get(ROOT + "names/")
    assert SESSION_ID not in response.text
    assert "Misses 1" in text(editor.get(response.context["rows"][0]["url"]))


def test_users_text_stays_text(backend, editor):
    function = cached(name=MARKUP, tags=MARKUP)(lambda: 1)
    for _ in range(3):
        backend.invalidate_tags(MARKUP)
        function()
    backend.set(MARKUP, 1, tags=MARKUP)
    form = {"kind": "tag", "subject": MARKUP}
    for response in (
        editor.get(ROOT),
        editor.get(ROOT + "names/", {"q": MARKUP}),
        editor.get(ROOT + "names/detail/", {"kind": "function", "name": MARKUP}),
        editor.get(ROOT + "lookup/", {"q": MARKUP}),
        editor.post(ROOT + "actions/", form | {"kind": "url"}),
        editor.post(ROOT + "actions/", form),
        editor.post(ROOT + "actions/", form | {"confirm": "1"}, follow=True),
    ):
        assert "&lt;img src=x&gt;" in response.text
        assert MARKUP not in response.text


def test_backticks_become_code_after_escaping():
    assert formats.sentence("<b> `<i>`") == "&lt;b&gt; <code>&lt;i&gt;</code>"
    assert formats.sentence("`a`<b>`") == "`a`&lt;b&gt;`"


def test_no_page_scans_or_has_inline_style_or_script(make_cache, start_server, client, editor):
    server = start_server()
    make_cache("default", location=server.url, STATS=True, TRACK=["shop"])
    client.get("/shelf/")
    cached(name="f")(lambda: 1)()
    responses = [editor.get(ROOT + page) for page in PAGES]
    for kind, subject in (("url", "http://testserver/shelf/"), ("tag", "a"), ("model", "shop.Product"), ("pages", "")):
        for step in ({}, {"confirm": "1"}):
            responses.append(editor.post(ROOT + "actions/", {"kind": kind, "subject": subject} | step, follow=True))
    assert not {"cmdstat_scan", "cmdstat_keys"} & server.client.info("commandstats").keys()
    for response in responses:
        assert "no-store" in response["Cache-Control"]
        assert not re.search(r"<style|\sstyle=|<script(?![^>]* src=\"/)|\son\w+=", response.text)


def test_drawings_ignore_the_languages_decimal_comma(backend, client, editor):
    for _ in range(3):
        client.get("/shelf/")
    assert '<rect width="66.7%"' in editor.get(ROOT, headers={"accept-language": "de"}).text


def test_each_alias_has_its_own_pages(backend, make_cache, editor):
    make_cache("reports", STATS=True, params={"KEY_PREFIX": "reports"})
    cached(name="monthly", cache="reports")(lambda: 1)()
    response = editor.get(ROOT + "names/")
    assert listed(response) == []
    response = editor.get(response.context["caches"][1][1])
    assert listed(response) == ["monthly"]
    assert "Misses 1" in text(editor.get(response.context["rows"][0]["url"]))
    assert editor.get(ROOT + "?cache=unknown").status_code == 404


def test_with_stats_off_the_rest_still_works(make_cache, client, editor):
    make_cache("default", STATS=False)
    client.get("/shelf/")
    overview = text(editor.get(ROOT))
    assert "STATS is off" in overview
    assert "with no limit" in overview
    assert "1 stored copy" in text(editor.get(ROOT + "lookup/?q=/shelf/"))
    assert "STATS is off" in text(editor.post(ROOT + "actions/", {"kind": "pages"}))


@pytest.mark.parametrize("page", PAGES)
def test_a_site_with_no_such_cache_is_told_so(editor, page):
    assert "No entry of CACHES" in text(editor.get(ROOT + page))


def test_a_tenant_sees_and_purges_only_its_own(make_cache, client, editor):
    tenant = threading.local()

    def key_function(key, prefix, version):
        return f"{getattr(tenant, 'name', 'public')}:{version}:{key}"

    make_cache("default", STATS=True, params={"KEY_FUNCTION": key_function})
    tenant.name = "north"
    client.get("/shelf/")
    cached(name="for-the-north")(lambda: 1)()

    tenant.name = "south"
    assert "No stored copy" in text(editor.get(ROOT + "lookup/?q=/shelf/"))
    assert "Nothing is stored" in text(editor.post(ROOT + "actions/", {"kind": "pages"}))
    assert "With a KEY_FUNCTION" in text(editor.get(ROOT + "names/"))
    editor.post(ROOT + "actions/", {"kind": "pages", "confirm": "1"})

    tenant.name = "north"
    assert "/shelf/ Valid" in text(editor.get(ROOT + "lookup/?q=/shelf/"))
    del tenant.name
    stats.report_own_counts(Keyspace("default"))
    assert "for-the-north" in listed(editor.get(ROOT + "names/"))


def test_the_dashboard_does_not_list_its_own_pages(backend, settings, client, editor):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django_resicache.middleware.PageCacheMiddleware"]
    client.get("/shelf/")
    shown = text(editor.get(ROOT + "names/"))
    assert "conftest.shelf" in shown
    assert "django_resicache_dashboard" not in shown
