"""Run with `python manage.py test shop`. It clears the shop's cache."""

import re
from unittest import skipIf

import django
from django.contrib.auth.models import User
from django.core.cache import cache
from django.db import IntegrityError
from django.db.models import F
from django.test import Client, TransactionTestCase

from django_resicache.testing import assert_hit

from .models import Product


def visitor(name=None):
    client = Client(enforce_csrf_checks=True)
    if name:
        client.force_login(User.objects.create_user(name))
    return client


def buy_form(page):
    token = re.search(r'sencha/buy/"><input type="hidden" name="csrfmiddlewaretoken" value="(\w+)"', page.text)[1]
    return {"csrfmiddlewaretoken": token}


class ShopTestCase(TransactionTestCase):  # `TestCase` never commits, and uncommitted rows are not cached.
    fixtures = ("products",)

    def setUp(self):
        cache.clear()
        self.addCleanup(cache.clear)
        self.alice, self.bob = visitor("alice"), visitor("bob")
        assert_hit(self.alice, "/")  # It asks until the page is stored.

    def hit(self, client, url="/"):
        return assert_hit(client, url, warm=False)


class CatalogTests(ShopTestCase):
    def test_a_visitor_from_a_campaign_gets_a_hit(self):
        self.hit(visitor(), "/?utm_source=mail&fbclid=1")

    def test_everybody_gets_a_hit_with_their_own_name(self):
        for client, names in ((self.bob, ["bob"]), (visitor(), []), (self.alice, ["alice"])):
            page = self.hit(client)
            assert re.findall(r"Hello, (\w+)", page.text) == names
            assert "private" in page["Cache-Control"]

    def test_a_form_on_a_hit_posts_and_the_sale_shows_at_once(self):
        page = self.hit(self.bob)
        self.assertContains(page, "120 sold")
        assert self.bob.post("/products/sencha/buy/", buy_form(page)).status_code == 302
        self.assertContains(self.alice.get("/"), "121 sold")

    def test_a_token_works_only_for_its_visitor(self):
        assert self.alice.post("/products/sencha/buy/", buy_form(self.hit(self.bob))).status_code == 403

    @skipIf(django.VERSION < (6, 0), "needs Django's Content Security Policy")
    def test_each_hit_has_a_new_nonce_that_its_policy_allows(self):
        pages = [self.hit(self.bob), self.hit(self.bob)]
        nonces = [re.search(r'<script nonce="(.+?)"', page.text)[1] for page in pages]
        assert nonces[0] != nonces[1]
        for page, nonce in zip(pages, nonces, strict=True):
            assert f"'nonce-{nonce}'" in page["Content-Security-Policy"]


class PriceTests(ShopTestCase):
    def setUp(self):
        super().setUp()
        self.client.force_login(User.objects.create_superuser("owner"))

    def edit_in_admin(self, price):
        form = {"slug": "sencha", "name": "Sencha", "category": "tea", "price": price}
        return self.client.post("/admin/shop/product/1/change/", form)

    def test_a_price_from_the_admin_shows_at_once_and_other_products_stay_cached(self):
        assert_hit(self.bob, "/products/assam/")
        self.assertContains(assert_hit(self.bob, "/products/sencha/"), "8.50")
        assert self.edit_in_admin("9.75").status_code == 302
        for url in ("/", "/products/sencha/", "/api/products/sencha/"):
            self.assertContains(self.bob.get(url), "9.75")
        self.hit(self.bob, "/products/assam/")

    def test_a_negative_price_is_refused_by_every_way_in(self):
        message = "greater than or equal to 0"
        self.assertContains(self.edit_in_admin("-1"), message)
        rows = {"form-TOTAL_FORMS": 1, "form-INITIAL_FORMS": 1, "form-0-id": 1, "form-0-price": "-1", "_save": ""}
        self.assertContains(self.client.post("/admin/shop/product/", rows), message)
        self.assertContains(self.bob.post("/products/sencha/price/", {"price": "-0.01"}), message, status_code=400)
        with self.assertRaisesMessage(IntegrityError, "price_is_not_negative"):
            Product.objects.update(price=F("price") - 100)
        self.assertContains(self.bob.get("/"), "8.50")
