"""A repeated hit is answered from a page that the process has kept, and gives what a hit that fetches it would."""

import random
import re

import pytest
from django.contrib.auth.models import Group
from django.core.exceptions import DisallowedHost
from django.db import transaction
from django.http import HttpResponse, JsonResponse
from django.shortcuts import render
from django.template import RequestContext, Template
from django.utils import translation

from django_resicache._backend import fast_path
from django_resicache._core import envelope
from django_resicache._core.load import kept
from django_resicache.decorators import cache_page, purge_page
from tests.support.site import is_hit, status
from tests.support.site import site_fixture as site_fixture
from tests.support.timings import DEADLINE_S

from .ways import caching_fixture as caching_fixture

pytestmark = pytest.mark.django_db(transaction=True)


class Labelled(HttpResponse):
    pass


@pytest.fixture(name="tracked")
def tracked_fixture(site, make_cache):
    return make_cache("default", TRACK="__all__")


@pytest.fixture(name="short_hits")
def short_hits_fixture(monkeypatch):
    """The keys of the hits that a kept page has answered."""
    hits, answer = [], fast_path._kept_value

    def noting(runtime, detail, replies):
        found = answer(runtime, detail, replies)
        if not isinstance(found, fast_path.Handover):
            hits.append(detail[0])
        return found

    monkeypatch.setattr(fast_path, "_kept_value", noting)
    return hits


def keep(site, short_hits, url="/"):
    """Gives the first response that a kept page answers."""
    before = len(short_hits)
    for _ in range(6):
        response = site.get(url)
        if len(short_hits) > before:
            return response
    raise AssertionError(status(response))


def names(request):
    return ",".join(Group.objects.order_by("name").values_list("name", flat=True))


def varied_view(request):
    text = names(request)
    match request.path:
        case "/user":
            text += request.user.username
        case "/cookie":
            text += request.COOKIES.get("theme", "")
        case "/language":
            text += translation.get_language()
        case "/json":
            return JsonResponse({"names": text})
        case "/own":
            return Labelled(text)
        case "/hole":
            source = "{% now 'Y' %}{{ text }}"
            return HttpResponse(Template(source).render(RequestContext(request, {"text": text})))
    request.section = "news"
    return HttpResponse(text, headers={"X-Names": text})


def seen(response):
    request = getattr(response, "wsgi_request", None) or response.asgi_request
    headers = {name: value for name, value in response.items() if name not in ("Age", "Expires")}
    headers["Cache-Status"] = re.sub(r"ttl=\d+", "", headers["Cache-Status"])
    return type(response), response.status_code, response.content, headers, getattr(request, "section", None)


@pytest.mark.parametrize("seed", range(2))
def test_both_paths_answer_a_random_history_alike(site, tracked, caching, short_hits, monkeypatch, seed):
    site.serve(caching(), varied_view)
    choose, urls = random.Random(seed), ["/", "/user", "/cookie", "/language", "/json", "/own", "/hole"]
    visitors = [site.visitor(), site.visitor(theme="dark"), site.visitor("ann")]
    for step in range(45):
        url, visitor = choose.choice(urls), choose.choice(visitors)
        match choose.randrange(14):
            case 0:
                Group.objects.create(name=f"group {step}")
            case 1:
                purge_page(url)
            case 2:
                tracked.delete_pattern("resicache.page.*")
        headers = choose.choice([{}, {}, {"Accept_Language": "de"}, {"If_None_Match": "*"}, {"Authorization": "x"}])
        answers = [visitor.get(url, **headers) for _ in range(4)]
        with monkeypatch.context() as patch:
            patch.setattr(fast_path, "kept_read", lambda *arguments: None)
            by_long_path = visitor.get(url, **headers)
        assert answers[0].content == by_long_path.content or 304 in (answers[0].status_code, by_long_path.status_code)
        if is_hit(answers[-1]):
            assert seen(answers[-1]) == seen(by_long_path)
    assert len(set(short_hits)) >= 5


def test_a_repeated_hit_does_not_fetch_the_body(site, make_cache, relay, caching, short_hits):
    make_cache("default", location=relay.url)
    site.serve(caching(), lambda request: "page")
    keep(site, short_hits)
    with relay.recorded() as writes:
        assert is_hit(site.get())
    (asked,) = [write for write in writes if b"resicache.page." in write]
    assert re.findall(rb"\*\d+\r\n\$\d+\r\n(\w+)", asked)[-3:] == [b"GETRANGE", b"MGET", b"PTTL"]
    assert asked.count(short_hits[0]) == 2  # It is not in the MGET.


@pytest.mark.parametrize("change", ["write", "purge", "delete", "expire", "clear", "replace"])
def test_a_kept_page_ends_at_once_with_the_stored_one(site, tracked, caching, short_hits, change):
    edition = ["old"]
    site.serve(caching(), lambda request: names(request) + edition[0])
    keep(site, short_hits)
    edition[0], raw, runtime = "new", tracked.client.get_client(), tracked._engine.runtime
    match change:
        case "write":
            Group.objects.create(name="a")
        case "purge":
            purge_page("/")
        case "delete":
            raw.delete(short_hits[0])
        case "expire":
            raw.pexpireat(short_hits[0], 1)
        case "clear":
            tracked.clear()
        case "replace":  # As another process would, with the same tokens.
            entry = runtime.codec.open(short_hits[0], raw.get(short_hits[0]))
            page = runtime.codec.decode(entry)
            page[3].content = b"new"
            entry.payload = runtime.codec.dumps(page)
            raw.set(short_hits[0], runtime.codec.seal(short_hits[0], entry), keepttl=True)
    assert site.text().endswith("new")
    assert keep(site, short_hits).content.endswith(b"new")


def test_a_signed_page_is_kept_and_an_unsigned_one_does_not_replace_it(site, make_cache, short_hits):
    cache = make_cache("default", SIGNING=True)
    site.serve(cache_page(600), lambda request: "signed")
    keep(site, short_hits)
    raw, codec = cache.client.get_client(), cache._engine.runtime.codec
    entry = codec.open(short_hits[0], raw.get(short_hits[0]))
    entry.payload = bytes(entry.payload).replace(b"signed", b"edited")
    raw.set(short_hits[0], envelope.pack(entry), keepttl=True)
    assert site.text() == "signed"
    assert len(site.renders) == 2


def test_a_kept_page_ages_by_redis_clock(site, tracked, short_hits):
    site.serve(cache_page(600, jitter=0), lambda request: "page")
    keep(site, short_hits)
    tracked.client.get_client().expire(short_hits[0], 400)
    response = keep(site, short_hits)
    assert 200 <= int(response["Age"]) < 230
    assert 370 < int(re.search(r"ttl=(\d+)", status(response))[1]) <= 400


def test_a_kept_page_is_rendered_again_in_its_early_window(site, tracked, short_hits):
    site.serve(cache_page(600, jitter=0))
    assert keep(site, short_hits).content == b"1"
    tracked.client.get_client().expire(short_hits[0], 5)
    assert site.text() == "2"


def test_verify_picks_hits_of_a_kept_page(site, make_cache, short_hits):
    runtime = make_cache("default", VERIFY=1e-12)._engine.runtime
    site.serve(cache_page(600), lambda request: "page")
    keep(site, short_hits)
    runtime.verifier._left = 0
    site.get()
    assert len(site.renders) == 2


def test_a_kept_page_waits_for_the_journal(site, tracked, short_hits, monkeypatch):
    site.serve(cache_page(600), lambda request: "page")
    keep(site, short_hits)
    journal = tracked._engine.runtime.journal
    monkeypatch.setattr(type(journal), "has_pending", property(lambda _: True, lambda *_: None), raising=False)
    assert is_hit(site.get())
    assert len(short_hits) == 1


def test_a_kept_page_is_not_served_in_an_outage(site, make_cache, relay, short_hits):
    make_cache("default", location=relay.url, FALLBACK_AFTER=DEADLINE_S)
    site.serve(cache_page(600))
    keep(site, short_hits)
    renders, site.repeats = len(site.renders), False
    with relay.partitioned():
        assert site.text() == str(renders + 1)


def test_a_kept_page_is_not_given_to_a_transaction_that_has_changed_it(tracked, short_hits, rf):
    view = cache_page(600)(lambda request: HttpResponse(names(request)))
    for _ in range(5):
        view(rf.get("/"))
    assert short_hits
    with transaction.atomic():
        Group.objects.create(name="mine")
        assert view(rf.get("/")).content == b"mine"


@pytest.mark.parametrize("labels", [["a"], {"a": "b"}, [["a"]], {"a"}], ids=repr)
@pytest.mark.parametrize("response_class", [HttpResponse, Labelled])
def test_no_request_sees_what_another_did_to_its_response(tracked, short_hits, rf, response_class, labels):
    @cache_page(600)
    def view(request):
        response = response_class("page")
        response.labels = labels
        return response

    view(rf.get("/"))
    for _ in range(4):
        response = view(rf.get("/"))
        assert (response.content, response.labels, response.status_code) == (b"page", labels, 200)
        assert not any((response.cookies, response.has_header("X-Mine"), response._resource_closers))
        response.write("mine")
        response.set_cookie("mine", "1")
        response["X-Mine"], response.status_code = "1", 500
        response._resource_closers.append(print)
        (response.labels[0] if labels == [["a"]] else response.labels).clear()
    assert len(short_hits) >= 2


@pytest.mark.parametrize("compressor", ["identity.IdentityCompressor", "zlib.ZlibCompressor"])
def test_kept_pages_stay_within_their_bound(make_cache, rf, monkeypatch, compressor):
    cache = make_cache("default", COMPRESSOR=f"django_redis.compressors.{compressor}")
    monkeypatch.setattr(kept, "MOST_BYTES", 400_000)
    view = cache_page(600)(lambda request: HttpResponse("x" * int(request.GET["size"])))
    for size in [*range(8000, 8040), 50_000]:
        for _ in range(4):
            assert len(view(rf.get("/", {"size": size})).content) == size
    pages = cache._engine.runtime.kept
    assert 10 < len(pages.by_key) < 40
    assert pages.size == sum(page.size for page in pages.by_key.values()) <= 400_000
    assert max(page.decoded_size for page in pages.by_key.values()) < 50_000


def test_no_request_sees_what_another_did_to_the_values_of_a_hole(site, tracked, short_hits, settings):
    sources = {"page.html": '{% load resicache %}{% uncached "last.html" rows=rows %}', "last.html": "{{ rows.0.pop }}"}
    options = {"loaders": [("django.template.loaders.locmem.Loader", sources)]}
    settings.TEMPLATES = [{"BACKEND": settings.TEMPLATES[0]["BACKEND"], "OPTIONS": options}]
    site.serve(cache_page(600), lambda request: render(request, "page.html", {"rows": [["a", "b"]]}))
    keep(site, short_hits)
    assert [site.text() for _ in range(3)] == ["b"] * 3


def flash(request):
    return {"flash": request.flash} if request.flash else {}


def test_no_request_sees_the_context_that_another_gave_a_jinja_hole(site, tracked, short_hits, settings, tmp_path):
    """Django's backend for Jinja adds the request's values to the very dict that it is given."""
    (tmp_path / "flash.html").write_text("[{{ flash }}]")
    sources = {"page.html": '{% load resicache %}{% uncached "flash.html" %}'}
    settings.TEMPLATES = [
        {
            "BACKEND": settings.TEMPLATES[0]["BACKEND"],
            "OPTIONS": {"loaders": [("django.template.loaders.locmem.Loader", sources)]},
        },
        {
            "BACKEND": "django.template.backends.jinja2.Jinja2",
            "DIRS": [tmp_path],
            "OPTIONS": {"context_processors": [f"{__name__}.flash"]},
        },
    ]
    message = [""]
    site.hooks["request"] = lambda request: setattr(request, "flash", message[0])
    site.serve(cache_page(600), lambda request: render(request, "page.html"))
    keep(site, short_hits)
    assert [site.text() for message[0] in ("for Ann", "")] == ["[for Ann]", "[]"]


def test_no_request_sees_what_another_did_to_its_attributes(tracked, short_hits, rf):
    @cache_page(600)
    def view(request):
        request.trail = [["home"]]
        return HttpResponse("page")

    for _ in range(5):
        view(request := rf.get("/"))
        assert request.trail[0].pop() == "home"
    assert len(short_hits) >= 2


@pytest.fixture(name="host_view")
def host_view_fixture(backend, settings):
    """A view that shows a host of its own making, so that only the page's key can keep hosts apart."""
    settings.ALLOWED_HOSTS = ["a.example", "b.example"]
    return cache_page(600)(lambda request: HttpResponse(vars(request)["shown"]))  # This read is not compared.


def get_at(view, rf, shown, own_way=None, **meta):
    request = rf.get("/", **{"HTTP_HOST": "a.example"} | meta)
    request.shown = shown
    if own_way:
        setattr(request, own_way, lambda: f"{shown}.example")
    return view(request).content.decode()


def test_the_first_request_for_a_host_shares_its_page_with_later_ones(host_view, rf):
    assert [get_at(host_view, rf, shown) for shown in "abc"] == ["a"] * 3


def test_a_forwarded_host_has_its_own_page_once_the_site_trusts_it(host_view, rf, settings):
    assert [get_at(host_view, rf, shown, HTTP_X_FORWARDED_HOST="b.example") for shown in "ab"] == ["a", "a"]
    settings.USE_X_FORWARDED_HOST = True
    assert [get_at(host_view, rf, shown, HTTP_X_FORWARDED_HOST=f"{shown}.example") for shown in "ba"] == ["b", "a"]


@pytest.mark.parametrize("own_way", ["get_host", "_get_raw_host"])
def test_a_site_that_finds_hosts_in_its_own_way_is_asked_each_time(host_view, rf, own_way):
    assert get_at(host_view, rf, "a") == "a"
    assert [get_at(host_view, rf, shown, own_way) for shown in "bab"] == ["b", "a", "b"]


def test_a_host_that_is_no_longer_allowed_gets_no_page(host_view, rf, settings):
    assert [get_at(host_view, rf, "a") for _ in range(3)] == ["a"] * 3
    settings.ALLOWED_HOSTS.remove("a.example")
    with pytest.raises(DisallowedHost):
        get_at(host_view, rf, "a")
