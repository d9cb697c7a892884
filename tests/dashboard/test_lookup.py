"""Looking up a URL that is not stored: its view, the reason, and what may have been meant."""

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.http import HttpResponse
from django.template import engines
from django.template.response import TemplateResponse
from django.urls import path
from django.utils.html import escape
from django.views.decorators.cache import never_cache

from django_resicache.decorators import cache_page
from django_resicache.middleware import PageCacheMiddleware

from .conftest import ROOT, shelf, text

MIDDLEWARE = "django_resicache.middleware.PageCacheMiddleware"


class Choosy(PageCacheMiddleware):
    def should_cache(self, request):
        return False


def never_called(request):
    pytest.fail("The lookup rendered the page.")


@pytest.fixture
def look_up(backend, editor):
    return lambda query: text(editor.get(ROOT + "lookup/", {"q": query}))


def test_a_refused_url_names_its_view_and_the_recorded_reason_and_links_to_the_row(backend, client, editor):
    client.get("/history/")
    response = editor.get(ROOT + "lookup/?q=/history/")
    assert "Its view is tests.dashboard.conftest.history." in text(response)
    assert "Not stored 1 time: sets the cookie history" in text(response)
    assert "this URL's reason may be another" in text(response)
    row_url = response.context["view"]["rows"][0]["row"]["url"]
    assert f'href="{escape(row_url)}"' in response.text
    assert "Sets the cookie history" in text(editor.get(row_url))


@pytest.mark.parametrize(
    ("middleware", "url", "reason"),
    [
        ([], "/nowhere/", "No URL pattern matches it."),
        ([], "/shelf/", "has counted no request for that view"),
        ([], "/plain/", "PageCacheMiddleware is not installed"),
        ([MIDDLEWARE], "/live/", "RESICACHE_PAGES[&quot;/live/*&quot;] is False"),
        ([MIDDLEWARE], "/never/", "The view has never_cache"),
        ([f"{__name__}.Choosy"], "/plain/", "Choosy.should_cache may turn it away"),
    ],
)
def test_the_urlconf_and_the_rules_give_a_reason_with_no_render(settings, urls, look_up, middleware, url, reason):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, *middleware]
    settings.RESICACHE_PAGES = {"/plain/": {"timeout": 5}, "/live/*": False}
    urls += [path("plain/", never_called), path("live/", never_called), path("never/", never_cache(never_called))]
    assert reason in look_up(url)


@pytest.mark.topologies("single", "cluster")
@pytest.mark.parametrize("typed", ["/shelf", "shelf", "/shelf/?page=1", "/SHELF/", "/de/shelf/", "/Shelf?a=1"])
def test_the_stored_url_nearby_is_suggested(client, look_up, typed):
    client.get("/shelf/")
    assert "Did you mean /shelf/? That one is stored." in look_up(typed)


def test_a_language_prefix_is_suggested_and_resolved(settings, urls, client, look_up):
    settings.LANGUAGES = [("en", "English"), ("de", "German")]
    settings.MIDDLEWARE = ["django.middleware.locale.LocaleMiddleware", *settings.MIDDLEWARE]
    urls += i18n_patterns(path("tea/", cache_page(600)(shelf), name="tea"))
    assert "Its view is tea." in look_up("/de/tea/")
    assert "Did you mean /en/tea/? A URL pattern matches that one" in look_up("/tea")
    client.get("/de/tea/")
    assert "Did you mean /de/tea/? That one is stored." in look_up("/tea")


@pytest.mark.parametrize(
    "pasted", ["thé vert/?q=a b", " /th%C3%A9%20vert/?q=a+b#top ", "www.shop.example/th%c3%a9%20vert/?q=a%20b"]
)
def test_a_url_is_found_as_it_was_pasted(urls, client, look_up, pasted):
    urls.append(path("thé vert/", cache_page(600)(lambda request: HttpResponse())))
    client.get("/thé vert/?q=a+b")
    assert "1 stored copy" in look_up(pasted)


def test_a_key_comes_before_a_url_of_the_same_text(backend, client, look_up):
    client.get("/shelf/")
    backend.set("shelf/", 1)
    assert "One entry" in look_up("shelf/")


def test_a_catch_all_views_url_lists_each_templates_row_and_picks_none(urls, client, look_up):
    def serve(request, name):
        template = engines["django"].from_string("text")
        template.template.origin.template_name = f"{name}.html"
        return TemplateResponse(request, template)

    urls.append(path("cms/<path:name>", cache_page(600)(serve), name="serve"))
    client.get("/cms/post")
    client.get("/cms/index")
    page = look_up("/cms/other")
    assert "serve (post.html)" in page
    assert "serve (index.html)" in page
    assert "only a render can tell which" in page
