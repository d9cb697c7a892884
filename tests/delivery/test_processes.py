"""Invalidations outlive the real processes that could not deliver them."""

import importlib.util
import json
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest

from tests import ROOT
from tests.support.outages import refusing
from tests.support.servers import HOST, eventually
from tests.support.worker import celery_app

KEYS = [f"k{n}" for n in range(6)]
PREAMBLE = """
import os, sys, tests.delivery.site
from django.core.cache import cache
from django.core.management import call_command
from django.db import transaction
"""


class Site:
    def __init__(self, file, redis_url):
        self.file = file
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(file)}
        self.given = {
            "redis": redis_url,
            "databases": {"default": database},
            "apps": ["django_resicache"],
            "broker": None,
        }

    @contextmanager
    def start(self, *arguments, **options):
        environment = os.environ | {"SITE": json.dumps(self.given), "C_FORCE_ROOT": "1"}
        environment.pop("DJANGO_SETTINGS_MODULE", None)
        with subprocess.Popen([sys.executable, *arguments], env=environment, cwd=ROOT, text=True, **options) as process:
            try:
                yield process
            finally:
                process.terminate()

    def start_script(self, script):
        return self.start(
            "-c", PREAMBLE + script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )

    def run(self, script):
        with self.start_script(script) as process:
            output, errors = process.communicate(timeout=60)
        assert process.returncode == 0, errors
        return output.strip(), errors

    def depth(self):
        with closing(sqlite3.connect(self.file)) as connection:
            return connection.execute("SELECT TOTAL(size) FROM django_resicache_outbox").fetchone()[0]

    def read(self):
        """What a new process gets, as the first thing that it does."""
        return self.run(f"print(*{{cache.get_or_set(key, lambda: 'new', 600) for key in {KEYS}}})")[0]


@pytest.fixture
def bare_site(tmp_path, relay, backend):
    for key in KEYS:
        backend.get_or_set(key, lambda: "old", 600)
    return Site(tmp_path / "site.sqlite3", relay.url)


@pytest.fixture
def site(bare_site):
    bare_site.run("call_command('migrate', verbosity=0); call_command('makemigrations', check=True, dry_run=True)")
    return bare_site


def test_a_command_that_exits_in_an_outage_loses_nothing(site, relay):
    with refusing(relay):
        _, errors = site.run(f"for key in {KEYS}: cache.invalidate(key)")
    assert "could not deliver" not in errors
    assert site.read() == "new"
    assert site.depth() == 0


def test_a_writer_that_is_killed_just_after_its_commit_loses_nothing(site, relay):
    script = f"""
from django_resicache._delivery.outbox.courier import Courier
Courier._save = lambda self: None  # Only the transaction's own row is left.
with transaction.atomic():
    for key in {KEYS}: cache.invalidate(key)
os.kill(os.getpid(), 9)
"""
    with refusing(relay), site.start_script(script) as writer:
        assert writer.wait(60) == -9
    assert site.read() == "new"


def test_an_idle_process_that_was_never_cut_off_delivers_for_a_killed_one(site, relay, server, backend):
    site.given["redis"] = server.url
    with site.start_script("print(cache.get_or_set('k0', lambda: 'new'), flush=True); sys.stdin.read()") as idle:
        assert idle.stdout.readline() == "old\n"
        site.given["redis"] = relay.url
        with refusing(relay), site.start_script("cache.invalidate('k0'); sys.stdin.read()") as writer:
            eventually(lambda: backend.get("k0") is None, 30)
            writer.kill()
            eventually(lambda: site.depth() == 0)


def test_recycled_celery_children_lose_nothing(site, relay, start_server):
    site.given["broker"] = start_server().url
    # Only the exit may save, as for a child that ends before its thread has had a turn.
    script = """
from django_resicache._delivery.outbox.courier import Courier
Courier._recover = lambda self: None
tests.delivery.site.app.worker_main(["--quiet", "worker", "--pool=prefork", "--concurrency=2",
    "--max-tasks-per-child=1", "--without-gossip", "--without-mingle", "--without-heartbeat"])
"""
    with refusing(relay), site.start("-c", PREAMBLE + script), celery_app(site.given["broker"]) as app:
        for key in KEYS:
            app.send_task("invalidate", [key])
        eventually(lambda: site.depth() == len(KEYS), 60)
    assert site.read() == "new"


@pytest.mark.skipif(not importlib.util.find_spec("gunicorn"), reason="needs gunicorn: make test-neighbours")
def test_recycled_gunicorn_workers_lose_nothing(site, relay):
    with refusing(relay), socket.create_server((HOST, 0)) as listener:
        command = f"-m gunicorn tests.delivery.site --preload --max-requests 2 --bind fd://{listener.fileno()}"
        with site.start(*command.split(), pass_fds=[listener.fileno()]):
            for key in KEYS:
                with closing(HTTPConnection(*listener.getsockname(), timeout=60)) as connection:
                    connection.request("GET", f"/?{key}")
                    assert connection.getresponse().status == 200
            eventually(lambda: site.depth() == len(KEYS))
    assert site.read() == "new"


@pytest.mark.parametrize("lacks", ["table", "file", "database", "app"])
def test_a_site_with_no_outbox_works_and_says_what_it_loses(bare_site, relay, lacks):
    if lacks == "table":
        bare_site.file.touch()
    elif lacks == "database":
        bare_site.given["databases"] = {}
    elif lacks == "app":
        bare_site.given["apps"] = []
    assert bare_site.run("print(cache.get_or_set('k0', lambda: 'new'))") == ("old", "")
    with refusing(relay):
        _, errors = bare_site.run("cache.invalidate('k0')")
    assert "could not deliver" in errors
    assert "outbox" not in errors
    assert bare_site.file.exists() == (lacks == "table")


def test_a_process_that_has_run_tests_leaves_the_real_database_alone(site, relay):
    script = """
from django.test import utils
utils.setup_test_environment()
cache.invalidate("k0")
utils.teardown_test_environment()
"""
    with refusing(relay):
        site.run(script)
    assert site.depth() == 0


def test_an_isolated_cache_takes_no_rows_from_the_real_one(site, relay):
    with refusing(relay):
        site.run(f"for key in {KEYS}: cache.invalidate(key)")
    site.run("""
from django_resicache.testing import isolated_cache
with isolated_cache():
    cache.get_or_set("k0", lambda: "new")
    cache.drain()
""")
    assert site.depth() == len(KEYS)


def test_a_router_that_raises_and_an_alias_with_no_driver_stop_nothing(site, relay):
    site.given["databases"]["legacy"] = {"ENGINE": "not.installed"}
    script = f"""
from django.db import router
class NeedsRequest:
    def allow_migrate(self, db, app_label, **hints):
        raise LookupError("No tenant is active.")
router.routers = [NeedsRequest()]
with transaction.atomic():
    for key in {KEYS}: cache.invalidate(key)
"""
    with refusing(relay):
        site.run(script)
    assert site.read() == "new"
    assert site.depth() == 0
