"""The example shop, in two worker processes of each server that sites run."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests import ROOT
from tests.support.outages import cut_off
from tests.support.servers import HOST, eventually

SHOP = ROOT / "example_project"
GUNICORN = "gunicorn config.wsgi --bind fd://{fd} --workers 2"
SERVERS = {
    "preload": f"{GUNICORN} --preload --threads 8",
    "gevent": f"{GUNICORN} --worker-class gevent",
    "uvicorn": "uvicorn config.asgi:application --fd {fd} --workers 2 --lifespan off",
    "uwsgi": "pyuwsgi --module config.wsgi --http-socket fd://{fd} --master --processes 2 --die-on-term --need-app",
}
# The master has then used the cache before it forks, as a site's start-up code may.
WARM_UP = """
def when_ready(server):
    if server.cfg.preload_app:
        from django.core.cache import cache
        cache.get_or_set("warm", lambda: "up", 60)
"""


class Shop:
    def __init__(self, kind, port, log):
        self.kind, self._port, self._log = kind, port, log

    def request(self, path, form=None):
        with closing(HTTPConnection(HOST, self._port, timeout=60)) as connection:
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
            connection.request("POST" if form else "GET", path, form, headers)
            response = connection.getresponse()
            assert response.status == 200, self._log.read_text()
            is_json = response.getheader("Content-Type") == "application/json"
            return json.load(response) if is_json else response.read().decode()

    def burst(self, path):
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(self.request, [path] * 16))

    def builds(self):
        return self._log.read_text().count("Building the tea report")


@pytest.fixture(params=SERVERS)
def shop(request, relay, tmp_path):
    line = SERVERS[request.param]
    for package in ("gunicorn", "gevent", "uvicorn", "pyuwsgi"):
        if package in line and not importlib.util.find_spec(package):
            pytest.skip(f"needs {package}: make test-neighbours")
    environment = os.environ | {
        "DJANGO_SETTINGS_MODULE": "config.settings",
        "SHOP_REDIS_URL": relay.url,
        "SHOP_FALLBACK_AFTER": "5",
        "SHOP_DATABASE": str(tmp_path / "db.sqlite3"),
        "HOME": str(tmp_path),  # For gunicorn's control socket.
    }
    environment.pop("XDG_RUNTIME_DIR", None)
    for command in (["migrate"], ["loaddata", "products"]):
        subprocess.run([sys.executable, "manage.py", *command, "-v0"], cwd=SHOP, env=environment, check=True)
    log, config = tmp_path / "log", tmp_path / "config.py"
    config.write_text(WARM_UP)
    environment["GUNICORN_CMD_ARGS"] = f"--config {config}"
    with socket.create_server((HOST, 0)) as listener, log.open("w") as output:
        fd = listener.fileno()
        program, *arguments = line.format(fd=fd).split()
        command = [Path(sys.executable).with_name(program), *arguments]
        with subprocess.Popen(command, cwd=SHOP, env=environment, stdout=output, stderr=output, pass_fds=[fd]) as web:
            try:
                yield Shop(request.param, listener.getsockname()[1], log)
            finally:
                web.terminate()


def test_the_shop_loads_once_invalidates_and_outlives_redis(shop, relay):
    def prices():
        return {product["price"] for product in shop.burst("/api/products/sencha/")}

    assert prices() == {"8.50"}
    reports = shop.burst("/reports/tea/")
    assert (reports, shop.builds()) == ([reports[0]] * 16, 1)

    # Django's async ORM refuses to run under gevent, whatever the cache.
    pages = [] if shop.kind == "gevent" else ["/products/sencha/"]
    assert all("8.50" in shop.request(page) for page in pages)
    shop.request("/products/sencha/price/", "price=9.75")
    assert all("9.75" in shop.request(page) for page in pages)
    assert prices() == {"9.75"}

    with cut_off(relay):
        assert prices() == {"9.75"}
        shop.request("/products/sencha/price/", "price=11.00")
    eventually(lambda: prices() == {"11.00"}, 30, "the journal is delivered")
