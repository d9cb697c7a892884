"""A page is served only where the attributes that its view read of the request are the same."""

import copy
import functools
import logging
import pickle
import uuid
from dataclasses import dataclass
from datetime import date
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.core.handlers.wsgi import WSGIRequest
from django.db.models import FileField
from django.db.models.fields.files import FieldFile
from django.http import HttpRequest, HttpResponse
from django.template import Context, Template
from django.utils.functional import SimpleLazyObject, cached_property
from django.utils.safestring import SafeString
from rest_framework.permissions import BasePermission
from rest_framework.views import APIView

from django_resicache._pages.request.attribute_values import DEEPEST_OBJECT, MOST_PARTS, digest_of_value
from django_resicache._pages.request.bookkeeping import is_bookkeeping
from django_resicache._pages.request.earlier_attributes import EarlierAttributes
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


def test_a_private_attribute_is_compared(site, service):
    site.serve(as_page, lambda request: getattr(request, "_country", "nowhere"))
    assert warm(site) == "nowhere"
    for country in ("fr", "de"):
        service["_country"] = lambda country=country: country
        assert site.text() == warm(site) == country


@pytest.mark.parametrize("caching_property", [cached_property, functools.cached_property])
def test_a_cached_property_that_middleware_has_asked_for_is_compared(site, service, caching_property):
    class Located(WSGIRequest):
        @caching_property
        def country(self):
            return answer

    def locate(request):
        request.__class__ = type("Request", (type(request),), {"country": vars(Located)["country"]})
        assert request.country

    site.hooks["request"] = locate
    site.serve(as_page, lambda request: request.country)
    for answer in ("fr", "de"):
        assert site.text() == warm(site) == answer


def test_djangos_private_attributes_are_not_compared(site, service):
    names = set()

    def view(request):
        found = request.user.is_anonymous, request.body, request.POST, request.build_absolute_uri()
        names.update(name for name in vars(request) if name.startswith("_"))
        return str(len(found))

    site.serve(as_page, view)
    assert warm(site) == "4"
    assert {"_cached_user", "_messages", "_body"} <= names
    assert [name for name in names if not is_bookkeeping(name)] == []


def tenant():
    return Permission.objects.select_related("content_type").prefetch_related("group_set").get(codename="add_user")


CHANGES = {
    "field": lambda row: (row, "name"),
    "no field": lambda row: (row, "theme"),
    "private": lambda row: (row, "_theme"),
    "related row": lambda row: (row.content_type, "model"),
    "prefetched row": lambda row: (row.group_set.all()[0], "name"),
}


@pytest.mark.parametrize("place", CHANGES.values(), ids=CHANGES)
def test_what_middleware_sets_on_a_saved_row_is_compared(site, service, place):
    tenant().group_set.add(Group.objects.create(name="staff"))
    row = tenant()
    service["tenant"] = lambda: row
    site.serve(as_page, lambda request: getattr(*place(request.tenant)))
    for value in ("EUR", "USD"):
        setattr(*place(row), value)
        assert site.text() == warm(site) == value


def test_a_row_that_is_fetched_for_each_request_has_one_copy(site, service):
    tenant().group_set.add(Group.objects.create(name="staff"))
    service["tenant"] = tenant
    site.serve(cache_page(60), lambda request: request.tenant.codename)
    assert [site.text() for _ in range(3)] == ["add_user"] * 3
    assert len(site.renders) == 1


def test_a_rows_digest_needs_no_query_and_is_the_same_from_a_cache(django_assert_num_queries):
    User.objects.create_user("ann")
    row = User.objects.only("username").get()
    row.lazy = [SimpleLazyObject(User.objects.get)]
    cached = pickle.loads(pickle.dumps(User.objects.only("username").get()))
    cached.lazy = row.lazy
    with django_assert_num_queries(0):
        assert digest_of_value(row) == digest_of_value(cached) != digest_of_value(User(pk=row.pk))


def test_a_row_with_much_json_a_file_and_a_helper_that_points_back_can_be_compared():
    def digest_with(currency, logo):
        row = Group(pk=1)
        row.options = {"prices": list(range(MOST_PARTS)), "currency": currency}
        row.tracker = SimpleNamespace(instance=row)
        row.logo = FieldFile(row, FileField(), logo)
        return digest_of_value(row)

    digests = [digest_with(*given) for given in (("EUR", "a"), ("USD", "a"), ("EUR", "b"), ("EUR", "a"))]
    assert [digests.index(one) for one in digests] == [0, 1, 2, 0]


def test_a_rows_secret_is_not_stored(site, service, backend):
    User.objects.create(username="ann", password="a-secret")
    service["account"] = User.objects.get
    site.serve(cache_page(60), lambda request: request.account.username)
    assert warm(site) == "ann"
    client = backend.client.get_client()
    stored = [key + client.get(key) for key in client.scan_iter(_type="string")]
    assert any(b"attribute:account" in one for one in stored)
    assert not any(b"a-secret" in one for one in stored)


@pytest.mark.parametrize("name", ["country", "_country"])
def test_a_fragment_follows_what_a_permission_left_on_its_own_request(site, name):
    template = Template("{% load resicache %}{% cache 60 geo %}{{ read }}{% endcache %}")
    renders = []

    class Locating(BasePermission):
        def has_permission(self, request, view):
            setattr(request, name, country)
            return True

    class Report(APIView):
        permission_classes = (Locating,)

        def get(self, request, **kwargs):
            def read():
                renders.append(request.query_params)
                return getattr(request, name)

            return HttpResponse(template.render(Context({"request": request, "read": read})))

    site.mount(Report.as_view())
    for country in ("fr", "de") * 2:
        assert site.text() == country
    assert len(renders) == 2


def row_with(value):
    row = Group(pk=1)
    row.value = value
    return row


class Unspellable:
    __slots__ = ()

    def __getattr__(self, name):
        raise KeyError(name)


def tree():
    root = {}
    root["children"] = [{"parent": root}, {"parent": root}]
    return row_with(root)


@pytest.mark.parametrize("make", [Unspellable, lambda: Group.__new__(Group), tree], ids=["raises", "bare row", "tree"])
def test_a_value_that_has_no_digest_costs_only_the_pages_that_read_it(site, service, settings, make):
    settings.DEBUG = True
    service["_odd"] = make
    site.serve(as_page, lambda request: type(request._odd).__name__ if "read" in request.GET else "unread")
    assert warm(site) == "unread"
    assert "detail=too-many" in status(site.get("/?read"))


@pytest.mark.parametrize("place", [lambda value: value, row_with, lambda value: row_with([value])])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        (memoryview(b"a"), memoryview(b"b")),
        (bytearray(b"a"), bytearray(b"b")),
        ("<b>", SafeString("<b>")),
        ({1: "a"}, {"1": "a"}),
        (tenant, tree),
        (Hidden(1).__str__, Hidden(2).__str__),
    ],
    ids=["memoryview", "bytearray", "safe text", "keys", "function", "method"],
)
def test_different_values_have_different_digests(place, one, other):
    assert digest_of_value(place(one)) != digest_of_value(place(other))


def test_a_rows_digest_does_not_depend_on_a_sets_order_or_a_drivers_type_for_bytes():
    assert list(one := set([0, 8])) != list(other := set([8, 0]))  # noqa: C405 - a literal is reordered
    assert digest_of_value(row_with(one)) == digest_of_value(row_with(other))
    assert digest_of_value(row_with(b"a")) == digest_of_value(row_with(memoryview(b"a")))


@pytest.mark.parametrize("text", ["{{ read }}", "{% cache 60 name %}{{ read }}{% endcache %}{{ random }}"])
def test_a_field_in_track_ignore_is_not_compared(site, service, make_cache, text):
    make_cache("default", TRACK="__all__", TRACK_IGNORE=["auth.User.email"])
    User.objects.create(username="ann")

    def seen_now():
        account = User.objects.get()
        account.email = uuid.uuid4().hex
        account.save(update_fields=["email"])
        account.first_name = name
        return account

    def view(request):
        def read():
            renders.append(name)
            return request.account.first_name

        return template.render(Context({"request": request, "read": read, "random": uuid.uuid4()}))

    template, renders = Template("{% load resicache %}" + text), []
    service["account"] = seen_now
    site.serve(as_page, view)
    for name in ("Ann", "Bob"):
        assert [site.text()[:3] for _ in range(4)] == [name] * 4
    assert len(renders) <= 4
