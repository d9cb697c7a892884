"""The example shop under gunicorn and uvicorn, on django-redis and on ours. README.md has the method."""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from tests.support.servers import HOST, any_redis, eventually, free_port

from .harness import BACKENDS, PATIENCE, describe, p99, print_table

ROOT = Path(__file__).parent.parent
CLIENTS, ROUNDS, SECONDS = 8, 5, 1
COMMANDS = {
    "gunicorn": "gunicorn config.wsgi --bind {host}:{port} --threads 4 --log-level warning",
    "uvicorn": "uvicorn config.asgi:application --host {host} --port {port} --lifespan off --log-level warning",
}
SYNC_VIEWS = {"catalog page": "/", "report, `get_or_set`": "/reports/tea/"}
VIEWS = {"gunicorn": SYNC_VIEWS, "uvicorn": SYNC_VIEWS | {"async report, `aget`": "/async-reports/tea/"}}


def python_module(command):
    return [sys.executable, "-m", *command.split()]


@contextmanager
def shop(server, environment):
    port = free_port()

    def listening():
        assert process.poll() is None, f"{server} exited"
        with suppress(OSError), socket.create_connection((HOST, port), 1):
            return True

    command = python_module(COMMANDS[server].format(host=HOST, port=port))
    with subprocess.Popen(command, env=environment, cwd=environment["XDG_RUNTIME_DIR"]) as process:
        try:
            eventually(listening, PATIENCE)
            yield port
        finally:
            process.terminate()


def browse(port, path, seconds):
    """One client's requests, one after another on one connection. Gives the time that each took."""
    times, end = [], time.perf_counter() + seconds
    with closing(HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
        while (began := time.perf_counter()) < end:
            connection.request("GET", path)
            response = connection.getresponse()
            response.read()
            assert response.status == 200, f"{path} gave {response.status}"
            times.append(time.perf_counter() - began)
    return times


def load(port, path):
    """Requests a second, and the p99 in ms."""
    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(browse, port, path, SECONDS) for _ in range(CLIENTS)]
    times = [each for client in clients for each in client.result()]
    return len(times) / (time.perf_counter() - began), p99(times) * 1000


def compare(ports, path):
    for port in ports:
        browse(port, path, 0.2)
    rounds = [[load(port, path) for port in ports] for _ in range(ROUNDS)]
    medians = [[*map(statistics.median, zip(*samples, strict=True))] for samples in zip(*rounds, strict=True)]
    return [*(f"{rate:,.0f} ({tail:.1f} ms)" for rate, tail in medians), f"{medians[1][0] / medians[0][0]:.2f}"]


def main():
    with any_redis() as redis, tempfile.TemporaryDirectory() as folder:
        describe(redis, *COMMANDS)
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "example_project"))),
            "DJANGO_SETTINGS_MODULE": "benchmarks.shopfront.settings",
            "SHOP_REDIS_URL": redis.url,
            "SHOP_DATABASE": f"{folder}/shop.sqlite3",
            "XDG_RUNTIME_DIR": folder,  # For gunicorn's control socket.
        }
        for command in ("django migrate -v 0", "django loaddata products -v 0"):
            subprocess.run(python_module(command), env=environment, check=True)
        rows = []
        for server, views in VIEWS.items():
            with ExitStack() as stack:
                environments = [environment | {"SHOP_CACHE_BACKEND": backend} for backend in BACKENDS.values()]
                ports = [stack.enter_context(shop(server, each)) for each in environments]
                rows += [[f"{server}: {label}", *compare(ports, path)] for label, path in views.items()]
        print_table(["Requests a second (p99)", *BACKENDS, "Ratio"], rows)


if __name__ == "__main__":
    main()
