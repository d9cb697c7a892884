"""A page follows the rows that middleware read before its view ran."""

import pytest
from django.contrib.auth.models import Group
from django.http import HttpResponse
from django.utils.deprecation import MiddlewareMixin

from django_resicache.decorators import cache_page
from tests.support.servers import eventually
from tests.support.site import MIDDLEWARE, is_hit, status, template_response
from tests.support.site import site_fixture as site_fixture

from .ways import PAGE_CACHE

pytestmark = pytest.mark.django_db(transaction=True)


class Banner(MiddlewareMixin):
    after_reading = staticmethod(lambda: None)

    def process_request(self, request):
        request.banner = Group.objects.get().name
        self.after_reading()


def banner(request):
    return template_response(request, request.banner)


@pytest.fixture(params=[{}, {"QUERIES": "__all__"}], ids=["TRACK", "QUERIES"])
def tracked_site(site, make_cache, settings, request):
    make_cache("default", TRACK="__all__", **request.param)
    settings.MIDDLEWARE = [*MIDDLEWARE, f"{__name__}.Banner", PAGE_CACHE]
    Group.objects.create(name="old")
    return site


@pytest.mark.parametrize("decorate", [cache_page(60), lambda view: view], ids=["decorator", "middleware"])
def test_an_edit_to_a_row_that_middleware_read_shows(tracked_site, decorate):
    tracked_site.serve(decorate, banner)
    eventually(lambda: is_hit(tracked_site.get()))
    Group.objects.update(name="new")
    assert tracked_site.text() == "new"


def test_so_does_one_between_that_read_and_the_render(tracked_site, monkeypatch):
    tracked_site.serve(lambda view: view, banner)
    with monkeypatch.context() as patch:
        patch.setattr(Banner, "after_reading", staticmethod(lambda: Group.objects.update(name="new")))
        assert tracked_site.text() == "old"
    assert tracked_site.text() == "new"


def test_such_a_read_does_not_make_a_health_check_a_page(tracked_site):
    tracked_site.serve(lambda view: view, lambda request: HttpResponse("ok"))
    assert {status(tracked_site.get()) for _ in range(3)} == {"fwd=miss; detail=no-template"}
