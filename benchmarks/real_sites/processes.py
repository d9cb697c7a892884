"""Runs a site. Each contender has a process of its own, since a cache may patch Django."""

import itertools
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import django
import psycopg
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connection

from tests.neighbours.project import APPS, NoMigrations
from tests.support.servers import any_redis

from . import contenders, traffic
from .sites import SITES


class Served(NamedTuple):
    cpu_s: float  # Of the whole process, background threads included. Not the database's or Redis's.
    hits: int
    queries: int


def settings_for(site, contender, database, redis_url, folder):
    own = dict(SITES[site].settings)
    apps = [app for app in (*APPS, *own.pop("apps")) if app != "django_resicache"]
    plain = own | {
        "ALLOWED_HOSTS": ["*"],
        "DATABASES": {"default": database | {"CONN_MAX_AGE": None}},
        "INSTALLED_APPS": apps,
        "MEDIA_ROOT": folder,
        "MIGRATION_MODULES": NoMigrations(),
        "SECRET_KEY": "for benchmarks only",
        "STATIC_URL": "/static/",
    }
    return plain | contender(plain, redis_url)


class Deployment:
    """One site's database and Redis, with an editor's process. `process` starts the others."""

    def __init__(self, site, postgres):
        self.site, self._postgres, self._stack = site, postgres.settings, ExitStack()

    def __enter__(self):
        server, name = self._postgres, f"site_{time.monotonic_ns()}"
        address = {key.lower(): server[key] for key in ("HOST", "PORT", "USER", "PASSWORD")}
        with psycopg.connect(**address, autocommit=True) as administrator:
            administrator.execute(f"CREATE DATABASE {name}")
        with ExitStack() as self._stack:
            folder = self._stack.enter_context(tempfile.TemporaryDirectory())
            self.redis = self._stack.enter_context(any_redis())
            self._place = server | {"NAME": name}, self.redis.url, folder
            self._editor = self.process(contenders.pages)
            self.paths = self._editor.submit(_populate, self.site).result()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def process(self, contender):
        """An executor with one process, in which Django is set up."""
        spawning, arguments = multiprocessing.get_context("spawn"), (self.site, contender, *self._place)
        return self._stack.enter_context(ProcessPoolExecutor(1, spawning, _set_up, arguments))

    @contextmanager
    def writing(self, per_second):
        writer = self._editor.submit(_write, self.site, per_second) if per_second else None
        try:
            yield
        finally:
            if writer:
                writer.result()
                self._editor.submit(_stop_writing).result()


# The rest runs in those processes.

_serials = itertools.count()
_state = {}


def _set_up(*arguments):
    settings.configure(**settings_for(*arguments))
    django.setup()
    _state["application"] = get_wsgi_application()


def _populate(site):
    call_command("migrate", run_syncdb=True, verbosity=0)
    return SITES[site].populate()


def _write(site, per_second):
    def write():
        while not stopped.wait(max(0, began_s + next(count) / per_second - time.monotonic())):
            SITES[site].write(next(_serials))
        connection.close()

    stopped, began_s, count = threading.Event(), time.monotonic(), itertools.count()
    _state["writer"] = stopped, ThreadPoolExecutor(1).submit(write)


def _stop_writing():
    stopped, writer = _state.pop("writer")
    stopped.set()
    writer.result()


def serve(paths):
    """Answer a new guest at each path, through Django's WSGI handler."""
    requests, statuses, queries = [traffic.guest(path, next(_serials)) for path in paths], [], itertools.count()

    def count_query(execute, *arguments):
        next(queries)
        return execute(*arguments)

    connection.ensure_connection()
    with connection.execute_wrapper(count_query):
        began_s = time.process_time()
        for environ in requests:
            response = _state["application"](environ, lambda status, headers: None)
            b"".join(response)
            response.close()
            assert response.status_code == 200, f"{environ['PATH_INFO']} gave {response.status_code}"
            statuses.append(response.get("Cache-Status", ""))
        cpu_s = time.process_time() - began_s
    return Served(cpu_s, hits=sum("; hit" in status for status in statuses), queries=next(queries))
