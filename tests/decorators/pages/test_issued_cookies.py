"""Middleware may make up a value for a new visitor, and send it as a cookie only after the page was stored."""

import secrets

import pytest
from django.utils.functional import SimpleLazyObject

from django_resicache.decorators import cache_page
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


def test_it_is_not_stored_even_until_the_response_has_gone_out(site, settings):
    settings.MIDDLEWARE = [*MIDDLEWARE, f"{__name__}.issue_cart"]
    site.serve(cache_page(60), lambda request: request.cart)
    assert {status(site.get()) for _ in range(2)} == {"fwd=miss; detail=new-cookie"}


def test_a_value_that_is_made_up_lazily_is_noticed_once_it_has_been_sent(site, settings):
    settings.MIDDLEWARE = [*MIDDLEWARE, f"{__name__}.issue_cart_lazily"]
    site.serve(cache_page(60), lambda request: request.cart)
    assert len({site.text() for _ in range(3)}) == 3


def test_a_cookie_that_is_only_read_costs_one_miss(site):
    site.hooks["request"] = lambda request: setattr(request, "cart", request.COOKIES.get("cart"))
    site.serve(cache_page(60))
    assert [site.text() for _ in range(3)] == ["1", "2", "2"]
