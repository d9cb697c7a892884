"""Runs a site. Each contender has a process of its own, since a cache may patch Django."""

import itertools
import multiprocessing
import tempfile
import threading
import time
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from types import SimpleNamespace
from typing import NamedTuple

import django
import psycopg
from django.conf import settings
from django.contrib.auth import BACKEND_SESSION_KEY, HASH_SESSION_KEY, SESSION_KEY, get_user, get_user_model
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.utils import timezone

from tests.neighbours.project import APPS, NoMigrations
from tests.support.servers import any_redis

from . import contenders, traffic
from .sites import SITES

MEMBERS = 4000
SPAWNING = multiprocessing.get_context("spawn")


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


class Original(NamedTuple):
    """A site's content. Each deployment gets a copy of the database."""

    site: str
    database: dict
    folder: str
    paths: list[str]
    sessions: list[str]  # The keys of logged-in visitors.


@contextmanager
def original(site, postgres):
    database = _new_database(postgres.settings, template="template1")
    with tempfile.TemporaryDirectory() as folder:
        with _process(site, contenders.no_cache, database, None, folder) as process:
            paths, sessions = process.submit(_populate, site).result()
        yield Original(site, database, folder, paths, sessions)


def _new_database(server, template):
    name = f"site_{uuid.uuid4().hex}"
    address = {key.lower(): server[key] for key in ("HOST", "PORT", "USER", "PASSWORD")}
    with psycopg.connect(**address, autocommit=True) as administrator:
        administrator.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    return server | {"NAME": name}


def _process(*arguments):
    return ProcessPoolExecutor(1, SPAWNING, set_up, arguments)


class Deployment:
    """A copy of a site, with a Redis of its own. Its editor has a process, with the settings of that contender."""

    def __init__(self, original, editor=contenders.pages):
        self.original, self.site, self._stack = original, original.site, ExitStack()
        self._editors_contender = editor

    def __enter__(self):
        database = _new_database(self.original.database, template=self.original.database["NAME"])
        with ExitStack() as self._stack:
            redis = self._stack.enter_context(any_redis())
            self.place = database, redis.url, self.original.folder
            self.editor = self.process(self._editors_contender)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def process(self, contender):
        """An executor with one process, in which Django is set up."""
        return self._stack.enter_context(_process(self.site, contender, *self.place))

    @contextmanager
    def writing(self, per_second):
        writer = self.editor.submit(_write, self.site, per_second) if per_second else None
        try:
            yield
        finally:
            if writer:
                writer.result()
                self.editor.submit(_stop_writing).result()


# The rest runs in those processes.

_serials = itertools.count()
_state = {}


def set_up(*arguments):
    """Takes the arguments of `settings_for`, and gives the WSGI application."""
    settings.configure(**settings_for(*arguments))
    django.setup()
    _count_queries()
    _state["application"] = get_wsgi_application()
    return _state["application"]


def _count_queries():
    """In the driver. An execute wrapper might rewrite SQL, so a cache has to treat a site that has one differently."""
    execute, _state["queries"] = psycopg.Cursor.execute, 0

    def counted(*args, **kwargs):
        _state["queries"] += 1
        return execute(*args, **kwargs)

    psycopg.Cursor.execute = counted


def queries_sent():
    return _state["queries"]


def _populate(site):
    call_command("migrate", run_syncdb=True, verbosity=0)
    paths, sessions = SITES[site].populate(), _log_members_in()
    connection.cursor().execute("ANALYZE")
    return paths, sessions


def _log_members_in():
    """Gives their sessions' keys. `force_login` would take too long for so many."""
    from django.contrib.sessions.backends.db import SessionStore
    from django.contrib.sessions.models import Session

    def session_of(user):
        data = {
            SESSION_KEY: str(user.pk),
            BACKEND_SESSION_KEY: settings.AUTHENTICATION_BACKENDS[0],
            HASH_SESSION_KEY: user.get_session_auth_hash(),
        }
        return Session(uuid.uuid4().hex, SessionStore().encode(data), timezone.now() + timedelta(days=1))

    model = get_user_model()
    users = model.objects.bulk_create(model(username=f"member{number}") for number in range(MEMBERS))
    sessions = Session.objects.bulk_create(map(session_of, users))
    assert get_user(SimpleNamespace(session=SessionStore(sessions[0].pk))) == users[0], "Members are not logged in."
    return [session.pk for session in sessions]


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
    requests, statuses = [traffic.guest(path, next(_serials)) for path in paths], []
    connection.ensure_connection()
    queries_before, began_s = queries_sent(), time.process_time()
    for environ in requests:
        response = _state["application"](environ, lambda status, headers: None)
        b"".join(response)
        response.close()
        assert response.status_code == 200, f"{environ['PATH_INFO']} gave {response.status_code}"
        statuses.append(response.get("Cache-Status", ""))
    cpu_s = time.process_time() - began_s
    return Served(cpu_s, hits=sum("; hit" in status for status in statuses), queries=queries_sent() - queries_before)
