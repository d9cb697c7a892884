"""The admin is installed only while these tests run, so the others show that the app works without it."""

import re
from types import ModuleType
from unittest.mock import patch

import pytest
from django.apps import apps
from django.conf import settings as django_settings
from django.contrib import admin
from django.contrib.auth.models import Permission, User
from django.db import connections
from django.http import HttpResponse
from django.test import Client, override_settings
from django.urls import path
from django.utils.html import strip_tags

from django_resicache.apps import ResiCacheConfig
from django_resicache.decorators import cache_page
from tests.shop.models import Product
from tests.support.site import MIDDLEWARE, PROCESSORS

ROOT = "/admin/django_resicache/dashboard/"
PAGES = ["", "names/", "names/detail/?kind=function&name=f", "lookup/?q=/shelf/", "actions/"]


def text(response):
    """The dashboard's part of a page, without its markup."""
    assert response.status_code == 200
    return re.sub(r"\s+", " ", strip_tags(response.text.partition('id="content-start"')[2].replace("><", "> <")))


def shelf(request):
    return HttpResponse(f"{Product.objects.count()} products")


def history(request):
    response = HttpResponse()
    response.set_cookie("history", "a secret value")
    return response


class OneDatabase:
    """Purging a model asks every database that may have its table."""

    def __init__(self, alias):
        self.alias = alias
        self.db_for_read = self.db_for_write = lambda model, **hints: alias

    def allow_migrate(self, database, app_label, **hints):
        return database == self.alias


@pytest.fixture(scope="package")
def admin_installed():
    with (
        patch.object(
            ResiCacheConfig, "ready"
        ),  # Django would run it again, and later tests would get every hook twice.
        override_settings(INSTALLED_APPS=[*django_settings.INSTALLED_APPS, "django.contrib.admin"]),
    ):
        yield


@pytest.fixture
def backend(make_cache):
    return make_cache("default", STATS=True, TRACK=["shop"])


@pytest.fixture(autouse=True)
def urls(request, admin_installed, transactional_db, settings):
    """The site's URL patterns, to which a test may add. If it takes `database`, the whole admin runs on that."""
    alias = request.getfixturevalue("database") if "database" in request.fixturenames else "default"
    connection = connections[alias]
    settings.MIDDLEWARE = MIDDLEWARE
    settings.DATABASE_ROUTERS = [OneDatabase(alias)]
    settings.STATIC_URL = "/static/"
    settings.TEMPLATES = [{**settings.TEMPLATES[0], "APP_DIRS": True, "OPTIONS": {"context_processors": PROCESSORS}}]
    module = ModuleType("urls")
    module.urlpatterns = [
        path("admin/", admin.site.urls),
        path("shelf/", cache_page(600, tags="shelves")(shelf)),
        path("history/", cache_page(600)(history)),
    ]
    settings.ROOT_URLCONF = module
    log = apps.get_model("admin.LogEntry")
    with connection.schema_editor() as editor:
        editor.create_model(log)
    yield module.urlpatterns
    with connection.schema_editor() as editor:
        editor.delete_model(log)


@pytest.fixture
def staff():
    """Gives the client of a new member of staff with these permissions."""

    def log_in(*codenames, is_staff=True, **options):
        user = User.objects.create(username=f"user{User.objects.count()}", is_staff=is_staff)
        user.user_permissions.set([Permission.objects.get(codename=codename) for codename in codenames])
        client = Client(**options)
        client.force_login(user)
        return client

    return log_in


@pytest.fixture
def editor(staff):
    return staff("view_dashboard", "purge_cache")


@pytest.fixture
def log():
    return apps.get_model("admin.LogEntry").objects
