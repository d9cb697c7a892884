"""The site's functions and views, and all that a test's expression may name."""

# ruff: noqa: F401
import functools
import os
import sys
from unittest import mock

import redis
from django.apps import apps
from django.conf import settings
from django.contrib import admin
from django.contrib.auth.models import User
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache, caches
from django.core.cache.utils import make_template_fragment_key
from django.core.management import call_command
from django.db import connection, transaction
from django.db.models import F
from django.http import HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import path
from django.utils import translation
from django.utils.html import strip_tags
from django.views.decorators.cache import cache_page as djangos_cache_page
from django_redis import get_redis_connection

import django_resicache
from django_resicache import tasks
from django_resicache.decorators import cache_page, cached, purge_page
from django_resicache.models import flush
from tests.support.commands import resicache, resicache_json

from .models import Article, Post, Product, Review, Stock, Ticket

HOUR = 3600


def load():
    """Says which release loaded a value, and how many loads there have been in all."""
    return f"{settings.RELEASE_NAME} {redis.Redis.from_url(settings.CELERY_BROKER_URL).incr('loads')}"


def query():
    """As `load`, with a query, as most real loaders have."""
    Stock.objects.exists()
    return load()


def translated():
    return f"{load()} in {translation.get_language()}"


def nested():
    """As `load`, with an entry of another alias."""
    caches["zlib"].get_or_set("inner", lambda: 1)
    return load()


def reviews(shelf):
    return [*Review.objects.filter(shelf=shelf).values_list("text", flat=True), load()]


def fail():
    raise RuntimeError("The source is down.")


@functools.cache
def function(loader, alias="default"):
    return cached(HOUR, cache=alias, name=loader.__name__, tags=["functions"])(lambda: loader())


@cached(HOUR, name="reviews")
def cached_reviews(shelf):
    return reviews(shelf)


def in_language(language, call):
    with translation.override(language):
        return call()


def view(request):
    return HttpResponse(query())


def shelf_page(request, shelf):
    return render(request, "shelf.html", {"reviews": reviews(shelf)})


def undecorated_page(request, shelf):
    """For the middleware, which stores only a page that is the same twice."""
    return HttpResponse(",".join(Review.objects.filter(shelf=shelf).values_list("text", flat=True)))


@cache_page(HOUR, cache="signed")
def large_page(request):
    return HttpResponse(os.urandom(100_000))


def fragment(shelf):
    return render_to_string("fragment.html", {"shelf": shelf, "reviews": lambda: reviews(shelf)})


urlpatterns = [
    path("shelf/<int:shelf>/", cache_page(HOUR)(shelf_page)),
    path("page/", cache_page(HOUR)(view)),
    path("tagged/", cache_page(HOUR, tags=["tagged page"])(view)),
    path("djangos/", djangos_cache_page(HOUR)(view)),
    path("undecorated/<int:shelf>/", undecorated_page, name="undecorated"),
    path("large/", large_page),
]
if apps.is_installed("django.contrib.admin"):
    urlpatterns.append(path("admin/", admin.site.urls))


def get(url, **headers):
    return Client().get(url, **headers).content.decode()


def visit(url):
    """What the cache did, less the time left, and the page."""
    response = Client().get(url)
    status = [part for part in response["Cache-Status"].split("; ")[1:] if not part.startswith("ttl=")]
    return "; ".join(status), response.content[:100].decode(errors="replace")


def dashboard(page):
    """The page's text, as a superuser sees it."""
    client = Client()
    client.force_login(User.objects.get_or_create(username="owner", is_staff=True, is_superuser=True)[0])
    response = client.get(f"/admin/django_resicache/dashboard/{page}")
    assert response.status_code == 200, response
    return " ".join(strip_tags(response.content.decode()).split())


def hits_and_misses():
    """The dashboard's figures by name. For today's code only."""
    from django_resicache._ops.operations import figures
    from django_resicache._ops.operations.keyspace import Keyspace

    resicache("stats")
    return {one.name: [one.hits, one.misses] for one in figures.collect(Keyspace("default")).names}


def row(manager, **lookup):
    try:
        return manager.get_cached(**lookup)
    except manager.model.DoesNotExist:
        return None


def count_queries(call):
    with CaptureQueriesContext(connection) as queries:
        call()
    return len(queries)


def atomically(call):
    with transaction.atomic():
        call()


def outbox_rows():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM django_resicache_outbox")
        return cursor.fetchone()[0]


def add_view(pk):
    Post.objects.update_later(pk, views=F("views") + 1)


def views(pk):
    """As shown, and as the database has them."""
    return Post.objects.get_cached(pk=pk).views, Post.objects.get(pk=pk).views


def flush_until(name):
    """End this process as a kill would, when a flush comes to this function. For earlier releases only."""
    moved = {"0.1.0": "models._flushing", "0.2.0": "models._write_behind.flushing"}
    module = moved.get(django_resicache.__version__, "_models.write_behind.flushing")
    with mock.patch(f"django_resicache.{module}.{name}", side_effect=lambda *args: os._exit(1)):
        flush()


def make_due(alias, key):
    """As if five sixths of its hour had passed."""
    get_redis_connection(alias).expire(caches[alias].make_key(key), HOUR // 6)


def expire(alias, key):
    """As if its timeout had passed."""
    get_redis_connection(alias).delete(caches[alias].make_key(key))
