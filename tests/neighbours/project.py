"""Runs a test in a new process, as a small project of its own, since most of these packages patch Django."""

import importlib
import importlib.util
import json
import os
import subprocess
import sys

import pytest

from tests import ROOT
from tests.support.relay import Relay

APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions", "django_resicache"]
MIDDLEWARE = [  # A new project's.
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
urlpatterns = []


class NoMigrations(dict):
    def __contains__(self, app):
        return True

    def __missing__(self, app):
        return None


def project(package, *, apps=(), options=(), **settings):
    """The test is given the Relay through which the cache reaches Redis, and must import the package itself.

    `settings` add to the defaults in `main`, or replace them.
    """

    def decorate(body):
        @pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}: make test-neighbours")
        def test(server, tmp_path):
            given = json.dumps([body.__module__, body.__name__, server.port, str(tmp_path)])
            environment = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
            command = [sys.executable, "-c", f"from {__name__} import main; main()", given]
            done = subprocess.run(command, env=environment, cwd=ROOT, timeout=250)
            assert done.returncode == 0, "The captured output has the traceback."

        test.project = body, apps, dict(options), settings
        return test

    return decorate


def templates(*context_processors):
    """A new project's `TEMPLATES`, with more context processors."""
    usual = [
        "django.template.context_processors.request",
        "django.contrib.auth.context_processors.auth",
        "django.contrib.messages.context_processors.messages",
    ]
    options = {"context_processors": [*usual, *context_processors]}
    return [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True, "OPTIONS": options}]


def mount(view):
    from django.urls import path

    urlpatterns.append(path("", view))


def warnings():
    from django.core import checks

    return {message.id for message in checks.run_checks() if not message.is_silenced()}


def main():
    import django
    from django.conf import settings
    from django.core.management import call_command

    module, name, port, folder = json.loads(sys.argv[1])
    body, apps, options, own = getattr(importlib.import_module(module), name).project
    with Relay(port) as relay:
        cache = {"BACKEND": "django_resicache.cache.ResiCache", "LOCATION": relay.url}
        defaults = dict(  # noqa: C408 - they read as settings do
            ALLOWED_HOSTS=["*"],
            CACHES={"default": cache | {"OPTIONS": {"STATS": False, "FALLBACK_AFTER": 5} | options}},
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
            INSTALLED_APPS=[*APPS, *apps],
            MEDIA_ROOT=folder,
            MIGRATION_MODULES=NoMigrations(),
            PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
            ROOT_URLCONF=__name__,
            SECRET_KEY="for tests only",
            STATIC_ROOT=f"{folder}/static",
            STATIC_URL="/static/",
            TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
        )
        settings.configure(**defaults | own)
        django.setup()
        call_command("migrate", run_syncdb=True, verbosity=0)
        body(relay)
