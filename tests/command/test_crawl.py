"""`resicache crawl`, and the options of `explain` that say who asks."""

import asyncio
import gzip
import io
import itertools
import json
import re
import signal
import subprocess
import threading
import uuid
from contextlib import suppress
from urllib.parse import quote

import pytest
from asgiref.sync import async_to_sync
from django.contrib import auth
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.core import mail, signing
from django.core.cache import cache, caches
from django.core.files.base import ContentFile
from django.core.management import CommandError, call_command
from django.db import connections, models
from django.http import FileResponse, HttpResponse, HttpResponseRedirect, StreamingHttpResponse
from django.middleware.csrf import get_token
from django.urls import clear_url_caches, include, path, re_path
from django.utils import timezone
from django.utils.cache import patch_vary_headers
from django.views.decorators.cache import cache_control, never_cache

from django_resicache._dependencies import tokens
from django_resicache._ops.command import terminal
from django_resicache._ops.operations import dry_run, links, visits
from django_resicache.decorators import cache_page, cached
from tests.pages.ways import PAGE_CACHE
from tests.support.commands import resicache, resicache_json
from tests.support.site import MIDDLEWARE, is_hit, template_response, urlpatterns
from tests.support.site import site_fixture as site_fixture

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.filterwarnings("ignore:The EMAIL_BACKEND setting is deprecated"),
    pytest.mark.parametrize("site", ["wsgi"], indirect=True),
]
HOME = "http://testserver"


@pytest.fixture
def backend(make_cache):
    return make_cache("default", STATS=True, TRACK="__all__")


@pytest.fixture(autouse=True)
def only_this_database(monkeypatch):
    monkeypatch.setattr(dry_run, "connections", {"default": connections["default"]})


@pytest.fixture
def mount(site, settings):
    """Serves these patterns behind the middleware. Gives the list of the requests that arrive."""
    settings.MIDDLEWARE, settings.ALLOWED_HOSTS = [*MIDDLEWARE, PAGE_CACHE], ["testserver", "other.example"]
    requests = []
    site.hooks["request"] = requests.append

    def mount(*patterns):
        urlpatterns[:] = patterns
        clear_url_caches()
        return requests

    return mount


def page(*acts, to=(), html=""):
    """A view that first calls each function with the request, and shows what they give and links `to`."""

    def view(request, *args, **kwargs):
        anchors = "".join(f'<a href="{target}">' for target in to)
        shown = [act(request) for act in acts]
        return template_response(request, "{{ html|safe }}{{ shown }}", html=html + anchors, shown=shown)

    return view


def site_of(**views):
    """Each view is at its name, and the home page links to all."""
    named = [path(f"{name}/", view, name=name) for name, view in views.items()]
    return [path("", page(to=[f"/{name}/" for name in views]), name="home"), *named]


def printed(*arguments):
    output = io.StringIO()
    with suppress(CommandError):
        call_command("resicache", *arguments, stdout=output)
    return output.getvalue()


def crawl(*arguments):
    return json.loads(printed("crawl", *arguments, "--json"))


def pages(*arguments):
    return {one["url"].removeprefix(HOME): one for one in crawl(*arguments)["pages"]}


def codes(one):
    return [reason["code"] for reason in one["reasons"]]


def paste_rules(settings, *arguments):
    """As an owner would, from what is printed."""
    pasted = {}
    exec(re.search(r"^RESICACHE_PAGES = \{$.*?^\}$", printed("crawl", *arguments), re.S | re.M)[0], pasted)
    new, old = pasted["RESICACHE_PAGES"], getattr(settings, "RESICACHE_PAGES", {})
    settings.RESICACHE_PAGES = new | {key: rule for key, rule in old.items() if key not in new}
    return new


def ask_a_service(request):
    subprocess.run(["true"], check=True)


def read_the_clock(request):
    timezone.now()


def greet(request):
    return request.user.get_username()


def with_cookie(view):
    def wrapper(request):
        response = view(request)
        response.set_cookie("history", "a secret value")
        return response

    return wrapper


def xml(root, *urls):
    entries = "".join(f"<url><loc>{url}</loc></url>" for url in urls)
    return lambda request: HttpResponse(f"<{root}>{entries}</{root}>", content_type="application/xml")


def line_in(function):
    return f"tests/command/test_crawl.py:{function.__code__.co_firstlineno + 1}"


# What it reports.


def test_pages_that_could_be_hits_are_told_apart_from_those_never_cached(mount, settings):
    settings.RESICACHE_PAGES = {"live": False}
    views = {
        "rates": page(ask_a_service),
        "account": never_cache(with_cookie(page())),
        "old": lambda request: HttpResponseRedirect("/missing/"),
        "live": page(),
        "broken": page(lambda request: 1 / 0),
    }
    mount(*site_of(**views))
    assert {url: (one["verdict"], *codes(one)) for url, one in pages().items()} == {
        "/": ("hit",),
        "/rates/": ("miss", "service"),
        "/account/": ("never", "cache-control"),
        "/old/": ("never", "status"),
        "/missing/": ("never", "status"),
        "/live/": ("never", "left-alone"),
        "/broken/": ("error", "failed"),
    }
    assert crawl()["hit_share"] == 0.5
    text = printed("crawl")
    assert "1 of 2 pages would be hits (50%). With the rules below, 2 would." in text
    assert f"`{line_in(ask_a_service)}`.\n  A rule below mends that.\n    rates: {HOME}/rates/\n" in text
    assert "raises `ZeroDivisionError`" in text


def test_every_reason_is_reported_and_no_rule_is_offered_that_would_not_be_enough(mount):
    views = {
        "both": with_cookie(page(ask_a_service)),
        "hidden": page(ask_a_service, lambda request: uuid.uuid4()),
        "counter": page(lambda request: Group.objects.create(name=uuid.uuid4().hex) and None),
    }
    mount(*site_of(**views))
    found = pages()
    assert [codes(found[f"/{name}/"]) for name in views] == [
        ["cookie", "service"],
        ["service", "unstable"],
        ["database-write"],
    ]
    assert crawl()["rules"] == []
    assert "a secret value" not in printed("crawl") + printed("crawl", "--json")
    assert "Also, it gets data from another service" in printed("explain", "/both/")


def varying_middleware(get_response):
    def middleware(request):
        response = get_response(request)
        patch_vary_headers(response, ["X-Device"])
        return response

    return middleware


def test_a_reason_that_is_found_late_does_not_hide_behind_an_earlier_one(mount, settings, backend):
    views = {
        "random": with_cookie(page(lambda request: uuid.uuid4())),
        "token": page(get_token),  # It differs each time, but that is no second fault.
        "counter": page(lambda request: cache.set("count", 1), lambda request: uuid.uuid4()),
        "wide": with_cookie(page(lambda request: cache.get_many(map(str, range(tokens.MOST_TOKENS + 1))))),
        "history": with_cookie(page(lambda request: request.COOKIES.get("history"))),  # No middleware issues it.
    }
    mount(*site_of(**views))
    found = pages()
    assert [codes(found[f"/{name}/"]) for name in views] == [
        ["cookie", "unstable"],
        ["csrf-token"],
        ["cache-write", "unstable"],
        ["cookie", "too-many"],
        ["cookie"],
    ]
    assert backend.keys("*") == ["count"]
    settings.MIDDLEWARE = [f"{__name__}.varying_middleware", *settings.MIDDLEWARE]
    assert codes(pages("/random/")["/random/"]) == ["cookie", "vary", "unstable"]
    assert "Also, it has a `Vary: X-Device`" in printed("explain", "/random/")


def test_earlier_refusals_and_first_fills_do_not_colour_a_page(mount):
    def act(request):
        number = int(request.path.strip("/"))
        if number < 20:
            return cache.set("throttle", cache.get("throttle", 0) + 1)
        return cache.get(f"menu:{number}") or cache.set(f"menu:{number}", 1, None)

    mount(path("", page(to=[f"/{number}/" for number in range(22)])), path("<int:number>/", page(act), name="item"))
    found = pages()
    assert all("cache-write" in codes(found[f"/{number}/"]) for number in range(20))
    assert [found[url]["verdict"] for url in ("/20/", "/21/")] == ["hit", "hit"]
    assert f"item: {HOME}/0/ and 19 more" in printed("crawl")


def test_a_short_life_names_its_line_key_or_function(mount):
    cache.set("tickets", 5, 90)
    rates = cached(30, name="rates")(lambda: 1)
    views = {
        "clock": page(read_the_clock),
        "key": page(lambda request: cache.get("tickets")),
        "inner": page(lambda request: rates()),
        "brief": cache_control(max_age=5)(page()),
    }
    mount(*site_of(**views))
    lives = {url.strip("/"): one["life"] for url, one in pages().items()}
    assert lives[""] is None
    assert lives["clock"] == {"seconds": 1, "text": f"reads the clock, at `{line_in(read_the_clock)}`"}
    assert "tickets`" in lives["key"]["text"]
    assert "`rates`" in lives["inner"]["text"]
    assert lives["brief"] == {"seconds": 5, "text": "is limited by its own `max-age` or `Expires`"}
    assert "It would last 1 s: it reads the clock" in printed("explain", "/clock/")


def test_it_says_when_the_middleware_or_tracking_is_missing(mount, settings, make_cache):
    mount(*site_of(decorated=cache_page(60)(page())))
    assert "is not" not in printed("crawl")
    settings.MIDDLEWARE = MIDDLEWARE
    make_cache("default")
    text = printed("crawl")
    assert all(part in text for part in ("PageCacheMiddleware is not installed", "TRACK is not set", "1 of 2 pages"))


def test_a_sites_text_cannot_act_on_the_terminal(mount, settings):
    odd = "/[red]%1B[2J*%22%20$"
    mount(path("", page(to=[odd]), name="home"), re_path(r"(?s)^.+", page(ask_a_service), name="any"))
    assert "\x1b" not in printed("crawl")
    paste_rules(settings)
    assert crawl()["hit_share"] == 1


def test_what_a_view_prints_stays_out_of_the_json(mount, capsys):
    mount(path("", page(lambda request: print("debugging"))))
    call_command("resicache", "crawl", "--json")
    output = capsys.readouterr()
    assert (json.loads(output.out)["hits"], "debugging" in output.err) == (1, True)


def test_a_missing_sitemap_is_not_logged_but_an_errors_traceback_is(mount, caplog):
    mount(*site_of(broken=page(lambda request: 1 / 0)))
    crawl()
    assert [record.status_code for record in caplog.records if record.name == "django.request"] == [500]


def test_a_crawl_that_finds_no_page_fails(mount):
    mount()
    with pytest.raises(CommandError, match="No page answered 200") as raised:
        resicache("crawl")
    assert raised.value.returncode == 1


def test_a_log_is_told_now_and_then_which_url_is_being_crawled(mount, monkeypatch):
    monkeypatch.setattr(terminal, "LOG_EVERY_S", 0.01)
    told = threading.Event()

    class Log(io.StringIO):
        def write(self, text):
            if text == f"Crawling: 1 done, now at {HOME}/slow/\n":
                told.set()

    mount(*site_of(slow=page(lambda request: told.wait(10))))
    call_command("resicache", "crawl", "--json", stdout=(output := io.StringIO()), stderr=Log())
    assert (told.is_set(), len(json.loads(output.getvalue())["pages"])) == (True, 2)


def test_a_terminal_is_shown_the_url_that_is_being_crawled(mount, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", screen := Terminal())
    mount(path("[/red]", page()))
    resicache("crawl", "/[/red]")
    assert f"{HOME}/[/red]" in screen.getvalue()


def run_out_of_time():
    signal.raise_signal(signal.SIGALRM)


def test_a_view_that_hangs_is_named_and_the_crawl_goes_on(mount, database, monkeypatch):
    monkeypatch.setattr(dry_run, "connections", {database: connections[database]})

    def stubborn(request):
        Group.objects.create(name="a")
        with suppress(Exception):
            run_out_of_time()

    mount(*site_of(stuck=page(stubborn), next=page(lambda request: Group.objects.count())))
    found = pages("/stuck/", "/next/", "--timeout", "60")
    assert (found["/stuck/"]["verdict"], found["/next/"]["verdict"], Group.objects.count()) == ("error", "hit", 0)
    assert found["/stuck/"]["reasons"][0]["text"].endswith(f"in 60 s, and was stopped at `{line_in(run_out_of_time)}`")


@pytest.mark.parametrize("kind", ["sync", "stream"])
def test_explain_gives_up_on_a_view_that_hangs(mount, kind):
    def stream(request):
        return StreamingHttpResponse(itertools.repeat(b""), content_type="text/xml")

    mount(path("", stream if kind == "stream" else lambda request: threading.Event().wait(20)))
    assert "gave no answer in 0.3 s" in printed("explain", "/", "--timeout", "0.3")


def test_a_query_that_hangs_is_stopped(mount, database, monkeypatch):
    connection = connections[database]
    monkeypatch.setattr(dry_run, "connections", {database: connection})
    endless = {
        "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n",
        "postgresql": "SELECT pg_sleep(1000)",
    }
    if connection.vendor not in endless:
        pytest.skip("mysqlclient can't cancel a query.")
    mount(path("", lambda request: connection.cursor().execute(endless[connection.vendor])))
    assert "gave no answer in 0.5 s" in printed("explain", "/", "--timeout", "0.5")
    assert Group.objects.using(database).count() == 0


@pytest.fixture
def signal_and_hang():
    """Python overlooks a signal that comes just before a thread blocks. So a harmless one keeps waking the thread."""

    async def signal_and_hang(first):
        for number in [first, *[signal.SIGURG] * 400]:
            signal.pthread_kill(threading.main_thread().ident, number)
            await asyncio.sleep(0.05)

    earlier = signal.signal(signal.SIGURG, lambda *_: None)
    yield signal_and_hang
    signal.signal(signal.SIGURG, earlier)


def test_an_async_view_that_hangs_is_cancelled_so_that_the_command_can_exit(mount, signal_and_hang):
    ended = threading.Event()

    async def sleeper(request):
        try:
            await signal_and_hang(signal.SIGALRM)
        finally:
            ended.set()

    mount(path("", sleeper))
    assert "gave no answer" in printed("explain", "/")
    assert ended.wait(10)


@pytest.mark.parametrize("as_json", [False, True])
def test_ctrl_c_gives_a_partial_report_and_rolls_back(mount, database, monkeypatch, ctrl_c, as_json):
    monkeypatch.setattr(dry_run, "connections", {database: connections[database]})
    stopped = page(lambda request: Group.objects.create(name="a"), lambda request: signal.raise_signal(ctrl_c))
    mount(*site_of(rates=page(ask_a_service), stopped=stopped, unseen=page()))
    with pytest.raises(CommandError, match="partial") as raised:
        call_command("resicache", "crawl", *["--json"] * as_json, stdout=(output := io.StringIO()))
    assert (raised.value.returncode, Group.objects.count()) == (130, 0)
    if as_json:
        found = json.loads(output.getvalue())
        assert (found["is_interrupted"], len(found["pages"]), len(found["rules"])) == (True, 2, 1)
    else:
        assert all(part in output.getvalue() for part in ("report is partial", "1 of 2 pages", '"rates": {'))
        assert "--limit" not in output.getvalue()


@pytest.fixture
def ctrl_c():
    """A process that was started in the background ignores the signal."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield signal.SIGINT
    signal.signal(signal.SIGINT, earlier)


def test_ctrl_c_cancels_an_async_view(mount, ctrl_c, signal_and_hang):
    cancelled = threading.Event()

    async def sleeper(request):
        try:
            await signal_and_hang(ctrl_c)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    mount(path("", sleeper))
    assert crawl()["is_interrupted"]
    assert cancelled.wait(10)


def test_a_sitemap_that_fails_is_reported(mount):
    mount(path("", page()), path("sitemap.xml", lambda request: 1 / 0))
    assert f"It raises `ZeroDivisionError`: {HOME}/sitemap.xml" in printed("crawl")


# Its rules.


def test_pasted_rules_make_their_pages_lasting_hits(mount, site, settings):
    User.objects.create_user("ann")
    mount(*site_of(rates=page(ask_a_service), news=page(read_the_clock), me=page(greet, ask_a_service)))
    assert "the service's answer may be 60 s old" in printed("crawl", "--user", "ann")
    assert paste_rules(settings, "--user", "ann") == {
        "rates": {"allow": ["service"], "timeout": 60},
        "news": {"allow": ["clock"], "timeout": 60},
        "me": {"per_user": True, "allow": ["service"], "timeout": 60},
    }
    again = crawl("--user", "ann")
    assert (again["hit_share"], again["rules"], [one["life"] for one in again["pages"]]) == (1, [], [None] * 4)
    ann = site.visitor("ann")
    for url in ("/rates/", "/news/", "/me/"):
        ann.get(url)
        assert is_hit(ann.get(url))


def test_a_package_whose_views_read_the_user_gets_one_rule(mount, settings):
    User.objects.create_user("ann")
    mount(path("", include((site_of(a=page(greet), b=page(greet), c=page(greet, read_the_clock)), "wiki"))))
    pasted = paste_rules(settings, "--user", "ann")
    assert pasted == {"wiki:c": {"allow": ["clock"], "timeout": 60}, "wiki:*": {"per_user": True}}
    assert crawl("--user", "ann")["hit_share"] == 1


def test_a_catch_all_view_gets_rules_by_path(mount, settings):
    slow = ["/rates/", "/shops/a/", "/shops/b/", "/shops/c/", "/blog/a/", "/blog/b/", "/blog/c/"]
    view = page(lambda request: ask_a_service(request) if request.path in slow else None, to=[*slow, "/blog/d/"])
    mount(re_path(r"^((?:[\w-]+/)*)$", view, name="serve"))
    assert set(paste_rules(settings)) == {"/rates/", "/shops/?*", "/blog/a/", "/blog/b/", "/blog/c/"}
    assert crawl()["hit_share"] == 1


@pytest.mark.parametrize("key", ["rates", "/rates/*"])
def test_a_rule_keeps_what_the_sites_own_rule_gave(mount, settings, key):
    settings.RESICACHE_PAGES = {key: {"allow": ["clock"], "timeout": 10, "ignore_params": ["utm_*"]}}
    mount(*site_of(rates=page(ask_a_service, read_the_clock)))
    kept = {"ignore_params": ["utm_*"]} if key == "rates" else {}
    assert paste_rules(settings) == {"rates": {"allow": ["clock", "service"], "timeout": 10} | kept}
    assert crawl()["hit_share"] == 1


def test_no_rule_is_offered_for_a_view_with_its_own_cache_page(mount):
    User.objects.create_user("ann")
    mount(*site_of(me=cache_page(60)(page(greet))))
    found = crawl("--user", "ann")
    assert (found["misses"], found["rules"]) == (1, [])


def test_the_price_of_the_clock_covers_links_that_expire(mount):
    mount(path("", page(lambda request: signing.dumps("a download") and None), name="home"))
    assert "a signed link may be 60 s old when it is shown, or be accepted 60 s after it expired" in printed("crawl")


def test_own_copies_are_not_offered_where_a_basket_would_stay_as_it_was(mount, make_cache):
    make_cache("default")
    User.objects.create_user("ann")
    mount(path("", page(greet, lambda request: request.user.groups.count()), name="basket"))
    found = crawl("--user", "ann")
    assert (found["misses"], found["rules"]) == (1, [])


# Where it goes.


@pytest.mark.parametrize("kind", ["file", "async", "endless", "redirect"])
def test_a_sitemap_is_followed_however_it_is_served(mount, kind):
    text = f"<urlset><url><loc>{HOME}/listed/</loc></url></urlset>".encode()

    async def chunks():
        yield text[:20]
        yield text[20:]

    views = {
        "file": lambda request: FileResponse(io.BytesIO(text), filename="sitemap.xml"),
        "async": lambda request: StreamingHttpResponse(chunks(), content_type="text/xml"),
        "endless": lambda request: StreamingHttpResponse(itertools.repeat(text.ljust(10**6)), content_type="text/xml"),
        "redirect": lambda request: HttpResponseRedirect("/en/map.xml"),
    }
    others = path("en/map.xml", views["file"]), path("", page()), path("listed/", page())
    mount(path("sitemap.xml", views[kind]), *others)
    assert {url: one["verdict"] for url, one in pages().items()} == {"/": "hit", "/listed/": "hit"}


@pytest.mark.parametrize("served", ["file", "bytes", "encoded"])
@pytest.mark.parametrize("found", ["guessed", "in an index", "given"])
def test_a_gzipped_sitemap_is_read(mount, served, found):
    packed = gzip.compress(f"<urlset><url><loc>{HOME}/listed/</loc></url></urlset>".encode())
    views = {
        "file": lambda request: FileResponse(io.BytesIO(packed), filename="sitemap.xml.gz"),
        "bytes": lambda request: StreamingHttpResponse([packed], content_type="application/octet-stream"),
        "encoded": lambda request: HttpResponse(packed, content_type="text/xml", headers={"Content-Encoding": "gzip"}),
    }
    index = [path("sitemap.xml", xml("sitemapindex", f"{HOME}/sitemap.xml.gz"))] if found == "in an index" else []
    mount(path("sitemap.xml.gz", views[served]), path("", page()), path("listed/", page()), *index)
    assert set(pages(*(["/", "/sitemap.xml.gz"] if found == "given" else []))) == {"/", "/listed/"}


def test_only_the_start_of_a_gzipped_sitemap_is_unpacked_and_a_damaged_one_lists_nothing(mount):
    text = f"<urlset><loc>{HOME}/early/</loc>".ljust(visits.MOST_BYTES_READ) + f"<loc>{HOME}/late/</loc></urlset>"
    files = {"/large.gz": gzip.compress(text.encode()), "/damaged.gz": b"\x1f\x8b is not all that it takes"}
    mount(re_path(r".*\.gz$", lambda request: FileResponse(io.BytesIO(files[request.path]))), re_path("", page()))
    assert set(pages(*files)) == {"/early/", "/damaged.gz"}


def test_it_never_leaves_the_site(mount):
    away = [
        "http://other.example/a/",
        "//other.example/b/",
        "http://testserver@other.example/",
        "http://testserver:81/",
    ]
    odd = ["mailto:ann@example.com", "javascript:go()", "http://[broken", "/static/site.css", "#top"]
    requests = mount(
        path("", page(to=[*away, *odd, "/based/", "out/", "HTTP://ann:password@TESTSERVER:80/out/#top"])),
        path("based/", page(html='<base href="http://other.example/">', to=["/c/"])),
        path("out/", lambda request: HttpResponseRedirect("http://other.example/d/")),
        path("sitemap.xml", xml("sitemapindex", "http://other.example/map.xml", f"{HOME}/map.xml")),
        path("map.xml", xml("urlset", "http://other.example/e/", "https://testserver/listed/?a=1&amp;b=2")),
        path("listed/", page()),
    )
    assert set(pages()) == {"/", "/based/", "/out/", "/listed/?a=1&b=2"}
    assert {(request.method, request.get_host()) for request in requests} == {("GET", "testserver")}
    assert "leads to other.example, which was not followed" in printed("crawl")
    assert set(pages("/map.xml")) == {"/listed/?a=1&b=2"}
    for url in ("http://elsewhere.example/", "//elsewhere.example/"):
        with pytest.raises(CommandError, match="not in ALLOWED_HOSTS"):
            resicache("crawl", url)


def test_a_site_under_a_script_name_is_followed(mount, settings):
    settings.FORCE_SCRIPT_NAME = "/shop"
    mount(path("", page(to=["/shop/tea/"])), path("tea/", page()))
    assert [one["verdict"] for one in pages("/shop/").values()] == ["hit", "hit"]


def test_endless_links_end(mount):
    def calendar(request, month):
        return page(to=[f"/month/{month + 1}/"])(request)

    def search(request):
        return page(to=[f"?{request.GET.urlencode()}&{letter}=1" for letter in "abcdef"])(request)

    mount(path("month/<int:month>/", calendar), path("search/", search))
    found = crawl("/month/1/", "/search/")
    assert len(found["pages"]) == 2 + links.DEEPEST + links.MOST_QUERIES_FOR_PATH
    assert (found["is_cut_short"], found["left_out"]) == (False, f"{HOME}/search/?&d=1")


def test_an_admin_does_not_use_the_limit_up(mount):
    lists = never_cache(page(to=[f"/admin/{number}/" for number in range(30)]))
    mount(re_path("^admin/", lists), *site_of(admin=lists))
    found = crawl("--limit", "20")
    assert (found["never_cached"], found["is_cut_short"]) == (links.MOST_NEVER_CACHED, False)


def test_a_crawl_that_the_limit_cuts_short_says_so_and_has_seen_each_section(mount):
    mount(re_path("", page(to=[*(f"/products/{number}/" for number in range(50)), "/blog/tea/"])))
    assert set(pages("--limit", "3")) == {"/", "/products/0/", "/blog/tea/"}
    assert "The limit of 3 cut the crawl short" in printed("crawl", "--limit", "3")


def test_streams_files_and_huge_pages_are_coped_with(mount, settings):
    settings.DEBUG_PROPAGATE_EXCEPTIONS = True
    files = []
    views = {
        "endless": lambda request: StreamingHttpResponse(itertools.repeat(b"more")),
        "file": lambda request: files.append(io.BytesIO(b"%PDF")) or FileResponse(files[-1]),
        "image": lambda request: HttpResponse(b'\xff<a href="/no/">', content_type="image/png"),
        "huge": page(html=" " * visits.MOST_BYTES_READ, to=["/no/"]),
        "broken": lambda request: 1 / 0,
        "last": page(html="<![odd["),
    }
    mount(*site_of(**views))
    assert [codes(one) for one in pages().values()] == [
        *([], ["streaming"], ["streaming"], ["no-template"], ["too-large"], ["failed"], [])
    ]
    assert [file.closed for file in files] == [True]


# What it leaves.


def test_it_stores_no_page_counts_nothing_and_sends_no_mail(mount, backend):
    mount(*site_of(letter=page(lambda request: mail.send_mail("Hello", "", None, ["ann@example.com"]))))
    assert codes(pages()["/letter/"]) == ["mail"]
    assert (mail.outbox, backend.keys("*"), resicache_json("names")["names"]) == ([], [], [])


def test_each_page_is_rolled_back_before_the_next_and_its_error_spoils_no_other(mount, database, monkeypatch):
    monkeypatch.setattr(dry_run, "connections", {database: connections[database]})
    User.objects.create_user("ann")
    counts = []
    views = {
        "write": page(lambda request: Group.objects.get_or_create(name="a")[0]),
        "broken": page(lambda request: connections[database].cursor().execute("SELECT * FROM no_such_table")),
        "read": page(lambda request: counts.append(Group.objects.count())),
    }
    mount(*site_of(**views))
    assert [one["verdict"] for one in pages("--user", "ann").values()] == ["hit", "hit", "error", "hit"]
    assert (set(counts), Group.objects.count(), Session.objects.count()) == ({0}, 0, 0)


@pytest.mark.parametrize("alias", ["default", "other"])
def test_no_key_keeps_a_row_that_was_rolled_back(mount, settings, alias):
    settings.CACHES = {**settings.CACHES, "other": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}}
    used = caches[alias]
    used.set("lock", "another caller's")

    def act(request):
        pk = Group.objects.get_or_create(name="a")[0].pk
        used.add("lock", pk)
        used.add("added", pk)
        used.get_or_set("value", pk)
        used.get_or_set("loaded", lambda: pk)
        used.get_or_set("made", lambda: Group.objects.get_or_create(name="b")[0].pk)
        async_to_sync(used.aadd)("awaited", pk)
        used.set("versioned", pk, 60, 2)
        used.set_many(data={"many": pk})

    mount(path("", page(act)))
    crawl()
    left = used.get_many(["lock", "added", "value", "loaded", "made", "many", "awaited"])
    left |= used.get_many(["versioned"], version=2)
    used.clear()
    assert left == {"lock": "another caller's"}


def test_a_file_goes_with_the_row_that_was_rolled_back(mount, settings, tmp_path):
    """As a thumbnail's does, which each page would otherwise leave under a new name."""
    settings.MEDIA_ROOT = str(tmp_path)
    settings.STORAGES = {
        **settings.STORAGES,
        "default": {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": {"allow_overwrite": True}},
    }
    Group.objects.create(name="old.png")
    field = models.FileField()
    field.set_attributes_from_name("name")

    def act(request):
        for name in ("new.png", "old.png"):
            field.attr_class(Group(), field, None).save(name, ContentFile(b"image"), save=False)
        Group.objects.get_or_create(name="new.png")

    mount(path("", page(act)))
    assert crawl()["errors"] == 0
    assert [file.name for file in tmp_path.iterdir()] == ["old.png"]


@pytest.mark.parametrize("engine", ["db", "cached_db", "cache", "file", "signed_cookies"])
def test_a_users_session_outlasts_a_logout_link_and_not_the_crawl(mount, settings, backend, tmp_path, engine):
    settings.SESSION_ENGINE, settings.SESSION_FILE_PATH = f"django.contrib.sessions.backends.{engine}", str(tmp_path)
    User.objects.create_user("ann")
    views = {"logout": page(auth.logout), "cycle": page(lambda request: request.session.cycle_key()), "me": page(greet)}
    mount(*site_of(**views))
    assert codes(pages("--user", "ann")["/me/"]) == ["user"]
    assert (Session.objects.count(), backend.keys("*"), list(tmp_path.iterdir())) == (0, [], [])
    assert User.objects.get().last_login is None


def test_a_user_who_cannot_log_in_is_named(mount):
    User.objects.create_user("gone", is_active=False)
    for name, message in (("nobody", "no user whose username is 'nobody'"), ("gone", "Are they active")):
        with pytest.raises(CommandError, match=message) as raised:
            resicache("crawl", "--user", name)
        assert raised.value.returncode == 4


# `explain`.


def test_explain_asks_with_a_user_headers_and_cookies_and_prints_no_value(mount):
    User.objects.create_user("ann")

    def show(request):
        return cache.get(f"cart:{request.COOKIES.get('cart')}"), request.headers.get("HX-Request")

    requests = mount(*site_of(me=page(greet), cart=page(show)))
    assert "Not stored: it reads a logged-in user" in printed("explain", "/me/", "--user", "ann")
    given = ["--cookie", "cart=Secret-1234; a=b", "--header", "hx-request: true", "--header", "Accept=text/plain"]
    text = printed("explain", "/cart/", *given) + printed("explain", "/cart/", *given, "--json")
    sent = requests[-1]
    assert dict(sent.COOKIES) == {"cart": "Secret-1234", "a": "b"}
    assert (sent.headers["HX-Request"], sent.headers["Accept"]) == ("true", "text/plain")
    assert ("cookie cart" in text, "cart:*" in text, "Secret" in text) == (True, True, False)
    for option in ("--cookie", "--header"):
        with pytest.raises(CommandError, match="takes a name and a value") as raised:
            resicache("explain", "/", option, "Secret")
        assert "Secret" not in str(raised.value)


@pytest.mark.parametrize("value", ["q7", "q7zk", "q7/zk+é"])
@pytest.mark.parametrize("given", ["--cookie=pin={}", "--header=Pin: Basic {}"])
def test_explain_prints_no_value_however_short_or_encoded(mount, given, value):
    views = {
        "key": page(lambda request: cache.get(f"cart_{value}")),
        "away": lambda request: HttpResponseRedirect("/in/?next=" + quote(f"/?pin={value}", safe="")),
    }
    mount(*site_of(**views))
    text = printed("explain", "/key/", given.format(value)) + printed("explain", "/away/", given.format(value))
    assert ("cart_*" in text, "pin%3D*" in text, "q7" in text) == (True, True, False)


def test_explain_sends_any_text_as_a_browser_would(mount):
    requests = mount(path("", page(lambda request: request.COOKIES.get("sky"))))
    assert "It would be stored." in printed("explain", "/", "--cookie", "sky=☃")
    assert dict(requests[-1].COOKIES) == {"sky": "☃"}


def failing_middleware(get_response):
    return lambda request: 1 / 0


def test_explain_names_what_earlier_middleware_raised(mount, settings):
    settings.MIDDLEWARE = [f"{__name__}.failing_middleware", *settings.MIDDLEWARE]
    assert "Not stored: it raises `ZeroDivisionError`." in printed("explain", "/")


def test_explain_names_the_rule_for_a_page_that_reads_the_user(mount):
    User.objects.create_user("ann")
    mount(path("", page(greet)))
    assert "per_user" in printed("explain", "/", "--user", "ann")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["crawl", "--limit", "0"], "--limit: must be"),
        (["crawl", "--timeout", "0"], "--timeout: must be more than 0 seconds"),
        (["crawl", "http://localhost:x/"], "is not a host"),
        (["explain", "/", "--user", "ann", "--cookie", "sessionid=abc"], "not both"),
    ],
)
def test_a_bad_argument_is_told_what_is_wrong_with_it(mount, settings, arguments, message):
    settings.ALLOWED_HOSTS = ["*"]
    with pytest.raises(CommandError, match=message):
        resicache(*arguments)


def test_explain_keeps_a_session_that_it_was_given(mount, site, settings):
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.cache"
    mount(*site_of(me=page(greet, lambda request: request.session.update({"seen": True}))))
    ann = site.visitor("ann")
    assert "logged-in user" in printed("explain", "/me/", "--cookie", f"sessionid={ann.client.session.session_key}")
    assert "ann" in ann.text("/me/")
