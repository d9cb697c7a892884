"""Every page says whether Redis is up and storing, and `stats` and `doctor` say the same."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
from redis.exceptions import ResponseError

from django_resicache._ops.operations import doctor, health, processes, stats
from django_resicache._ops.operations.keyspace import Keyspace
from django_resicache._ops.operations.servers import probe
from django_resicache._runtime.reporter import pid_namespace
from tests.pages.ways import PAGE_CACHE
from tests.support.commands import resicache_json
from tests.support.deployments import Cluster, Shards
from tests.support.servers import eventually, free_port

from .conftest import PAGES, ROOT, text

OPTIONS = {"STATS": True, "TRACK": ["shop"]}


def lose_the_disk(server):
    shutil.rmtree(server.folder)
    server.client.config_set("save", "3600 1")
    server.client.bgsave()
    eventually(lambda: server.client.info()["rdb_last_bgsave_status"] == "err")


FAULTS = {
    "min-replicas-to-write": lambda server: server.client.config_set("min-replicas-to-write", 1),
    "it is full": lambda server: server.client.config_set("maxmemory", 1),
    "read-only replica": lambda server: server.client.replicaof("127.0.0.1", free_port()),
    "can't save to its disk": lose_the_disk,
    "its ACL denies": lambda server: server.client.execute_command("ACL", "SETUSER", "default", "-set"),
}


def errors_of_the_doctor():
    findings = doctor.diagnose(Keyspace("default"), worker_timeout_s=0.1).findings
    return " ".join(f"{finding.found} {finding.advice}" for finding in findings if finding.status == "error")


def warm_up(client, editor):
    for _ in range(20):
        client.get("/shelf/")
    page = text(editor.get(ROOT))
    assert "Redis is up and storing. The newest figures were reported" in page
    assert "Working well" in page


@pytest.mark.parametrize("cause", FAULTS)
def test_a_server_that_refuses_writes_is_named_everywhere(make_cache, start_server, client, editor, cause):
    server = start_server()
    make_cache("default", location=server.url, **OPTIONS)
    warm_up(client, editor)
    FAULTS[cause](server)
    for page in PAGES:
        response = editor.get(ROOT + page)
        shown = text(response)
        assert "Redis is up, but it is not storing. The newest figures were reported" in shown
        assert cause in shown.replace("&#x27;", "'")
        assert "Working well" not in shown
        assert "rc-ok" not in response.text
    assert cause in errors_of_the_doctor()
    found = resicache_json("stats")
    assert not found["is_storing"]
    assert cause in found["faults"][0]


def test_the_warning_ends_with_the_fault(make_cache, start_server, client, editor):
    server = start_server()
    make_cache("default", location=server.url, **OPTIONS)
    warm_up(client, editor)
    server.client.config_set("min-replicas-to-write", 1)
    assert "not storing" in text(editor.get(ROOT))
    server.client.config_set("min-replicas-to-write", 0)
    assert resicache_json("stats")["is_storing"]
    assert "Redis is up and storing" in text(editor.get(ROOT))


def test_the_age_of_the_figures_is_that_of_the_last_report(make_cache, start_server, client, editor):
    server = start_server()
    make_cache("default", location=server.url, **OPTIONS)
    warm_up(client, editor)
    reporter = Keyspace("default").runtime.reporter
    reporter.close()
    server.client.hincrby(reporter.key, "latest", -3 * 3_600_000)
    assert "figures were reported 3.0 h ago" in text(editor.get(ROOT))


@pytest.mark.parametrize("kind", [Cluster, Shards])
def test_one_bad_server_among_several_counts(make_cache, start_server, client, editor, kind):
    with kind() as servers:
        make_cache("default", location=servers.location, **servers.options, **OPTIONS)
        eventually(lambda: "Redis is up and storing" in text(editor.get(ROOT)))
        for server in servers.primaries:
            server.client.config_set("min-replicas-to-write", 1)
            page = text(editor.get(ROOT))
            assert f"not storing on 1 of its {len(servers.primaries)} servers" in page
            assert f":{server.port}" in page.partition("refuses writes")[0]
            assert f":{server.port}" in errors_of_the_doctor()
            assert not resicache_json("stats")["is_storing"]
            server.client.config_set("min-replicas-to-write", 0)


def test_a_wrong_password_is_not_taken_for_silence(make_cache, start_server, editor):
    make_cache("default", location=start_server("--requirepass", "right").url, PASSWORD="mistaken", **OPTIONS)
    for page in PAGES:
        shown = text(editor.get(ROOT + page))
        assert "does not accept the user or the password" in shown
        assert "answering" not in shown
        assert "mistaken" not in shown
    assert "Check the user and the password" in errors_of_the_doctor()


def test_a_worker_that_has_gone_is_not_reporting(backend, server, client, editor):
    with subprocess.Popen([sys.executable, "-c", ""]) as exited:
        pass
    state = {"open_breakers": 0, "journal_depth": 0, "tracking": "shop", "pid_namespace": pid_namespace()}
    key, now_ms = Keyspace("default").runtime.reporter.key, server.client.time()[0] * 1000
    for name, silent_s in (
        (f"{socket.gethostname()}:{exited.pid}", 0),
        (f"elsewhere:{os.getpid()}", processes.OVERDUE_AFTER_S + 1),
        (f"elsewhere:{exited.pid}", 0),
    ):
        server.client.hset(key, f"p:{name}", f"{now_ms - int(silent_s * 1000)} {json.dumps(state)}")
    client.get("/shelf/")
    assert "Processes 2 reporting, 1 no longer heard from" in text(editor.get(ROOT))
    assert stats.collect(Keyspace("default")).reporting == 2


def test_a_server_with_no_room_for_a_page_is_full(make_cache, start_server, editor):
    server = start_server("--maxmemory", "4mb")
    make_cache("default", location=server.url, **OPTIONS)
    assert "Redis is up and storing" in text(editor.get(ROOT))
    with pytest.raises(ResponseError, match="maxmemory"):
        [server.client.set(number, bytes(50_000)) for number in range(100)]
    assert "because it is full" in text(editor.get(ROOT))


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-lru"])
def test_the_trial_write_evicts_nothing(make_cache, start_server, policy):
    server = start_server("--maxmemory-policy", policy)
    make_cache("default", location=server.url)
    keyspace = Keyspace("default")
    for number in range(50):
        server.client.set(number, bytes(1000), ex=600)
    probe(keyspace)
    server.client.config_set("maxmemory", server.client.info()["used_memory"] + 90_000)
    assert health.of(probe(keyspace)).is_storing
    assert server.client.info()["evicted_keys"] == 0
    eventually(lambda: not server.client.keys("*probe*"))


def test_the_dashboard_opens_under_the_middleware_with_a_wrong_password(make_cache, start_server, editor, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, PAGE_CACHE]
    make_cache("default", location=start_server("--requirepass", "right").url, PASSWORD="mistaken", **OPTIONS)
    assert editor.get("/admin/").status_code == 200
    for page in PAGES:
        assert "does not accept the user or the password" in text(editor.get(ROOT + page))


@pytest.mark.parametrize("is_cluster", [False, True])
def test_a_server_that_echoes_the_login_does_not_show_the_password(make_cache, start_server, editor, is_cluster):
    server = start_server("--rename-command", "AUTH", "", "--rename-command", "HELLO", "GREET")
    make_cache("default", location=server.url, PASSWORD="mistaken", CLUSTER=is_cluster, **OPTIONS)
    shown = text(editor.get(ROOT))
    assert "unknown command" in shown
    assert "mistaken" not in shown + errors_of_the_doctor()
