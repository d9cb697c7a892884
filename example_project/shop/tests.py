"""Run with `python manage.py test shop`. It clears the shop's cache."""

import re
from unittest import skipIf

import django
from django.contrib.auth.models import User
from django.core.cache import cache
from django.test import Client, TransactionTestCase


def visitor(name=None):
    client = Client(enforce_csrf_checks=True)
    if name:
        client.force_login(User.objects.create_user(name))
    return client


def buy_form(page):
    token = re.search(r'sencha/buy/"><input type="hidden" name="csrfmiddlewaretoken" value="(\w+)"', page.text)[1]
    return {"csrfmiddlewaretoken": token}


class CatalogTests(TransactionTestCase):  # `TestCase` never commits, and uncommitted rows are not cached.
    fixtures = ("products",)

    def setUp(self):
        cache.clear()
        self.addCleanup(cache.clear)
        self.alice, self.bob = visitor("alice"), visitor("bob")
        assert "stored" in self.alice.get("/")["Cache-Status"]

    def hit(self, client):
        page = client.get("/")
        assert "; hit" in page["Cache-Status"]
        return page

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
