"""The example shop under `runserver`, with a Redis and a database of its own."""

import os
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests import ROOT
from tests.support.servers import HOST, any_redis, eventually, free_port

DEADLINE_S = 90
PASSWORD = "for tests only"
MANAGE = [sys.executable, str(ROOT / "example_project" / "manage.py")]
SET_UP = f"""
from django.contrib.auth.models import User
from django.core.management import call_command

call_command("migrate", verbosity=0)
call_command("loaddata", "products", verbosity=0)
for name in ("alice", "bob"):
    User.objects.create_user(name, password={PASSWORD!r})
"""


class Shop:
    def __init__(self, settings_module, redis_url, folder):
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.log = folder / "server.log"
        self.environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": settings_module,
            "PYTHONPATH": str(ROOT),
            "SHOP_DATABASE": str(folder / "db.sqlite3"),
            "SHOP_REDIS_URL": redis_url,
        }

    def run(self, code):
        """Run Python in another process of the shop."""
        command = [*MANAGE, "shell", "--verbosity=0", "--command", code]
        subprocess.run(command, env=self.environment, check=True, timeout=DEADLINE_S)

    def statuses(self, url, count):
        """Those that the server has sent for this path and query, once there are `count`. A browser hides a 304."""

        def logged():
            found = re.findall(rf'"GET {re.escape(url)} HTTP/1.1" (\d+)', self.log.read_text())
            return len(found) >= count and [int(status) for status in found]

        return eventually(logged, DEADLINE_S, f"{count} requests for {url}")


@contextmanager
def running_shop(settings_module):
    with any_redis() as redis, tempfile.TemporaryDirectory() as folder:
        shop = Shop(settings_module, redis.url, Path(folder))
        shop.run(SET_UP)
        command = [*MANAGE, "runserver", "--noreload", f"{HOST}:{shop.port}"]
        with (
            shop.log.open("w") as log,
            subprocess.Popen(command, env=shop.environment, stdout=log, stderr=log) as server,
        ):

            def listens():
                assert server.poll() is None, "The shop's server has exited."
                with suppress(OSError), socket.create_connection((HOST, shop.port), 1):
                    return True

            try:
                eventually(listens, DEADLINE_S, "the shop listens")
                yield shop
            finally:
                server.kill()
                print(shop.log.read_text())  # pytest shows it with a failure in set-up, or under -s.


def click(tab, button):
    """Press a button that leads to another page, and give that page's response."""
    with tab.expect_navigation() as navigation:
        tab.get_by_role("button", name=button).click()
    return navigation.value


def log_in(tab, name):
    tab.goto("/login/")
    tab.get_by_label("Username").fill(name)
    tab.get_by_label("Password").fill(PASSWORD)
    return click(tab, "Log in")


def is_hit(response):
    return "; hit" in response.all_headers().get("cache-status", "")
