"""Django's own cache_page, cache middleware and {% cache %} get early expiration."""

import itertools

import pytest
from django.http import HttpResponse
from django.middleware.cache import FetchFromCacheMiddleware, UpdateCacheMiddleware
from django.template import Context, Template
from django.test import RequestFactory
from django.views.decorators.cache import cache_page

from django_resicache.tasks import shorten_ttl
from tests.support.callers import Loader, entry_of, in_thread, make_due, set_ttl, stop_heartbeat
from tests.support.worker import QUEUE, celery_app

PAGE, HEADER_LIST = "views.decorators.cache.cache_page.*", "views.decorators.cache.cache_header.*"


@pytest.fixture(params=["cache_page", "HEAD", "middleware", "fragment"])
def visit(request, settings):
    """`visit(render)` gives the text of a page that is cached for 1000 s, and that `render` makes."""
    settings.CACHE_MIDDLEWARE_SECONDS = 1000

    def visit(render):
        def view(_):
            return HttpResponse(render())

        if request.param == "fragment":
            template = Template("{% load cache %}{% cache 1000 name %}{{ render }}{% endcache %}")
            return template.render(Context({"render": render}))
        if request.param == "middleware":
            handler = UpdateCacheMiddleware(FetchFromCacheMiddleware(view))
        else:
            handler = cache_page(1000)(view)
        return handler(RequestFactory().generic("HEAD" if request.param == "HEAD" else "GET", "/")).content.decode()

    return visit


def stored_key(cache):
    (key,) = cache.keys(PAGE) + cache.keys("template.cache.*")
    return key


def assert_one_render(visit):
    render = Loader("new", gated=True)
    first = in_thread(visit, render)
    assert render.entered.wait(10)
    assert [visit(Loader("another")) for _ in range(5)] == ["old"] * 5
    render.go.set()
    assert first.result(10) == visit(Loader("another")) == "new"


def test_one_visitor_renders_a_due_page_while_the_others_keep_it(backend, visit):
    assert visit(Loader("old")) == visit(Loader("another")) == "old"
    assert 890 < backend.ttl(stored_key(backend)) <= 1000
    make_due(backend, stored_key(backend))
    assert_one_render(visit)


def test_in_async_mode_a_task_brings_the_render_forward(make_cache, start_server, visit):
    broker = start_server()
    cache = make_cache("default", EARLY_EXPIRATION="async", GRACE=60, CELERY_APP=celery_app(broker.url))
    visit(Loader("old"))
    key = stored_key(cache)
    make_due(cache, key)
    assert visit(Loader("another")) == visit(Loader("another")) == "old"
    assert cache.drain(30)
    assert broker.client.llen(QUEUE) == 1
    assert shorten_ttl("default", cache.make_key(key), entry_of(cache, key).version.hex(), 60_000) == "shortened"
    assert_one_render(visit)


def test_with_early_expiration_off_a_page_is_served_to_its_end(make_cache, visit):
    cache = make_cache("default", EARLY_EXPIRATION=None)
    visit(Loader("old"))
    assert entry_of(cache, stored_key(cache)).timeout_ms == 1_000_000
    set_ttl(cache, stored_key(cache), 9000)
    assert visit(Loader("new")) == "old"


def test_a_cold_page_waits_for_nobody(backend, visit):
    render = Loader("first", gated=True)
    first = in_thread(visit, render)
    assert render.entered.wait(10)
    assert visit(Loader("second")) == "second"
    render.go.set()
    assert first.result(10) == "first"


def test_the_miss_goes_to_another_caller_if_no_set_follows(cache):
    key = "template.cache.name.hash"
    cache.set(key, "old", 1000)
    make_due(cache, key)
    assert [cache.get(key), cache.get(key)] == [None, "old"]
    stop_heartbeat(cache, key)
    assert [cache.get(key), cache.get(key)] == [None, "old"]


def test_the_header_list_outlives_its_page_and_is_never_due(backend):
    cache_page(1000)(lambda _: HttpResponse())(RequestFactory().get("/"))
    (header_list,) = backend.keys(HEADER_LIST)
    assert backend.ttl(header_list) > 1000
    set_ttl(backend, header_list, 9000)
    assert backend.get(header_list) == []


def test_a_get_page_is_still_reloaded_after_a_head_request_took_its_miss(backend):
    renders = itertools.count()
    view, requests = cache_page(1000)(lambda _: HttpResponse(str(next(renders)))), RequestFactory()
    view(requests.get("/"))
    assert view(requests.head("/")).content == b"0"
    key = stored_key(backend)
    make_due(backend, key)
    assert view(requests.head("/")).status_code == 200  # It is stored under a key of its own.
    stop_heartbeat(backend, key)
    assert view(requests.get("/")).content != b"0"
    assert backend.ttl(key) > 800
