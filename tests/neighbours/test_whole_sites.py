"""Wagtail and django-oscar, with only `TRACK` and `PageCacheMiddleware` added."""

import re

from django.test import Client

from tests.support.rows import queries

from . import oscar_shop, wagtail_site
from .project import project
from .test_tracking import TRACK, check_wagtail_edits


def with_page_cache(settings):
    return settings | {"MIDDLEWARE": [*settings["MIDDLEWARE"], "django_resicache.middleware.PageCacheMiddleware"]}


def guest(number):
    """Each has cookies, a browser and an address of their own."""
    client = Client(enforce_csrf_checks=True, REMOTE_ADDR=f"192.0.2.{number}", HTTP_USER_AGENT=f"Browser {number}")
    client.cookies.load({"theme": f"shade{number}", f"_ga_{number}": "1"})
    return client


def warm(path):
    for _ in range(3):  # The first render fills the site's own caches, which is an effect.
        response = Client().get(path)
    return response


def hit(client, path):
    with queries("default", 0):
        response = client.get(path)
    assert "; hit" in response["Cache-Status"], response["Cache-Status"]
    return response.content.decode()


@project("wagtail", options=TRACK, **with_page_cache(wagtail_site.SETTINGS))
def test_wagtail_shows_every_edit_at_once(relay):
    check_wagtail_edits(renders_until_stored=2)


@project("wagtail", options=TRACK, **with_page_cache(wagtail_site.SETTINGS))
def test_wagtails_guests_get_hits_while_an_editor_previews_and_publishes(relay):
    from django.contrib.auth.models import User

    post, editor = wagtail_site.populate().post, Client()
    editor.force_login(User.objects.create_superuser("editor"))
    before = warm("/first/")
    assert before["Cache-Control"] == "max-age=0"
    assert all("Green tea" in hit(guest(number), "/first/") for number in range(5))
    assert Client().get("/first/", headers={"If-None-Match": before["ETag"]}).status_code == 304

    edit = f"/admin/pages/{post.pk}/edit/"
    assert [editor.get(path).status_code for path in ("/admin/", edit)] == [200, 200]
    assert [Client().get(path).status_code for path in ("/admin/", edit)] == [302, 302]
    assert b"wagtail-userbar" in editor.get("/first/").content

    form = {"title": "First post", "slug": "first", "body": "Draft tea"}
    assert editor.post(f"{edit}preview/", form).json()["is_valid"]
    assert b"Draft tea" in editor.get(f"{edit}preview/").content
    assert Client().get(f"{edit}preview/").status_code == 302
    page = Client().get("/first/").content
    assert b"Green tea" in page
    assert b"wagtail-userbar" not in page

    assert editor.post(edit, form | {"action-publish": "1"}).status_code == 302
    assert b"Draft tea" in Client().get("/first/", headers={"If-None-Match": before["ETag"]}).content


def add_to_basket(client, page, product):
    action = f"/basket/add/{product.pk}/"
    token = re.search(rf'action="{action}".*?name="csrfmiddlewaretoken" value="(\w+)"', page, re.S)[1]
    assert client.post(action, {"csrfmiddlewaretoken": token, "quantity": 1}).status_code == 302


@project("oscar", options=TRACK, **with_page_cache(oscar_shop.SETTINGS))
def test_oscars_guests_get_hits_and_baskets_of_their_own(relay):
    from oscar.apps.analytics.models import ProductRecord

    def total(page):
        return re.search(r"Cart total:</strong>\s*(\S*)", page)[1]

    products, added = oscar_shop.populate(3), "has been added to your cart"
    warm("/catalogue/")
    ann, bob, eve = guest(1), guest(2), guest(3)
    add_to_basket(ann, hit(ann, "/catalogue/"), products[0])
    warm("/catalogue/")
    assert added not in hit(eve, "/catalogue/")
    add_to_basket(bob, hit(bob, "/catalogue/"), products[1])

    for client, price in ((ann, "£10.00"), (bob, "£11.00")):
        pages = [client.get("/catalogue/").content.decode() for _ in range(3)]
        assert [added in page for page in pages] == [True, False, False]
        assert [total(page) for page in pages] == [price] * 3
    assert total(hit(eve, "/catalogue/")) not in ("£10.00", "£11.00")

    products[2].stockrecords.update(price=99)
    assert "£99.00" in eve.get("/catalogue/").content.decode()

    for number in range(3):
        guest(number).get(products[0].get_absolute_url())
    assert ProductRecord.objects.get(product=products[0]).num_views == 3
