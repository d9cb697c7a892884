"""`resicache explain` and `resicache names`."""

import io
import json
from contextlib import suppress

import django
import pytest
from django.contrib.auth.models import Group
from django.core import mail
from django.core.cache import cache
from django.core.management import CommandError, call_command
from django.db import connections
from django.http import HttpResponseRedirect

from django_resicache._ops.operations import dry_run
from django_resicache.decorators import cache_page, cached
from tests.pages.ways import PAGE_CACHE
from tests.support.commands import resicache, resicache_json
from tests.support.site import MIDDLEWARE, is_hit, template_response
from tests.support.site import site_fixture as site_fixture

DATABASES = ["default", "second"]
pytestmark = [
    pytest.mark.django_db(transaction=True, databases=DATABASES),
    pytest.mark.filterwarnings("ignore:The EMAIL_BACKEND setting is deprecated"),
]
wsgi = pytest.mark.parametrize("site", ["wsgi"], indirect=True)


@pytest.fixture
def backend(make_cache):
    return make_cache("default", STATS=True, TRACK="__all__")


@pytest.fixture(autouse=True)
def only_these_databases(monkeypatch):
    """The other aliases have no server here."""
    monkeypatch.setattr(dry_run, "connections", {alias: connections[alias] for alias in DATABASES})


@pytest.fixture
def serve(site, settings):
    """Behind the middleware, a page whose view first calls this function."""
    settings.MIDDLEWARE = [*MIDDLEWARE, PAGE_CACHE]
    return lambda act: site.serve(lambda view: view, lambda request: [act(), template_response(request, "")][1])


def printed(*arguments):
    output = io.StringIO()
    with suppress(CommandError):
        call_command("resicache", "explain", *arguments, stdout=output)
    return output.getvalue()


def explain(url="/"):
    return json.loads(printed(url, "--json"))


def by_theme(request):
    request.COOKIES.get("theme")
    return Group.objects.count()


def test_explain_tells_what_a_page_depends_and_varies_on_and_leaves_no_trace(site, backend):
    site.serve(cache_page(60, tags="catalog"), by_theme)
    found = resicache_json("explain", "/")
    assert (found["would_be_stored"], found["stored_copies"]) == (True, 0)
    assert found["depends_on"] == ["auth.Group, any row", "tag catalog"]
    line = f"tests/command/test_explain.py:{by_theme.__code__.co_firstlineno + 1}"
    assert found["varies_on"][0] == {"item": "cookie theme", "read_at": line}
    assert all(text in printed("/") for text in ("It would be stored.", "auth.Group, any row", line))
    assert backend.keys("*") == []
    assert resicache_json("names")["names"] == []
    assert resicache_json("stats")["events"]["miss"] == 0

    site.get()
    assert explain("http://testserver/")["stored_copies"] == 1
    assert is_hit(site.get())
    assert [(one["hits"], one["misses"]) for one in resicache_json("names")["names"]] == [(1, 1)]


@pytest.mark.parametrize("alias", DATABASES)
def test_a_write_is_named_and_rolled_back(serve, alias):
    groups = Group.objects.using(alias)
    serve(lambda: groups.create(name=str(groups.count())))
    assert "Not stored: it writes to the table `auth_group`. Write from a POST" in printed("/")
    with pytest.raises(CommandError) as raised:
        resicache("explain", "/")
    assert raised.value.returncode == 1
    assert not groups.exists()


def test_a_first_render_that_fills_a_cache_is_not_held_against_the_page(serve):
    serve(lambda: cache.get("menu") or cache.set("menu", 1))
    found = explain()
    assert (found["would_be_stored"], found["not_stored_at_first"]["code"]) == (True, "cache-write")
    assert found["not_stored_at_first"]["cause"].startswith("tests/command/test_explain.py:")


def test_a_row_that_is_rolled_back_does_not_stay_in_a_cache(serve):
    serve(lambda: cache.get("thumbnail") or cache.set("thumbnail", Group.objects.create(name="a").pk))
    assert explain()["would_be_stored"]
    assert cache.get("thumbnail") is None


@wsgi
@pytest.mark.parametrize("has_mailers", [False, True] if django.VERSION >= (6, 1) else [False])
def test_no_mail_is_sent(serve, settings, has_mailers):
    if has_mailers:
        settings.MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}
    serve(lambda: mail.send_mail("Hello", "", None, ["ann@example.com"]))
    assert explain()["not_stored"]["code"] == "mail"
    assert mail.outbox == []


@wsgi
def test_a_view_that_raises_is_explained(serve):
    serve(lambda: 1 / 0)
    found = explain()
    assert (found["status"], found["not_stored"]["cause"]) == (500, "ZeroDivisionError")


@wsgi
def test_a_redirect_is_shown_and_not_followed(site):
    site.serve(cache_page(60), lambda request: HttpResponseRedirect("/there"))
    assert "It redirects to /there" in printed("/")
    assert len(site.renders) == 1


@wsgi
def test_a_url_that_no_page_cache_covers(site):
    site.serve(lambda view: view)
    for url, status in (("/", 200), ("/no/such/page", 404)):
        found = explain(url)
        assert (found["status"], found["view"], found["not_stored"]["code"]) == (status, None, "not-covered")


@wsgi
def test_a_path_gets_an_allowed_host_and_the_sites_scheme(site, settings):
    settings.ALLOWED_HOSTS, settings.SECURE_SSL_REDIRECT = [".shop.example"], True
    site.serve(cache_page(60))
    assert explain("/thé?a=1")["url"] == "https://shop.example/thé?a=1"
    assert site.renders[0].build_absolute_uri() == "https://shop.example/th%C3%A9?a=1"
    assert explain("http://ann:password@eu.shop.example:81")["url"] == "http://eu.shop.example:81/"
    assert explain(" shop.example/tea#top")["url"] == explain("tea")["url"] == "https://shop.example/tea"
    for url, message in (("http://other.example/", "not in ALLOWED_HOSTS"), ("ftp://tea", "starts with")):
        with pytest.raises(CommandError, match=message) as raised:
            resicache("explain", url)
        assert raised.value.returncode == 2


def test_names_gives_the_table_the_details_and_the_history(backend):
    assert "No cached view" in resicache("names")
    function = cached(name="groups")(lambda: Group.objects.count())
    function()
    for name in "ab":
        Group.objects.create(name=name)
        function()
    cached(name="other")(lambda: 1)()
    assert "Invalidated mostly by model auth.Group." in resicache("names")
    assert "1 more not shown" in resicache("names", "--limit", "1")
    details = resicache("names", "GROUPS")
    assert "model auth.Group, 2 times" in details
    assert "other" not in details
    found = resicache_json("names", "groups")
    assert [one["misses"] for one in found["names"]] == [3]
    assert sum(point["misses"] for point in found["last_hour"]) == 4
    assert found["last_day"][0]["start"].endswith("+00:00")
    with pytest.raises(CommandError, match='Did you mean "groups"'):
        resicache("names", "gruops")
