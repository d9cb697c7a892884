"""What middleware does to a response after the render, such as issuing a cookie, decides whether it is stored."""

import asyncio
import secrets

import pytest
from django.contrib.auth.models import Group
from django.db import transaction
from django.http import HttpResponse
from django.utils.cache import patch_vary_headers
from django.utils.deprecation import MiddlewareMixin
from django.utils.functional import SimpleLazyObject
from django.views.decorators.csrf import csrf_protect

from django_resicache._pages.keys import PREFIX
from django_resicache.decorators import cache_page
from tests.support.servers import eventually
from tests.support.site import MIDDLEWARE, is_hit, status, template_response
from tests.support.site import site_fixture as site_fixture

pytestmark = pytest.mark.django_db(transaction=True)


def issue_cart(get_response):
    def middleware(request):
        request.cart = request.COOKIES.get("cart") or secrets.token_hex()
        response = get_response(request)
        response.set_cookie("cart", request.cart)
        return response

    return middleware


def issue_cart_lazily(get_response):
    def middleware(request):
        request.cart = SimpleLazyObject(lambda: request.COOKIES.get("cart") or secrets.token_hex())
        response = get_response(request)
        response.set_cookie("cart", str(request.cart))
        return response

    return middleware


@pytest.mark.parametrize("by", ["decorator", "middleware"])
def test_a_new_visitor_never_sees_the_value_that_another_was_issued(site, settings, by):
    last = ["django_resicache.middleware.PageCacheMiddleware"] if by == "middleware" else []
    settings.MIDDLEWARE = [*MIDDLEWARE, f"{__name__}.issue_cart", *last]
    site.serve(
        cache_page(60) if by == "decorator" else lambda view: view,
        lambda request: template_response(request, "{{ request.cart }}"),
    )
    for _ in range(3):
        visitor = site.visitor()
        responses = [visitor.get() for _ in range(3)]
        assert {response.content.decode() for response in responses} == {visitor.client.cookies["cart"].value}
        assert is_hit(responses[2])


class OnTheWayOut(MiddlewareMixin):
    hook = staticmethod(lambda response: None)

    def process_response(self, request, response):
        return self.hook(response) or response


@pytest.fixture
def way_out(site, settings, monkeypatch):
    def use(hook, *inner):
        settings.MIDDLEWARE = [f"{__name__}.OnTheWayOut", *MIDDLEWARE, *(f"{__name__}.{name}" for name in inner)]
        monkeypatch.setattr(OnTheWayOut, "hook", staticmethod(hook))

    return use


@pytest.mark.parametrize("middleware", ["issue_cart", "issue_cart_lazily"])
def test_a_page_that_gets_a_new_cookie_is_not_stored_even_for_a_moment(site, backend, way_out, middleware):
    stored = []
    way_out(lambda response: stored.extend(backend.keys(PREFIX + "*")), middleware)
    site.serve(cache_page(60), lambda request: request.cart)
    assert {status(site.get()) for _ in range(2)} == {"fwd=miss; detail=new-cookie"}
    assert stored == backend.keys(PREFIX + "*") == []


@pytest.mark.parametrize("name", ["csrftoken", "__Host-guard"])
def test_csrf_protect_has_a_reason_of_its_own_and_without_it_new_visitors_get_hits(site, settings, name):
    def form(request):
        return template_response(request, "{% csrf_token %}")

    settings.CSRF_COOKIE_NAME = name
    site.serve(cache_page(60), csrf_protect(form))
    assert {status(site.visitor().get()) for _ in range(2)} == {"fwd=miss; detail=csrf-cookie"}
    site.serve(cache_page(60), form)
    assert [is_hit(site.visitor().get()) for _ in range(2)] == [False, True]


def test_a_page_is_not_stored_if_middleware_varies_it_on_a_header_that_nobody_read(site, backend, way_out):
    way_out(lambda response: patch_vary_headers(response, ["X-Org"]))
    site.serve(cache_page(60))
    assert {status(site.get()) for _ in range(2)} == {"fwd=miss; detail=vary"}
    assert backend.keys(PREFIX + "*") == []


def test_a_page_is_stored_if_middleware_varies_it_on_a_header_that_was_read(site, way_out):
    way_out(lambda response: patch_vary_headers(response, ["X-Org"]))
    site.serve(cache_page(60), lambda request: request.headers.get("X-Org", ""))
    assert [is_hit(site.get()) for _ in range(2)] == [False, True]


def test_each_origin_has_its_own_copy_behind_cors_middleware(site, way_out):
    way_out(lambda response: patch_vary_headers(response, ["origin"]))
    site.serve(cache_page(60))
    senders = [{}, {"Origin": "https://a.example"}, {"Origin": "https://b.example"}]
    assert [site.get(**headers).content for headers in senders * 2] == [b"1", b"2", b"3"] * 2


def test_a_cookie_that_is_only_read_costs_no_miss(site):
    site.hooks["request"] = lambda request: setattr(request, "cart", request.COOKIES.get("cart"))
    site.serve(cache_page(60))
    assert [site.text() for _ in range(2)] == ["1", "1"]


def test_what_middleware_writes_into_the_response_is_not_stored(site, way_out):
    way_out(lambda response: response.write("!"))
    site.serve(cache_page(60))
    assert [site.text() for _ in range(2)] == ["1!", "1!"]


def test_an_invalidation_on_the_way_out_wins(site, backend, way_out):
    way_out(lambda response: backend.invalidate_tags("news"))
    site.serve(cache_page(60, tags="news"))
    assert [status(site.get()) for _ in range(2)] == ["fwd=miss"] * 2


def test_a_request_that_is_cut_short_lets_the_next_one_render(site, way_out):
    way_out(lambda response: 1 / 0)
    site.serve(cache_page(60))
    with pytest.raises(ZeroDivisionError):
        site.get()
    way_out(lambda response: None)
    assert site.get().status_code == 200
    assert not site.waiting


def test_a_view_may_call_a_cached_view_twice(site):
    async def inner(request):
        return HttpResponse("a")

    async def outer(request):
        return HttpResponse(b"".join([(await cached(request)).content for _ in range(2)]))

    cached = cache_page(60)(inner)
    site.mount(outer)
    assert site.text() == "aa"
    assert not site.waiting


def test_a_value_issued_in_place_of_an_empty_cookie_reaches_nobody_else(site, way_out):
    way_out(lambda response: None, "issue_cart")
    site.serve(cache_page(60), lambda request: request.cart)
    for _ in range(2):
        visitor = site.visitor(cart="")
        assert visitor.text() == visitor.client.cookies["cart"].value


def test_a_page_ends_with_the_tags_of_each_cached_view_that_it_calls(site, backend):
    texts = {"a": "old", "b": "old"}

    def part(name):
        return cache_page(60, key_prefix=name, tags=name)(lambda request: HttpResponse(texts[name]))

    parts = [part(name) for name in texts]
    site.serve(cache_page(60), lambda request: b" ".join(view(request).content for view in parts).decode())
    eventually(lambda: is_hit(site.get()))
    texts["b"] = "new"
    backend.invalidate_tags("b")
    assert site.text() == "old new"


def test_a_request_never_waits_out_a_page_that_it_holds_itself(site):
    @cache_page(60, wait_timeout=3600)
    async def inner(request):
        while not site.waiting:  # Until the other call has found this one's lease.
            await asyncio.sleep(0.01)
        return HttpResponse("a")

    async def outer(request):
        both = await asyncio.wait_for(asyncio.gather(inner(request), inner(request)), 30)
        return HttpResponse(b"".join(response.content for response in both))

    site.mount(outer)
    assert site.text() == "aa"


def test_a_rollback_between_the_render_and_the_final_response_wins(site):
    drafts = ["draft"]
    names = cache_page(60)(lambda request: HttpResponse(",".join(Group.objects.values_list("name", flat=True))))

    @transaction.atomic
    def view(request):
        if drafts:
            Group.objects.create(name=drafts.pop())
        response = names(request)
        transaction.set_rollback(True)
        return response

    site.mount(view)
    assert [site.text() for _ in range(2)] == ["draft", ""]
