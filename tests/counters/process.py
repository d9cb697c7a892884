"""Another process of the same site: a management command, or a Celery worker."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import django
from django.conf import settings
from django.core.management import execute_from_command_line
from django.db import connections

from tests import ROOT
from tests.support.worker import celery_app


@contextmanager
def running(database, *arguments):
    entry = {
        key: connections[database].settings_dict[key] for key in ("ENGINE", "NAME", "HOST", "PORT", "USER", "PASSWORD")
    }
    given = {"CACHES": settings.CACHES, "DATABASES": {"default": {}, database: entry}}
    environment = os.environ | {"SITE_SETTINGS": json.dumps(given)}
    environment.pop("DJANGO_SETTINGS_MODULE", None)
    command = [sys.executable, "-m", __name__, *arguments]
    with subprocess.Popen(command, env=environment, cwd=ROOT) as process:
        try:
            yield process
        finally:
            process.kill()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
    apps = ["django_resicache", "tests.counters"]
    settings.configure(INSTALLED_APPS=apps, SECRET_KEY="for tests only", **json.loads(os.environ["SITE_SETTINGS"]))
    django.setup()
    if sys.argv[1] == "worker":
        app = celery_app(sys.argv[2])
        app.autodiscover_tasks(apps)
        app.worker_main(["--quiet", "worker", "--pool=solo", "--without-gossip", "--without-mingle"])
    else:
        execute_from_command_line()
