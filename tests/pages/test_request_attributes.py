"""Later middleware finds on a hit what the view set on the request, or the page is not stored."""

import itertools
import uuid

import pytest
from django.contrib.auth.models import Group
from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.wsgi import WSGIRequest
from django.utils.deprecation import MiddlewareMixin
from django.utils.functional import SimpleLazyObject

from tests.support.site import hooks, is_hit, status, template_response
from tests.support.site import site_fixture as site_fixture

from .ways import caching_fixture as caching_fixture

pytestmark = pytest.mark.django_db(transaction=True)


class Later(MiddlewareMixin):
    def process_response(self, request, response):
        hooks["response"](request, response)
        return response


@pytest.fixture
def serve(site, caching, settings):
    """Mounts a view that calls `view(request)`, under middleware that sends `read(request)` as the header `Seen`."""
    settings.MIDDLEWARE = [f"{__name__}.Later", *settings.MIDDLEWARE]

    def mount(view, read=lambda request: None, **options):
        hooks["response"] = lambda request, response: response.headers.setdefault("Seen", repr(read(request)))
        site.serve(caching(**options), lambda request: view(request) or template_response(request, "page"))

    return mount


def warm(site):
    return [site.get() for _ in range(3)][-1]


@pytest.mark.parametrize("value", ["noindex", 3, 0.5, False, None, ["a", 1], {"a": [True]}, ("a",)], ids=repr)
def test_a_hit_restores_plain_data(site, serve, value):
    serve(lambda request: setattr(request, "robots", value), lambda request: getattr(request, "robots", "all"))
    hit = warm(site)
    assert (is_hit(hit), hit["Seen"]) == (True, repr(value))
    unchanged = site.get(If_None_Match=hit["ETag"])
    assert (unchanged.status_code, unchanged["Seen"]) == (304, repr(value))


def test_a_hit_adds_only_the_views_part_to_what_middleware_has_set(site, serve):
    numbers, current = itertools.count(), {}

    def begin(request):
        request.id = next(numbers)
        request.log, request.steps = {"id": request.id}, [request.id]
        current.update(log=request.log, steps=request.steps)

    def view(request):  # If it got them from the request, their ids would be compared.
        current["log"]["view"] = "home"
        current["steps"].append("home")

    hooks["request"] = begin
    serve(view, lambda request: (request.id, request.log, request.steps))
    hit, last = warm(site), next(numbers) - 1
    assert (is_hit(hit), hit["Seen"]) == (True, repr((last, {"id": last, "view": "home"}, [last, "home"])))


def test_what_later_middleware_adds_is_not_stored(site, serve):
    serve(lambda request: setattr(request, "steps", ["view"]), lambda r: r.steps.append("later") or r.steps)
    warm(site)
    assert site.get()["Seen"] == repr(["view", "later"])


def test_one_visitors_value_does_not_reach_another(site, serve):
    serve(lambda request: setattr(request, "who", request.user.username), lambda request: request.who)
    visitors = {name: site.visitor(name) for name in ("ann", "bob", "")}
    for name, visitor in [*visitors.items()] * 3:
        assert visitor.get()["Seen"] == repr(name)


def test_an_id_that_the_view_makes_for_a_cookie_is_not_shared(site, serve):
    serve(lambda request: setattr(request, "cart", uuid.uuid4().hex))
    hooks["response"] = lambda request, response: response.set_signed_cookie("cart", request.cart)
    assert len({site.get().cookies["cart"].value.partition(":")[0] for _ in range(4)}) == 4


@pytest.mark.parametrize("caching", ["middleware"], indirect=True)
def test_the_middleware_stores_no_page_whose_attribute_differs_each_time(site, serve):
    serve(lambda request: setattr(request, "nonce", uuid.uuid4().hex), lambda request: request.nonce)
    assert len({site.get()["Seen"] for _ in range(4)}) == 4


@pytest.mark.parametrize("value", [Group(name="a"), [Group(name="a")], {"a"}, list(range(500))], ids=type)
def test_a_page_is_not_stored_if_middleware_reads_what_a_hit_would_lack(site, serve, value):
    serve(lambda request: setattr(request, "found", value), lambda request: getattr(request, "found", None))
    last = warm(site)
    assert ("detail=request-attribute" in status(last), last["Seen"]) == (True, repr(value))
    assert type(site.renders[-1]) in (WSGIRequest, ASGIRequest)


def test_a_set_that_the_view_adds_to_is_not_lost(site, serve):
    hooks["request"] = lambda request: setattr(request, "keys", set())
    serve(lambda request: request.keys.add("home"), lambda request: request.keys)
    assert warm(site)["Seen"] == repr({"home"})


def test_an_object_that_nobody_reads_later_is_neither_evaluated_nor_a_reason(site, serve):
    serve(lambda request: setattr(request, "page", SimpleLazyObject(lambda: 1 / 0)))
    assert is_hit(warm(site))


def test_a_page_is_not_stored_if_middleware_reads_a_private_attribute_that_the_view_set(site, serve):
    serve(lambda request: setattr(request, "_robots", "noindex"), lambda request: getattr(request, "_robots", "all"))
    last = warm(site)
    assert ("detail=request-attribute" in status(last), last["Seen"]) == (True, repr("noindex"))


def test_a_private_attribute_that_nobody_reads_later_is_neither_stored_nor_a_reason(site, serve):
    serve(lambda request: setattr(request, "_token", uuid.uuid4().hex), lambda request: "_token" in vars(request))
    hit = warm(site)
    assert (is_hit(hit), hit["Seen"]) == (True, "False")
