"""Starts the site's processes on an earlier release or on today's code."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

from tests import ROOT
from tests.conftest import BACKEND
from tests.support.timings import PATIENT_S

COMMITS = {"0.1.0": "a60aca6", "0.2.0": "7c493d5", "0.3.0": "de80ebd"}
SINCE_TRACKING = list(COMMITS)[1:]  # These have TRACK, QUERIES, holes, fragments and the outbox.
SINCE_RECHECKS = list(COMMITS)[2:]  # These have re-checks and the pages' budget.
APP = "tests.upgrade.site"
# Each is an alias. "cluster" and "restricted" differ in their LOCATION too.
OPTIONS = {
    "default": {},
    "signed": {"SIGNING": True},
    "zlib": {"COMPRESSOR": "django_redis.compressors.zlib.ZlibCompressor"},
    "json": {
        "SERIALIZER": "django_redis.serializers.json.JSONSerializer",
        "COMPRESSOR": "django_redis.compressors.gzip.GzipCompressor",
        "PROTECT": True,
    },
    "stale": {"STALE_IF_ERROR": 3600},
    "async": {"EARLY_EXPIRATION": "async", "GRACE": 120},
    "local": {"LOCAL": True},
    "cluster": {"CLUSTER": True},
    "restricted": {"SIGNING": True},
}
ALIASES = list(OPTIONS)
TEMPLATES = {
    "shelf.html": "{% load resicache %}{{ reviews|join:',' }}|{% uncached 'name.html' %}|{{ csrf_token }}",
    "name.html": "{{ request.COOKIES.name }}",
    "fragment.html": "{% load resicache %}{% cache 3600 shelf shelf %}{{ reviews|join:',' }}{% endcache %}",
}


class Site:
    """The settings that both releases share."""

    def __init__(self, folder, old_tree, redis, cluster, database):
        self.folder, self.redis = folder, redis
        self._trees = {"old": old_tree, "new": ROOT}
        # The narrowest rule in the earlier release's manual.
        rights = re.search(r"^ACL SETUSER .* (-@all .*)", (old_tree / "docs/topologies.md").read_text(), re.M)[1]
        redis.client.execute_command(f"ACL SETUSER site on >secret ~restricted:* {rights}")
        locations = {"cluster": cluster.location, "restricted": redis.url.replace("//", "//site:secret@")}
        self.settings = {
            "ALLOWED_HOSTS": ["*"],
            "CACHES": {
                alias: {
                    "BACKEND": BACKEND,
                    "LOCATION": locations.get(alias, redis.url),
                    "KEY_PREFIX": alias,
                    "TIMEOUT": 3600,
                    "OPTIONS": {"FALLBACK_AFTER": PATIENT_S, "SOCKET_TIMEOUT": 60, "WAIT_TIMEOUT": 120, **options},
                }
                for alias, options in OPTIONS.items()
            },
            "CELERY_BROKER_URL": redis.url,
            "DATABASES": {"default": database},
            "DEFAULT_AUTO_FIELD": "django.db.models.BigAutoField",
            "INSTALLED_APPS": ["django.contrib.auth", "django.contrib.contenttypes", "django_resicache", APP],
            "MIDDLEWARE": ["django.middleware.csrf.CsrfViewMiddleware"],
            "ROOT_URLCONF": f"{APP}.code",
            "SECRET_KEY": "for tests only",
            "TEMPLATES": [
                {
                    "BACKEND": "django.template.backends.django.DjangoTemplates",
                    "OPTIONS": {
                        "context_processors": ["django.template.context_processors.request"],
                        "loaders": [("django.template.loaders.locmem.Loader", TEMPLATES)],
                    },
                }
            ],
        }

    def add_options(self, **options):
        for alias in self.settings["CACHES"].values():
            alias["OPTIONS"] |= options

    @contextmanager
    def running(self, name, *arguments):
        """`name` is "old" or "new"."""
        tree = self._trees[name]
        log = self.folder / f"{name}.log"
        logging = {
            "version": 1,
            "handlers": {"file": {"class": "logging.FileHandler", "filename": str(log), "level": "WARNING"}},
            "loggers": {"django_resicache": {"handlers": ["file"]}},
        }
        given = self.settings | {"LOGGING": logging, "RELEASE_NAME": name, "RELEASE_TREE": str(tree)}
        environment = os.environ | {"SITE_SETTINGS": json.dumps(given), "PYTHONPATH": f"{tree}{os.pathsep}{ROOT}"}
        environment.pop("DJANGO_SETTINGS_MODULE", None)
        command = [sys.executable, "-m", APP, *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.folder, env=environment, **pipes) as process:
            try:
                yield Release(name, process)
                process.terminate()  # A worker first finishes its task.
                process.wait(60)
            finally:
                process.kill()

    def migrate(self, release):
        release("call_command('migrate', run_syncdb=True, verbosity=0)")
        assert all("Bloom filter" in line for line in self.take_complaints())  # A migration drops the filters.

    def take_complaints(self):
        """The warnings and errors that either release has logged since the last call."""
        lines = []
        for log in self.folder.glob("*.log"):
            lines += [f"{log.stem}: {line}" for line in log.read_text().splitlines()]
            log.write_text("")
        return lines


class Release:
    """Call it with an expression in the names of `site/code.py`."""

    def __init__(self, name, process):
        self.name, self.process = name, process

    def __call__(self, expression):
        self.begin(expression)
        return self.result()

    def begin(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def result(self):
        line = self.process.stdout.readline()
        assert line, f"The {self.name} release's process ended."
        answer = json.loads(line)
        assert "error" not in answer, f"In the {self.name} release: {answer['error']}"
        return answer["value"]
