"""A page is served only where the attributes that its view read of the request are the same."""

import copy
import logging
import uuid
from dataclasses import dataclass
from datetime import date
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Group
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest
from django.template import Context, Template
from django.utils.functional import SimpleLazyObject

from django_resicache._pages.request.earlier_attributes import DEEPEST_OBJECT, MOST_PARTS, EarlierAttributes
from django_resicache._pages.request.reads import Reads
from django_resicache.decorators import cache_page
from tests.support.site import MIDDLEWARE, is_hit, status
from tests.support.site import site_fixture as site_fixture

from .ways import PAGE_CACHE, as_page

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(name="service")
def service_fixture(site, settings):
    """Middleware puts each of its items on the request. The cache can't see where they come from."""
    settings.MIDDLEWARE = [*MIDDLEWARE, PAGE_CACHE]
    answers = {}
    site.hooks["request"] = lambda request: vars(request).update({name: make() for name, make in answers.items()})
    return answers


def warm(site):
    """Gives the text of the first hit."""
    for _ in range(5):
        if is_hit(response := site.get()):
            return response.content.decode()
    raise AssertionError(status(response))


@dataclass(slots=True)
class Place:
    number: int


class Hidden:
    __slots__ = ("_number",)

    def __init__(self, number):
        self._number = number

    def __str__(self):
        return str(self._number)


def nested(value, depth):
    return SimpleNamespace(inner=nested(value, depth - 1)) if depth else value


def evaluated(number):
    lazy = SimpleLazyObject(lambda: number)
    str(lazy)
    return lazy


VALUES = {
    "text": str,
    "flags": lambda number: {"on": {number}},
    "date": lambda number: date(2030, 1, number),
    "object": lambda number: SimpleNamespace(country=SimpleNamespace(code=number)),
    "slots": Place,
    "row": lambda number: Group(pk=number, name=str(number)),
    "lazy": evaluated,
    "inner lazy": lambda number: [evaluated(number)],
    "deep": lambda number: nested(number, DEEPEST_OBJECT),
    "deeper than two": lambda number: nested(number, 3),
    "private slot": Hidden,
    "unsaved row": lambda number: Group(name=str(number)),
}


@pytest.mark.parametrize("make", VALUES.values(), ids=VALUES)
def test_a_page_follows_what_middleware_left_on_the_request(site, service, make):
    site.serve(as_page, lambda request: str(request.geo))
    for number in (1, 2, 1):
        service["geo"] = lambda number=number: make(number)
        assert site.text() == warm(site) == str(make(number))


def test_an_attribute_that_was_missing_counts(site, service):
    site.serve(as_page, lambda request: str(getattr(request, "sale", False)))
    assert warm(site) == "False"
    service["sale"] = lambda: True
    assert site.text() == "True"


def test_a_read_by_a_fragment_counts_though_the_fragment_is_a_hit(site, service):
    template = Template("{% load resicache %}{% cache 60 geo %}{{ request.geo }}{% endcache %}")
    site.serve(as_page, lambda request: template.render(Context({"request": request})))
    for country in ("fr", "de"):
        service["geo"] = lambda country=country: country
        assert site.text() == warm(site) == country


def test_the_value_from_before_the_view_is_compared(site, service):
    def view(request):
        request.trail += " view"
        return request.trail

    site.serve(as_page, view)
    for first in ("a", "b"):
        service["trail"] = lambda first=first: first
        assert site.text() == warm(site) == f"{first} view"


def test_an_id_that_only_logging_reads_costs_no_hit(site, service, monkeypatch):
    ids, handler, logger = [], logging.Handler(), logging.getLogger(__name__)
    handler.emit = lambda record: ids.append(record.request.id)
    monkeypatch.setattr(logger, "handlers", [handler])
    service["id"] = uuid.uuid4
    site.serve(as_page, lambda request: logger.error("Seen", extra={"request": request}) or "page")
    assert warm(site) == "page"
    assert ids


def test_a_value_that_is_too_large_to_compare_is_not_shared(site, service, settings):
    settings.DEBUG = True
    service["flags"] = lambda: list(range(MOST_PARTS + 1))
    site.serve(as_page, lambda request: str(request.flags[-1]))
    assert status(site.get()) == 'fwd=miss; detail=too-many; cause="parts of request.flags"'


def test_a_shared_page_is_not_shared_between_organisations(site, service):
    site.serve(cache_page(60, shared=True), lambda request: request.organisation.name)
    for pk, name in enumerate(("north", "south")):
        service["organisation"] = lambda pk=pk, name=name: Group(pk=pk, name=name)
        assert site.text() == warm(site) == name


def test_a_copy_of_the_request_is_watched_and_the_request_gets_its_class_back(site, service):
    requests = []
    site.serve(as_page, lambda request: requests.append(request) or copy.copy(request).geo)
    for country in ("fr", "de"):
        service["geo"] = lambda country=country: country
        assert site.text() == warm(site) == country
    assert all(type(request).__getattribute__ is WSGIRequest.__getattribute__ for request in requests)


def test_a_plain_cache_page_follows_an_attribute(site, service):
    site.serve(cache_page(60), lambda request: request.geo)
    for country in ("fr", "de"):
        service["geo"] = lambda country=country: country
        assert site.text() == warm(site) == country


def show_fragment(site, settings, source):
    settings.MIDDLEWARE = MIDDLEWARE
    template = Template("{% load resicache %}{% cache 60 geo %}" + source + "{% endcache %}")
    renders = []
    context = {"count": lambda: renders.append(1) or ""}
    site.serve(lambda view: view, lambda request: template.render(Context({"request": request, **context})))
    return renders


def test_a_fragment_in_an_uncached_page_follows_an_attribute(site, service, settings):
    renders = show_fragment(site, settings, "{{ count }}{{ request.geo }}")
    for country in ("fr", "de") * 2:
        service["geo"] = lambda country=country: country
        assert site.text() == country
    assert len(renders) == 2


def test_a_fragment_that_reads_too_large_a_value_is_not_shared(site, service, settings):
    show_fragment(site, settings, "{{ request.flags|last }}")
    for last in ("a", "b"):
        service["flags"] = lambda last=last: [*range(MOST_PARTS), last]
        assert site.text() == last


def test_a_value_that_is_too_deep_to_compare_is_not_shared(site, service, settings):
    settings.DEBUG = True
    site.serve(cache_page(60), lambda request: str(request.geo))
    service["geo"] = lambda: nested(1, DEEPEST_OBJECT + 1)
    assert status(site.get()) == 'fwd=miss; detail=too-many; cause="parts of request.geo"'


def test_a_dict_that_the_view_also_adds_to_is_compared(site, service):
    def view(request):
        request.extra["title"] = "Home"
        return request.extra["country"]

    site.serve(as_page, view)
    for country in ("fr", "de"):
        service["extra"] = lambda country=country: {"country": country}
        assert site.text() == warm(site) == country


@pytest.mark.parametrize("is_set", [True, False])
def test_a_copy_for_one_value_of_an_attribute_is_private(site, service, is_set):
    service.update({"geo": lambda: "fr"} if is_set else {})
    site.serve(as_page, lambda request: getattr(request, "geo", "nowhere"))
    warm(site)
    assert ("private" in site.get()["Cache-Control"]) == is_set


def test_renders_of_one_request_may_end_in_any_order():
    request, reads = HttpRequest(), Reads()
    request.geo, reads.renders = "fr", 1
    first, second = EarlierAttributes(request, Reads()).watched(), EarlierAttributes(request, reads).watched()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert request.geo == "fr"
    assert reads.rendered == {"attribute:geo"}
    assert type(request) is HttpRequest
