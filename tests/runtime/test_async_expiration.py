"""Early expiration in "async" mode, with a real worker process on a Redis broker."""

import base64
import json
import subprocess
import sys

import pytest
from celery import Celery

from tests.support.callers import Loader, entry_of, in_thread, make_due, raw_client, set_ttl
from tests.support.relay import Relay
from tests.support.servers import HOST, eventually, free_port
from tests.support.worker import QUEUE, Worker, celery_app

TIMEOUT, GRACE = 1000, 60  # The window is at least 180 s, so nothing here depends on the machine's speed.


@pytest.fixture
def broker(start_server):
    return start_server()


@pytest.fixture
def make_site(make_cache):
    def make(broker_url, alias=None, **options):
        return make_cache(alias, EARLY_EXPIRATION="async", GRACE=GRACE, CELERY_APP=celery_app(broker_url), **options)

    return make


@pytest.fixture
def backend(make_site, broker):
    return make_site(broker.url, "default")


@pytest.fixture
def entry(deployment):
    location, options = deployment
    return {"BACKEND": "django_resicache.cache.ResiCache", "LOCATION": location, "OPTIONS": options}


@pytest.fixture
def worker(broker, entry):
    """Not started yet, so that a test can act between a task's publication and its run."""
    return Worker(broker, {"default": entry})


def read(cache, key="k"):
    return cache.get_or_set(key, Loader(AssertionError("a hit must not load")), TIMEOUT)


def read_when_due(cache, key="k"):
    cache.get_or_set(key, Loader("old"), TIMEOUT)
    make_due(cache, key)
    assert read(cache, key) == "old"


def queue_task(cache, key="k"):
    read_when_due(cache, key)
    assert cache.drain(30)


def assert_one_reload(cache):
    loader = Loader("new", gated=True)
    reload = in_thread(cache.get_or_set, "k", loader, TIMEOUT)
    assert loader.entered.wait(10)
    assert [read(cache) for _ in range(10)] == ["old"] * 10
    loader.go.set()
    assert reload.result(10) == read(cache) == "new"


@pytest.mark.topologies("single", "cluster")
def test_an_unchanged_value_is_shortened_and_then_reloaded_once(cache, worker):
    queue_task(cache)
    assert cache.ttl("k") > GRACE
    with worker.running():
        assert worker.outcome() == "shortened"
    assert 0 < cache.ttl("k") <= GRACE
    assert_one_reload(cache)
    assert cache.ttl("k") > TIMEOUT * 0.8


@pytest.mark.topologies("single", "cluster")
def test_a_task_leaves_alone_whatever_has_changed_since(backend, worker):
    def raw(key, *commands):
        for command, *arguments in commands:
            raw_client(backend, key).execute_command(command, backend.make_key(key), *arguments)

    def reload(key):
        backend.delete(key)
        backend.get_or_set(key, Loader("old"), TIMEOUT)
        make_due(backend, key)

    changes = {
        "deleted": (backend.delete, "gone"),
        "overwritten": (lambda key: backend.set(key, "new", 150), "superseded"),
        "equal": (lambda key: backend.set(key, "old", 150), "superseded"),
        "equal and due": (reload, "superseded"),
        "touched": (lambda key: backend.touch(key, 150), "not_due"),
        "persisted": (backend.persist, "not_due"),
        "integer": (lambda key: backend.set(key, 5, 150), "foreign"),
        "foreign": (lambda key: raw(key, ("SET", backend.client.encode("old"), "EX", 150)), "foreign"),
        "undecodable": (lambda key: raw(key, ("APPEND", b"\x02\xfeRC\xfd")), "foreign"),
        "a list": (lambda key: raw(key, ("DEL",), ("RPUSH", "item"), ("EXPIRE", 150)), "foreign"),
        "in its grace": (lambda key: set_ttl(backend, key, GRACE * 900), "in_grace"),
    }

    def state():
        names = {backend.make_key(key): raw_client(backend, key) for key in changes}
        return {name: (client.dump(name), client.pexpiretime(name)) for name, client in names.items()}

    for key, (change, _) in changes.items():
        queue_task(backend, key)
        change(key)
    before = state()
    with worker.running():
        assert {key: worker.outcome() for key in changes} == {key: outcome for key, (_, outcome) in changes.items()}
    assert state() == before


@pytest.mark.topologies("single", "cluster")
def test_a_task_delivered_twice_or_late_changes_nothing_more(backend, broker, worker):
    queue_task(backend)
    message = broker.client.lindex(QUEUE, 0)
    with worker.running():
        assert worker.outcome() == "shortened"
        broker.client.lpush(QUEUE, message)
        assert worker.outcome() == "in_grace"
        assert_one_reload(backend)
        broker.client.lpush(QUEUE, message)
        assert worker.outcome() == "superseded"
    assert (backend.get("k"), backend.ttl("k") > TIMEOUT * 0.8) == ("new", True)


@pytest.mark.topologies("single", "cluster")
def test_a_thousand_reads_queue_one_task_which_spares_a_rewrite(backend, make_site, broker, worker):
    other = make_site(broker.url)
    queue_task(backend)
    assert {read(cache) for cache in (backend, other) * 500} == {"old"}
    assert backend.drain(30)
    assert other.drain(30)
    assert broker.client.llen(QUEUE) == 1
    backend.set("k", "new", 150)
    with worker.running():
        assert worker.outcome() == "superseded"
    assert (backend.get("k"), backend.ttl("k") > GRACE) == ("new", True)


def test_the_message_is_json_expires_and_names_the_value_version(make_site, broker):
    cache = make_site(broker.url, "default", CELERY_QUEUE="cache")
    queue_task(cache)
    message = json.loads(broker.client.lindex("cache", 0))
    arguments = json.loads(base64.b64decode(message["body"]))[1]
    assert message["headers"]["expires"]
    assert message["headers"]["ignore_result"]
    assert arguments.pop("sent")
    version = entry_of(cache, "k").version.hex()
    assert arguments == {"alias": "default", "key": cache.make_key("k"), "version": version, "grace": GRACE * 1000}


def test_a_worker_that_accepts_only_pickle_runs_the_task(make_cache, broker, entry):
    conf = {"task_serializer": "pickle", "accept_content": ["pickle"]}
    queue_task(make_cache(EARLY_EXPIRATION="async", CELERY_APP=celery_app(broker.url, **conf)))
    with Worker(broker, {"default": entry}, **conf).running() as worker:
        assert worker.outcome() == "shortened"


PICKLE, JSON = "application/x-python-serialize", "application/json"


@pytest.mark.parametrize(
    ("conf", "content_type"),
    [
        ({"accept_content": ["pickle"]}, PICKLE),
        ({"accept_content": {PICKLE}}, PICKLE),
        ({"task_serializer": "pickle"}, PICKLE),
        ({"accept_content": ["pickle", "json"]}, JSON),
        ({"task_serializer": "pickle", "accept_content": ["json"]}, JSON),
    ],
)
def test_the_message_has_a_format_that_workers_accept(make_cache, broker, conf, content_type):
    queue_task(make_cache(EARLY_EXPIRATION="async", CELERY_APP=celery_app(broker.url, **conf)))
    assert json.loads(broker.client.lindex(QUEUE, 0))["content-type"] == content_type


def test_a_task_that_no_worker_could_accept_is_not_counted_as_published(make_cache, broker):
    cache = make_cache(EARLY_EXPIRATION="async", CELERY_APP=celery_app(broker.url, accept_content=["text/unknown"]))
    queue_task(cache)
    assert (cache.counters()["task_publish_failed"], cache.counters()["task_published"]) == (1, 0)
    assert broker.client.llen(QUEUE) == 0


@pytest.mark.topologies("single", "cluster")
def test_with_no_worker_there_is_still_no_stampede(cache):
    queue_task(cache)
    set_ttl(cache, "k", GRACE * 900)
    assert_one_reload(cache)


def test_a_refusing_broker_is_logged_and_counted(make_site, drive, caplog):
    cache = drive(make_site(f"redis://{HOST}:{free_port()}/0"))
    queue_task(cache)
    assert (cache.counters()["task_publish_failed"], cache.counters()["task_published"]) == (1, 0)
    assert "could not be published" in caplog.text
    set_ttl(cache, "k", GRACE * 900)
    assert_one_reload(cache)


def test_requests_return_while_the_broker_is_silent(make_site, drive, broker):
    with Relay(broker.port) as relay:
        cache = drive(make_site(relay.url))
        with relay.replies_held() as held:
            read_when_due(cache)
            assert held.wait(20)
            assert (read(cache), cache.counters()["task_publish_failed"]) == ("old", 0)
            eventually(lambda: cache.counters()["task_publish_failed"], 20)
        queue_task(cache, "later")
        assert cache.counters()["task_published"] == 1


def test_a_write_drops_a_task_that_is_not_yet_published(make_site, broker):
    with Relay(broker.port) as relay:
        cache = make_site(relay.url)
        with relay.replies_held() as held:
            read_when_due(cache, "first")
            assert held.wait(20)
            read_when_due(cache)
            cache.set("k", "new")
        assert cache.drain(30)
    assert cache.counters()["task_published"] + cache.counters()["task_publish_failed"] == 1


SHORT_LIVED = """
import json, sys
from celery import Celery
from django.conf import settings
settings.configure(CACHES={"default": json.loads(sys.argv[1])})
app = Celery("site", broker=sys.argv[2])
from django.core.cache import cache
print(*{cache.get_or_set(str(key), list, early_expiration="async") for key in range(100)})
sys.stdin.read()
"""


def test_a_process_exits_while_the_broker_is_silent(backend, broker, entry):
    for key in map(str, range(100)):
        backend.get_or_set(key, Loader("old"), TIMEOUT)
        make_due(backend, key)
    with Relay(broker.port) as relay, relay.replies_held() as held:
        command = [sys.executable, "-c", SHORT_LIVED, json.dumps(entry), relay.url]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                assert held.wait(30)
                assert (process.communicate(timeout=20)[0], process.returncode) == (b"old\n", 0)
            finally:
                process.kill()


def test_a_brokers_password_is_never_logged(make_cache, caplog):
    app = Celery("site", broker="redis://:hunter2/x@127.0.0.1:1/0", set_as_current=False)
    cache = make_cache(EARLY_EXPIRATION="async", CELERY_APP=app)
    cache.get_or_set("k", lambda: "v", 100)
    make_due(cache, "k")
    cache.get_or_set("k", lambda: "v", 100)
    assert cache.drain()
    assert "could not be published" in caplog.text
    assert "hunter2" not in caplog.text
