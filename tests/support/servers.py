"""Real servers on free loopback ports. Each is stopped by its own process id."""

import atexit
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections import deque
from contextlib import ExitStack, contextmanager, suppress
from unittest import SkipTest

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

HOST = "127.0.0.1"
# Systems take the ports that they hand out themselves from 32,768 up, and any process may get one at any moment.
PORTS = range(12_000, 22_000)
BUS_OFFSET = 10_000  # A cluster's node also listens this far above its port.
MOST_RESERVED = 100
_reservations = deque()


def free_port():
    """A port that stays free before its server starts, while that restarts, or if the test wants nobody there.

    A UDP socket of the same number tells the other test processes that it is taken.
    """
    port = eventually(lambda: _reserve(secrets.choice(PORTS)), what="a free port")
    if len(_reservations) > MOST_RESERVED:
        _reservations.popleft().close()
    return port


def _reserve(port):
    with suppress(OSError), ExitStack() as on_failure:
        reservation = on_failure.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        reservation.bind((HOST, port))
        for needed in (port, port + BUS_OFFSET):
            with socket.socket() as probe:
                probe.bind((HOST, needed))
        _reservations.append(on_failure.pop_all())
        return port
    return None


@atexit.register
def _end_reservations():
    for reservation in _reservations:
        reservation.close()


def eventually(condition, seconds=30, what=None):
    """Poll for something that another thread or process will bring about, and return it."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Not within {seconds} s: {what or condition}")
        time.sleep(0.01)
    return result


def redis_binary():
    """`REDIS_SERVER` names another build to test against."""
    return os.environ.get("REDIS_SERVER") or shutil.which("redis-server") or shutil.which("valkey-server")


def skip_without_binary():
    if not redis_binary():
        raise SkipTest("needs redis-server or valkey-server on PATH")


class _Server:
    def names(self):
        """Its keys, but for what any connection leaves, and what a process that is ending may report at any moment."""
        incidental = b"~resicache~identity", b"~resicache~stats:"
        return {name for name in self.client.keys("*") if not any(part in name for part in incidental)}


class RedisServer(_Server):
    """`arguments` go on the command line, and `config` in a file of its own, which Sentinel needs."""

    def __init__(self, *arguments, config="", port=None):
        self.port = port or free_port()
        self.url = f"redis://{HOST}:{self.port}/0"
        self.folder = tempfile.mkdtemp(prefix="resicache-")
        self._config = os.path.join(self.folder, "redis.conf")
        with open(self._config, "w") as file:
            file.write(f"port {self.port}\nbind {HOST}\n{config}\n")
        own = () if "--sentinel" in arguments else ("--save", "")
        self._arguments = [*own, *map(str, arguments)]
        self.client = redis.Redis(HOST, self.port, protocol=2, retry=Retry(NoBackoff(), 1))
        self.process = None

    def start(self):
        command = [redis_binary(), self._config, *self._arguments]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        eventually(self._listening, what=f"{command} listens")
        return self

    def _listening(self):
        assert self.process.poll() is None, f"{self.process.args} exited"
        with suppress(OSError), socket.create_connection((HOST, self.port), 1):
            return True

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.thaw()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.client.close()
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


class RedisInDocker(_Server):
    """For a machine with no Redis of its own. It can't be frozen or restarted."""

    def __enter__(self):
        from testcontainers.community.redis import RedisContainer

        self._container = RedisContainer("redis:7").start()
        self.port = int(self._container.get_exposed_port(6379))
        self.url = f"redis://{self._container.get_container_host_ip()}:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        return self

    def __exit__(self, *exc_info):
        self._container.stop()


def any_redis():
    return RedisServer() if redis_binary() else RedisInDocker()
