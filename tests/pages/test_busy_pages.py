"""Pages that writes end before their first hit are served as if there were no cache, until the writes stop."""

import threading
import uuid
from contextlib import closing

import pytest
from django.contrib.auth.models import Group
from django.db import connection

from django_resicache._core.load import contention, credit
from django_resicache._pages.refused_views import REFUSALS_FOR_URL
from tests.support.callers import in_thread
from tests.support.site import MIDDLEWARE, is_hit, status, template_response
from tests.support.site import site_fixture as site_fixture

from .ways import PAGE_CACHE

pytestmark = pytest.mark.django_db(transaction=True)

URLS = ("/a", "/b", "/c")


@pytest.fixture(autouse=True)
def little_credit(site, make_cache, settings, monkeypatch):
    monkeypatch.setattr(contention, "MOST_CREDIT", 3)
    monkeypatch.setattr(credit, "TRY_EVERY", 10)
    monkeypatch.setattr(credit, "TRY_AFTER_S", 1000)
    for name in ("QUICK_CALL_S", "UNREAD_REMEMBERED_S"):
        monkeypatch.setattr(contention, name, 1000)
    make_cache("default", TRACK="__all__")
    settings.MIDDLEWARE = [*MIDDLEWARE, PAGE_CACHE]


def test_a_views_pages_pass_by_while_their_table_is_busy(site):
    site.serve(lambda view: view, lambda request: template_response(request, str(Group.objects.count())))
    visitor = site.visitor()  # One client, and so one instance of the middleware.

    for count in range(1, 5):
        Group.objects.create(name=count)
        responses = [visitor.get(url) for url in URLS]
        assert {int(response.content) for response in responses} == {count}
    assert {status(response) for response in responses} == {"fwd=bypass; detail=busy"}

    for url in URLS * 5:
        assert visitor.text(url) == "4"
    assert all(is_hit(visitor.get(url)) for url in URLS)


def test_pages_pass_by_when_writes_keep_them_from_a_second_equal_render(site, monkeypatch):
    monkeypatch.setattr(contention, "BUSY_KEYS_FOR_ALL", len(URLS))
    site.repeats = False
    site.serve(lambda view: view, lambda request: template_response(request, str(Group.objects.count())))
    visitor = site.visitor()

    for count in range(1, 4):
        Group.objects.create(name=count)
        responses = [visitor.get(url) for url in URLS]
        assert {int(response.content) for response in responses} == {count}
    assert {status(response) for response in responses} == {"fwd=bypass; detail=busy"}
    assert status(visitor.get("/new")) == "fwd=bypass; detail=busy"

    for url in URLS * 20:
        assert visitor.text(url) == "3"
    assert all(is_hit(visitor.get(url)) for url in URLS)


def test_a_try_that_a_write_has_overtaken_gets_no_second_render(site):
    turn, requests = threading.Barrier(2, timeout=30), 5 + 2 * credit.TRY_EVERY

    def body(request):
        count = Group.objects.count()
        turn.wait(), turn.wait()
        return template_response(request, str(count))

    def write():
        with closing(connection):
            for number in range(requests):
                turn.wait(), Group.objects.create(name=number), turn.wait()

    site.repeats = False
    site.serve(lambda view: view, body)
    visitor, writer = site.visitor(), in_thread(write)
    statuses = [status(visitor.get()) for _ in range(requests)]
    writer.result(30)
    assert sum(each != "fwd=bypass; detail=busy" for each in statuses[5:]) == 2


def test_a_page_that_writes_keep_changing_is_not_taken_for_a_random_one(site, monkeypatch):
    monkeypatch.setattr(contention, "MOST_CREDIT", 100)
    site.repeats = False
    site.serve(lambda view: view, lambda request: template_response(request, str(Group.objects.count())))
    visitor = site.visitor()
    for count in range(2 * REFUSALS_FOR_URL):
        Group.objects.create(name=count)
        visitor.get()
    assert [is_hit(visitor.get()) for _ in range(2)] == [False, True]


def test_a_page_that_was_taken_for_a_random_one_is_cleared_by_a_write_that_explains_it(site, monkeypatch):
    monkeypatch.setattr(contention, "MOST_CREDIT", 100)
    site.repeats, parts = False, [Group.objects.count, uuid.uuid4]
    site.serve(lambda view: view, lambda request: template_response(request, str([part() for part in parts])))
    visitor = site.visitor()
    assert [status(visitor.get()) for _ in range(REFUSALS_FOR_URL + 2)][-1] == "fwd=bypass; detail=unstable"
    parts.pop()
    Group.objects.create(name="a")
    assert any(is_hit(visitor.get()) for _ in range(credit.TRY_EVERY + 2))


def test_a_crawler_that_comes_twice_stores_every_page(site):
    site.repeats = False
    site.serve(lambda view: view, lambda request: template_response(request, str(Group.objects.count())))
    visitor, urls = site.visitor(), [f"/{number}" for number in range(8)]
    for url in urls * 2:
        visitor.get(url)
    assert all(is_hit(visitor.get(url)) for url in urls)


def test_random_pages_do_not_make_their_view_busy(site):
    site.repeats = False
    site.serve(lambda view: view, lambda request: template_response(request, f"{Group.objects.count()} {uuid.uuid4()}"))
    visitor = site.visitor()
    assert {status(visitor.get(url)) for url in URLS * 3} == {"fwd=miss; detail=unstable"}
