"""Figures by name: what the processes count, and what an operator is told."""

import time
from contextvars import ContextVar

import pytest
from django.contrib.auth.models import Group
from django.core.cache import cache as default_cache
from django.http import HttpResponse
from django.template import engines

from django_resicache._core.load import reasons, tally
from django_resicache._ops.operations import figures, stats
from django_resicache._ops.operations.keyspace import Keyspace
from django_resicache._runtime import reporter
from django_resicache._runtime.drivers import run
from django_resicache._store import figures as stored_figures
from django_resicache.decorators import cache_page, cached
from tests.pages.ways import PAGE_CACHE
from tests.shop.models import Product
from tests.support.callers import make_due, runtime_of
from tests.support.servers import eventually
from tests.support.site import MIDDLEWARE, is_hit, status, template_response
from tests.support.site import site_fixture as site_fixture

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def backend(make_cache):
    return make_cache("default", STATS=True, TRACK="__all__")


def collect():
    keyspace = Keyspace("default")
    stats.report_own_counts(keyspace)
    return figures.collect(keyspace)


def only(kind):
    (found,) = [one for one in collect().names if one.kind == kind]
    return found


@pytest.mark.every_topology
def test_a_functions_hits_misses_and_time(backend):
    @cached(name="slow")
    def slow(number):
        time.sleep(0.01)
        return "x" * 1000

    for number in (1, 1, 1, 2):
        slow(number)
    found = only("function")
    assert (found.name, found.hits, found.misses, found.hit_rate) == ("slow", 2, 2, 0.5)
    assert found.mean_load_s >= 0.01
    assert found.saved_s == found.could_save_s == pytest.approx(2 * found.mean_load_s)
    assert 1000 < found.mean_size < 1500
    for points in (collect().last_hour, collect().last_day):
        assert [sum(getattr(point, name) for point in points) for name in ("hits", "misses", "loads")] == [2, 2, 2]
        assert sum(point.saved_s for point in points) == pytest.approx(found.saved_s, abs=1e-5)


def test_processes_are_added_up_and_one_with_only_hits_saves_the_others_time(backend):
    function = cached(name="f")(lambda: time.sleep(0.01) or 1)
    function()
    collect()
    backend._engine.config.reset()  # As another process.
    function()
    found = only("function")
    assert (found.hits, found.misses) == (1, 1)
    assert sum(point.saved_s for point in collect().last_hour) >= 0.01


def test_a_hit_makes_one_exchange(make_cache, relay):
    make_cache("default", location=relay.url, STATS=True)
    function = cached(name="f")(lambda: 1)
    function()
    runtime_of(default_cache).reporter.close()
    function()
    with relay.recorded() as sent:
        function()
    assert len(sent) == 1


def test_what_invalidated_it_is_named_as_a_model_or_a_tag(backend):
    function = cached(name="f", tags="shop:17")(lambda: Group.objects.count())
    function()
    for _ in range(2):
        Group.objects.all().update(name="x")
        Group.objects.create(name=str(Group.objects.count())).delete()
        function()
    backend.invalidate_tags("shop:17")
    function()
    found = only("function")
    assert [(one.label, one.count) for one in found.invalidated_by] == [("model auth.Group", 2), ("tag shop:*", 1)]
    assert found.depends_on == ["model auth.Group", "tag shop:*"]
    assert found.advice == "Invalidated mostly by model auth.Group."


def test_a_load_that_a_write_overtakes_names_the_table(backend):
    cached(name="f")(lambda: [Group.objects.count(), Group.objects.create(name="a").pk])()
    (refusal,) = only("function").not_stored
    assert (refusal.code, refusal.cause) == ("overtaken", "model auth.Group")


def test_a_models_rows_are_counted_one_by_one(backend):
    Product.objects.bulk_create(Product(pk=pk) for pk in (1, 2, 3))
    Product.objects.get_cached(pk=1)
    Product.objects.in_bulk_cached([1, 2, 3])
    found = only("model")
    assert (found.name, found.hits, found.misses) == ("shop.Product", 1, 3)


def test_a_fragment_has_its_own_name(backend):
    template = engines["django"].from_string("{% load resicache %}{% cache 60 menu %}x{% endcache %}")
    assert [template.render() for _ in range(3)] == ["x"] * 3
    found = only("fragment")
    assert (found.name, found.hits, found.misses) == ("menu", 2, 1)


def with_cookie(request):
    response = template_response(request, "")
    response.set_cookie("history", "secret")
    return response


def writing(request):
    Group.objects.update(name="x")
    return template_response(request, "")


def throttled(request):
    default_cache.set("seen", 1)
    return template_response(request, "")


def line(function, offset):
    return f"tests/command/test_figures.py:{function.__code__.co_firstlineno + offset}"


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (with_cookie, "Not stored: sets the cookie `history`. Set it"),
        (writing, "Not stored: writes to the table `auth_group`."),
        (throttled, f"Not stored: writes to a cache, at `{line(throttled, 1)}`."),
        (lambda request: HttpResponse(status=503), "Not stored: answers 503."),
        (lambda request: str(dict(request.headers)), f"Not stored: `{__name__}` reads all of the headers"),
    ],
)
def test_a_view_says_why_it_is_not_stored(site, settings, body, advice):
    settings.MIDDLEWARE = [*MIDDLEWARE, PAGE_CACHE]
    site.serve(lambda view: view, body)
    site.get()
    site.get()
    found = only("view")
    assert (found.hits, found.misses) == (0, 2)
    assert found.advice.startswith(advice)
    assert "secret" not in repr(found)


def greeting(request):
    return request.user.username


def test_a_personal_page_names_the_line_that_read_the_user(site):
    site.serve(cache_page(60), greeting)
    ann = site.visitor("ann")
    assert [status(ann.get()) for _ in range(2)] == ["fwd=miss; detail=user", "fwd=bypass; detail=user"]
    found = only("view")
    assert [(one.code, one.cause, one.count) for one in found.not_stored] == [("user", line(greeting, 1), 2)]
    assert found.could_save_s > 0


def by_organization(request):
    request.headers.get("X-Org")
    template = engines["django"].from_string("\n{{ request.COOKIES.theme }}")
    template.template.origin.template_name = "themed.html"
    return template.render(request=request)


def test_a_page_names_what_it_varies_on_and_the_lines_that_read_it(site):
    site.serve(cache_page(60), by_organization)
    for number in range(3):
        site.get(X_Org=str(number))
    found = only("view")
    assert [(one.item, one.read_at) for one in found.varies_on if one.read_at] == [
        ("cookie theme", "themed.html:2"),
        ("header X-Org", line(by_organization, 1)),
    ]
    assert found.advice.startswith("Stored, but apart for each value of")


@pytest.mark.parametrize(("debug", "cause"), [(False, ""), (True, '; cause="history"')])
def test_the_header_names_the_cause_only_under_debug(site, settings, debug, cause):
    settings.DEBUG = debug
    site.serve(cache_page(60), with_cookie)
    assert status(site.get()) == f"fwd=miss; detail=cookie{cause}"


def test_a_cause_stays_text_in_the_header(site, settings):
    settings.DEBUG = True
    site.serve(cache_page(60), lambda request: HttpResponse(headers={"Cache-Control": "private"}))
    assert status(site.get()) == 'fwd=miss; detail=cache-control; cause="private"'
    from django_resicache._pages.http.status import report

    header = report(HttpResponse(), "fwd=miss", reasons.Reason("cookie", 'a"\r\n,;é'))["Cache-Status"]
    assert header == 'resicache; fwd=miss; detail=cookie; cause="a%22%0D%0A%2C%3B%C3%A9"'


def test_a_page_that_works_says_so(site):
    site.serve(cache_page(60))
    eventually(lambda: is_hit(site.get()))
    for _ in range(10):
        site.get()
    assert only("view").advice == "Working well."


def test_names_and_notes_are_bounded_in_a_process(backend, monkeypatch):
    monkeypatch.setattr(tally, "MOST_NAMES", 3)
    for number in range(10):
        cached(name=f"f{number}")(lambda: 1)()
    assert {one.name: one.misses for one in collect().names} == {"f0": 1, "f1": 1, "f2": 1, "(others)": 7}
    one = runtime_of(backend).tallies.of("function", "f0")
    for number in range(100):
        one.note_unstored(reasons.Reason("cookie", f"a\tb{number}"))
    (found,) = [one for one in collect().names if one.name == "f0"]
    assert len(found.not_stored) == tally.MOST_NOTES + 1
    assert sum(one.count for one in found.not_stored) == 100


def test_names_and_notes_are_bounded_in_redis_and_old_days_go(backend, server, monkeypatch):
    monkeypatch.setattr(stored_figures, "MOST_FIELDS", 20)
    monkeypatch.setattr(stored_figures, "KEPT_FOR_NUMBERS", 10)
    runtime, key = runtime_of(backend), b"figures"
    server.client.hset(key, "1\tview old\thits", 5)
    notes = [("view a", f"varies\t{number}\t", 1) for number in range(50)]
    run(stored_figures.add(runtime.topology, key, [*notes, *((f"view {number}", "misses", 1) for number in range(50))]))
    assert server.client.hlen(key) == 20 + 1  # This minute's misses, which are added beyond the limit.
    assert len(run(stored_figures.read(runtime.topology, key)).by_name) == 11


def test_a_reset_starts_them_from_zero(backend):
    cached(name="f")(lambda: 1)()
    assert collect().names
    stats.reset(Keyspace("default"))
    assert collect().names == []


def test_items_that_differ_only_by_an_id_are_one(site):
    session_id = "k3v9x0qm" * 4

    def view(request):
        return str([request.COOKIES.get(f"seen_{name}") for name in (*range(50), session_id)] + [request.headers["Z"]])

    site.serve(cache_page(60), view)
    site.get(Z="1")
    assert [one.item for one in only("view").varies_on if one.read_at] == ["cookie seen_*", "header Z"]


def test_a_session_id_in_a_cause_does_not_reach_redis(backend, server):
    runtime = runtime_of(backend)
    runtime.tallies.of("view", "v").note_unstored(reasons.Reason("cookie", "cart_" + "k3v9x0qm" * 4))
    backend.get_or_set("k", 1)
    assert only("view").not_stored[0].cause == "cart_*"
    assert b"k3v9x0qm" not in b"".join(server.client.hkeys(runtime.reporter.figures_key))


def test_a_process_whose_notes_are_full_makes_room_again(backend, monkeypatch):
    cached(name="f")(lambda: 1)()
    one = runtime_of(backend).tallies.of("function", "f")
    for number in range(tally.MOST_NOTES):
        one.note_unstored(reasons.Reason("cookie", f"old{number}"))
    with monkeypatch.context() as patch:
        patch.setattr(reporter, "NOTES_LAST_S", -1)
        collect()
    collect()  # Waits for a report that the thread may have begun meanwhile.
    for cause in ("new", "old0"):
        one.note_unstored(reasons.Reason("cookie", cause))
    counts = {refusal.cause: refusal.count for refusal in only("function").not_stored}
    assert (counts["new"], counts["old0"], counts["old1"]) == (1, 2, 1)


def test_one_names_notes_leave_room_for_anothers(backend, monkeypatch):
    monkeypatch.setattr(stored_figures, "MOST_NOTES", 3)
    topology = runtime_of(backend).topology
    notes = [("view a", f"varies\t{number}\t", 1) for number in range(9)]
    run(stored_figures.add(topology, b"figures", [*notes, ("view a", "changed\tx\t", 1), ("view b", "varies\t\t", 1)]))
    found = run(stored_figures.read(topology, b"figures")).by_name
    assert {name: sum("\t" in field for field in counts) for name, counts in found.items()} == {
        "view a": 4,
        "view b": 1,
    }


def test_a_long_report_goes_in_short_scripts(backend, monkeypatch):
    sizes, add = [], stored_figures.add
    monkeypatch.setattr(reporter, "MOST_INCREMENTS", 4)
    monkeypatch.setattr(stored_figures, "add", lambda *given: sizes.append(len(given[2])) or add(*given))
    for number in range(3):
        cached(name=f"f{number}")(lambda: 1)()
    assert [one.misses for one in collect().names] == [1, 1, 1]
    assert max(sizes) == 4


def test_verified_hits_are_not_held_against_a_name(make_cache):
    make_cache("default", STATS=True, VERIFY=1)
    function = cached(name="f")(lambda: 1)
    for _ in range(12):
        function()
    assert only("function").advice == "Working well."


def test_advice_is_about_what_can_be_helped(site):
    site.serve(cache_page(60), lambda request: with_cookie(request) if request.GET else HttpResponse(status=404))
    for query in ("", "", "", "?a", "?a"):
        site.get("/" + query)
    assert only("view").advice.startswith("Not stored: sets the cookie `history`.")


tenant = ContextVar("tenant", default="public")


def key_of_tenant(key, prefix, version):
    return f"{tenant.get()}:{prefix}:{version}:{key}"


def test_a_tenants_request_reads_what_the_reporting_threads_sent(make_cache):
    backend = make_cache("default", STATS=True, params={"KEY_FUNCTION": key_of_tenant})
    cached(name="f")(lambda: 1)()
    own = runtime_of(backend).reporter
    own._tick()
    own.report()
    token = tenant.set("acme")
    try:
        assert only("function").misses == 1
    finally:
        tenant.reset(token)


def test_a_compiled_template_is_named_without_the_generated_codes_line(site):
    code = compile("request.COOKIES.get('theme', '')", "/templates/themed.html", "eval")  # As Jinja2 does.
    site.serve(cache_page(60), lambda request: eval(code, {"request": request}))
    site.get()
    assert figures.Variation("cookie theme", "themed.html") in only("view").varies_on


def test_a_full_redis_still_shows_its_figures_and_takes_more_later(backend, server):
    function = cached(name="f")(lambda: 1)
    function()
    collect()
    server.client.config_set("maxmemory", 1)
    try:
        function()
        assert only("function").misses == 1
    finally:
        server.client.config_set("maxmemory", 0)
    function()
    assert only("function").hits == 2


def test_a_first_miss_is_not_blamed_on_what_the_page_varies_on(site):
    site.serve(cache_page(60), by_organization)
    for _ in range(4):
        site.get()
    assert only("view").advice.startswith("Stored. Its misses found no entry")


def test_a_reload_in_the_background_is_no_miss(backend):
    function = cached(1000, name="f", early_expiration="background")(lambda: 1)
    function()
    make_due(backend, function.key())
    function()
    assert backend.drain(30)
    found = only("function")
    assert (found.hits, found.misses, backend.counters()["load"]) == (1, 1, 2)
