import asyncio
import itertools
import threading
from contextlib import ExitStack

import pytest
from django.core.cache import caches

from django_resicache._runtime import process

from .support.callers import ThroughAsync
from .support.relay import Relay
from .support.servers import RedisServer, any_redis, redis_binary

BACKEND = "django_resicache.cache.ResiCache"


@pytest.fixture(scope="session")
def shared_server():
    with any_redis() as server:
        yield server


@pytest.fixture
def server(shared_server):
    """An empty server that the test must leave running and configured as it was."""
    shared_server.client.flushall()
    return shared_server


@pytest.fixture
def start_server():
    """Starts servers that the test may do anything to."""
    if not redis_binary():
        pytest.skip("needs redis-server or valkey-server on PATH")
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(RedisServer(*arguments, **options))


@pytest.fixture
def relay(server):
    with Relay(server.port) as relay:
        yield relay


@pytest.fixture
def deployment(server):
    """The LOCATION and OPTIONS that reach the test's servers."""
    return server.url, {}


@pytest.fixture
def make_cache(settings, deployment):
    """Adds an alias to CACHES, and gives its backend. Each has a runtime of its own, as another process would."""
    serial = itertools.count()
    entries = dict(settings.CACHES)

    def make(alias=None, *, location=None, params=(), **options):
        number = next(serial)
        alias = alias or (f"cache{number}" if number else "default")
        location, needed = (location, {}) if location else deployment
        entries[alias] = {"BACKEND": BACKEND, "LOCATION": location, "OPTIONS": needed | options, "SERIAL": number}
        entries[alias].update(params)
        settings.CACHES = dict(entries)
        return caches[alias]

    yield make
    while process.configs:
        process.configs.popitem()[1].reset()


@pytest.fixture
def backend(make_cache):
    """The "default" alias."""
    return make_cache("default")


@pytest.fixture
def other(backend, make_cache):
    """The same cache as another process sees it."""
    return make_cache("other")


@pytest.fixture
def loop():
    """An event loop that runs on another thread."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield loop
    asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(10)
    loop.call_soon_threadsafe(loop.stop)
    thread.join(10)
    loop.close()


@pytest.fixture(params=["sync", "async"])
def drive(request):
    """Wraps a backend so that the test runs once through each driver."""
    if request.param == "sync":
        return lambda backend: backend
    loop = request.getfixturevalue("loop")
    return lambda backend: ThroughAsync(backend, loop)


@pytest.fixture
def cache(backend, drive):
    return drive(backend)
