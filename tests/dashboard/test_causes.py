"""A write is blamed only where one is known, and advice lapses with its cause."""

import time

import pytest
from django.contrib.auth.models import Group
from django.http import HttpResponse
from django.urls import path

from django_resicache._core.load import reasons
from django_resicache._delivery import invalidation
from django_resicache._delivery.invalidation import Invalidation
from django_resicache._ops.operations import figures, stats
from django_resicache._ops.operations.keyspace import Keyspace
from django_resicache._runtime import blame
from django_resicache._runtime.drivers import run
from django_resicache._store import lately, writes
from django_resicache.decorators import cache_page, cached
from tests.support.commands import resicache_json
from tests.support.servers import eventually
from tests.support.site import is_hit

from .conftest import PAGES, ROOT, text

OPTIONS = {"STATS": True, "TRACK": ["shop", "auth.Group"]}
DETAILS = ROOT + "names/detail/?kind=function&name=f"


@pytest.fixture
def backend(make_cache):
    return make_cache("default", **OPTIONS)


def named(name="f"):
    keyspace = Keyspace("default")
    stats.report_own_counts(keyspace)
    return next(one for one in figures.collect(keyspace).names if one.name.endswith(name))


def causes():
    return [(cause.label, cause.count, cause.row) for cause in named().invalidated_by]


def lose_tags(server):
    assert server.client.delete(*server.client.keys("*~resicache~tag:*"))


def let_time_pass(server):
    key = Keyspace("default").runtime.reporter.lately_key
    for field, value in server.client.hgetall(key).items():
        if field != b"used":
            at_ms, rest = value.split(b" ", 1)
            server.client.hset(key, field, b"%d %b" % (int(at_ms) - 2 * lately.PERIOD_MS, rest))


@pytest.mark.topologies("single", "cluster")
@pytest.mark.databases("default", "postgres")
@pytest.mark.parametrize("reads", ["all rows", "its key", "its name"])
def test_a_write_is_named_with_its_row_and_time(backend, editor, database, reads):
    Group.objects.create(name="other")
    group = Group.objects.create(name="editors")
    where = {"all rows": {}, "its key": {"pk": group.pk}, "its name": {"name": "editors"}}[reads]
    function = cached(name="f")(lambda: list(Group.objects.filter(**where).values_list("name")))
    function()
    group.name = "writers"
    group.save()
    function()
    assert causes() == [("model auth.Group", 1, f"id={group.pk}")]
    assert resicache_json("names")["names"][0]["invalidated_by"][0]["written_at"]


@pytest.mark.databases("default", "postgres")
def test_the_pages_show_the_row_and_the_time(backend, editor, database):
    function = cached(name="f")(lambda: Group.objects.count())
    function()
    group = Group.objects.create(name="editors")
    function()
    assert f"What invalidated it model auth.Group 1 Last by the row id={group.pk}, at " in text(editor.get(DETAILS))
    for page in PAGES:
        assert "Redis is up and storing" in text(editor.get(ROOT + page))


def test_a_write_to_several_rows_names_none(backend):
    Group.objects.bulk_create([Group(name="a"), Group(name="b")])
    function = cached(name="f")(lambda: Group.objects.count())
    function()
    Group.objects.all().delete()
    function()
    assert causes() == [("model auth.Group", 1, "")]


def test_another_processs_write_is_blamed_once_it_has_reported(backend, make_cache):
    writer = make_cache("writer", STATS=True)
    reporter = writer._engine.runtime.reporter
    reporter._worker.stop()
    reporter._events.alias = "default"  # The same alias, in a process of its own.
    function = cached(name="f", tags="menu")(lambda: 1)
    function()
    writer.invalidate_tags("menu")
    function()
    assert causes() == [("no known write", 1, "")]
    reporter.report()
    assert causes() == [("tag menu", 1, "")]


@pytest.mark.parametrize("timeout", [600, None])
def test_a_lost_tag_blames_neither_an_earlier_write_nor_one_to_another_row(backend, server, timeout):
    group, other = Group.objects.create(name="a"), Group.objects.create(name="b")
    function = cached(timeout, name="f", tags="menu")(lambda: Group.objects.get(pk=group.pk).name)
    eventually(lambda: named_after(function).hits)
    for _ in range(3):
        other.save()
        lose_tags(server)
        function()
    assert causes() == [("no known write", 3, "")]
    assert named().advice.startswith("Invalidated, mostly with no known write.")


@pytest.mark.parametrize("reports", ["after each step", "at the end"])
@pytest.mark.parametrize("earlier_writes", [0, 1, 5])
def test_a_lost_tag_blames_no_later_write(backend, server, earlier_writes, reports):
    function = cached(600, name="f", tags="menu")(lambda: 1)

    def write():
        backend.invalidate_tags("menu")

    for step in [*[write] * earlier_writes, function, lambda: lose_tags(server), function, write]:
        step()
        if reports == "after each step":
            stats.report_own_counts(Keyspace("default"))
    assert causes() == [("no known write", 1, "")]
    function()
    assert sorted(causes()) == [("no known write", 1, ""), ("tag menu", 1, "")]


def test_misses_are_told_apart_and_each_write_keeps_its_row(backend, server):
    function = cached(name="f")(lambda: Group.objects.count())
    function()
    lose_tags(server)
    function()
    group = Group.objects.create(name="the cause")
    function()
    Group.objects.create(name="later")
    assert sorted(causes()) == [("model auth.Group", 1, f"id={group.pk}"), ("no known write", 1, "")]


def test_a_busy_tag_is_blamed_each_time_from_a_record_of_bounded_size(backend, server):
    function = cached(600, name="f", tags="menu")(lambda: 1)
    function()
    for _ in range(10):
        for _ in range(20):
            backend.invalidate_tags("menu")
            function()
        named()
    assert causes() == [("tag menu", 200, "")]
    (record,) = server.client.hvals(Keyspace("default").runtime.reporter.key + b":writes")
    assert record.count(b";") <= writes.MOST_SPANS


def test_a_miss_while_a_write_is_being_committed_is_that_writes(backend):
    runtime = Keyspace("default").runtime
    function = cached(600, name="f", tags="menu")(lambda: 1)
    function()
    write = Invalidation.of(tags=runtime.names.tags(("menu",)))
    run(invalidation.mark(runtime, write, "a1"))
    function()
    run(invalidation.clear(runtime, write, "a1"))
    assert causes() == [("tag menu", 1, "")]


@pytest.mark.parametrize(("host", "label"), [("another", "tag menu"), (blame.HOST, "no known write")])
def test_only_another_hosts_clock_may_be_a_little_ahead(backend, server, monkeypatch, host, label):
    monkeypatch.setattr(blame, "CLOCK_SLACK_S", 3600)
    runtime = Keyspace("default").runtime
    function = cached(600, name="f", tags="menu")(lambda: 1)
    function()
    lose_tags(server)
    function()
    (tag,), now_s = runtime.names.tags(("menu",)), time.time()
    run(writes.add(runtime.topology, runtime.reporter.key + b":writes", {tag: [writes.Span(now_s, now_s, host, "")]}))
    assert causes() == [(label, 1, "")]


def named_after(function):
    function()
    return named()


def test_a_restart_blames_no_write(make_cache, start_server, client, editor):
    server = start_server()
    make_cache("default", location=server.url, **OPTIONS)
    eventually(lambda: is_hit(client.get("/shelf/")))
    server.client.save()
    server.kill()
    client.get("/shelf/")
    server.start()
    eventually(lambda: is_hit(client.get("/shelf/")))
    found = named("shelf")
    assert {cause.label for cause in found.invalidated_by} <= {"no known write"}
    assert {refusal.code for refusal in found.not_stored} <= {"outage", "restart"}
    assert "ago, so what was loaded before then is gone" in text(editor.get(ROOT))
    client.get("/shelf/")
    assert "Redis" not in named("shelf").advice


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_refusal_is_not_called_an_outage(make_cache, start_server, when):
    server = start_server()
    make_cache("default", location=server.url, **OPTIONS).get("key")

    def refuse():
        return server.client.config_set("min-replicas-to-write", 1)

    if when == "before":
        refuse()
    cached(name="f")(refuse)()
    server.client.config_set("min-replicas-to-write", 0)
    assert "refusing commands, because it has fewer replicas than min-replicas-to-write" in named().advice


@pytest.mark.parametrize("timeout", [600, None])
def test_a_write_before_another_process_stored_the_entry_is_not_blamed(backend, server, timeout):
    function = cached(timeout, name="f", tags="menu")(lambda: 1)
    runtime = Keyspace("default").runtime
    runtime.endings.writes.append((time.time() - 300, runtime.names.tags(("menu",))))
    function()
    named()
    backend._engine.config.reset()  # As another process.
    lose_tags(server)
    function()
    assert causes() == [("no known write", 1, "")]


def test_a_flush_during_a_load_blames_no_write(backend, server):
    cached(name="f")(lambda: [Group.objects.count(), server.client.flushall()])()
    assert "lost by Redis" in named().advice
    assert "write" not in named().advice


def test_no_remedy_would_make_pages_stale():
    assert not [code for code, texts in reasons.WORDING.items() if "TRACK_IGNORE" in texts[2]]


def test_advice_follows_what_a_view_does_now(backend, server, urls, client, editor):
    sets_cookie = True

    def changing(request):
        response = HttpResponse()
        if sets_cookie:
            response.set_cookie("seen", "1")
        return response

    urls.append(path("changing/", cache_page(600)(changing)))

    def advice_after(requests):
        let_time_pass(server)
        for _ in range(requests):
            client.get("/changing/")
        return named("changing").advice

    assert advice_after(30).startswith("Not stored: sets the cookie")
    sets_cookie = False
    eventually(lambda: is_hit(client.get("/changing/")))
    named("changing")
    assert advice_after(30) == "Working well."
    sets_cookie = True
    backend.delete_pattern("resicache.page.*")
    assert advice_after(2).startswith("Not stored: sets the cookie")


def test_figures_with_no_latest_counts_are_advised_on_by_their_totals(backend, server, client):
    client.get("/history/")
    named("history")
    server.client.delete(Keyspace("default").runtime.reporter.lately_key)
    assert named("history").advice.startswith("Not stored: sets the cookie")


def test_no_internal_tag_is_shown(backend, editor):
    function = cached(name="f", tags=["template.cache.menu.abc", "resicache.row.1"])(lambda: 1)
    function()
    backend.invalidate_tags("template.cache.menu.abc", "resicache.row.1")
    function()
    function.invalidate()
    function()
    page = text(editor.get(DETAILS))
    assert "a deletion of the fragment" in page
    assert "template.cache" not in page
    assert "resicache." not in page


@pytest.mark.parametrize(("status", "is_intended"), [(404, True), (503, False)])
def test_only_what_is_on_purpose_is_called_intended(backend, urls, client, editor, status, is_intended):
    urls.append(path("answer/", cache_page(600)(lambda request: HttpResponse(status=status)), name="answer"))
    client.get("/answer/")
    page = text(editor.get(ROOT + "names/detail/?kind=view&name=answer"))
    assert f"nswers {status}" in page
    assert ("as intended" in page) == is_intended


def test_the_record_of_writes_gives_an_idle_process_nothing_to_send(make_cache, start_server):
    server = start_server()
    make_cache("default", location=server.url, **OPTIONS)
    function = cached(name="f")(lambda: Group.objects.count())
    function()
    Group.objects.create(name="editors")
    function()
    assert [cause.label for cause in named().invalidated_by] == ["model auth.Group"]
    server.client.config_resetstat()
    Keyspace("default").runtime.reporter.report(even_if_idle=True)
    assert not {"cmdstat_hmget", "cmdstat_hset"} & server.client.info("commandstats").keys()
