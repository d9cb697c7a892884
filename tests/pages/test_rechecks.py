"""A page that a write has ended is kept, with no render, if its queries still give the same rows."""

import threading
import time

import pytest
from django.db import connections
from django.db.models import F
from django.test import override_settings

from django_resicache._core import envelope
from django_resicache._core.load import credit, renewal
from django_resicache._core.steps import Sleep
from django_resicache._ops.operations import budget
from django_resicache._ops.operations.keyspace import Keyspace
from django_resicache._runtime.drivers import run
from django_resicache._tracking.recheck import companion, rechecker, statements
from django_resicache.decorators import cache_page, purge_page
from tests.library.models import Author, Genre, Title
from tests.support.callers import in_thread
from tests.support.servers import eventually
from tests.support.site import is_hit, page_key, status
from tests.support.site import site_fixture as site_fixture

from .rechecking import is_rechecked, is_rendered, names, rename, write_unseen
from .rechecking import library_fixture as library_fixture

pytestmark = pytest.mark.django_db(transaction=True)
wsgi = pytest.mark.parametrize("site", ["wsgi"], indirect=True)


def test_a_write_that_changes_no_row_of_a_page_costs_no_render(database, library):
    library.serve()
    renders = len(library.site.renders)
    for _ in range(2):
        write_unseen()
        response = library.get()
        assert is_rechecked(response)
        assert response.content == b"a1,a2,a3,a9"
        assert is_hit(again := library.get())
        assert not is_rechecked(again)
    assert (len(library.site.renders), len(library.ran)) == (renders, 2)
    rename()
    assert library.get().content == b"new,a2,a3,a9"


@wsgi
@pytest.mark.topologies("single", "cluster")
def test_a_page_still_follows_its_rows_after_a_recheck(library):
    library.serve(lambda request: list(Title.objects.filter(author=1).values_list("price", flat=True)))
    Title.objects.filter(price__lt=100).update(price=F("price"))
    assert is_rechecked(library.get())
    Title.objects.create(author_id=2)
    assert is_hit(response := library.get())
    assert not is_rechecked(response)
    Title.objects.create(author_id=1, price=5)
    assert library.get().content == b"[10, 5]"


@wsgi
@pytest.mark.parametrize("is_atomic", [False, True])
def test_a_view_may_open_its_connection_or_run_in_a_transaction(database, library, monkeypatch, is_atomic):
    monkeypatch.setitem(connections[database].settings_dict, "ATOMIC_REQUESTS", is_atomic)
    library.site.hooks["request"] = lambda request: connections[database].close()
    library.serve()
    write_unseen()
    assert is_rechecked(library.get())


@wsgi
def test_it_counts_as_a_hit_and_as_a_recheck(library):
    library.serve()
    (tally,) = library.cache._engine.runtime.tallies.by_name.values()
    misses = tally.misses
    write_unseen()
    library.get()
    assert (tally.misses, tally.rechecked, library.cache.counters()["rechecked"]) == (misses, 1, 1)


@wsgi
def test_only_the_statements_whose_tags_ended_run_and_each_once_for_all_pages(library):
    library.serve(lambda request: (names(), Genre.objects.count()))
    library.warm("/second")
    write_unseen()
    assert is_rechecked(library.get())
    assert is_rechecked(library.get("/second"))
    assert ["library_author" in sql for sql in library.ran] == [True]
    rename()
    assert b"new" in library.get().content
    assert b"new" in library.get("/second").content


@wsgi
def test_a_query_by_key_runs_only_if_its_row_was_written_though_the_page_reads_the_whole_table(database, library):
    library.serve(lambda request: (Author.objects.count(), Author.objects.filter(pk=2).values_list("name").get()))
    write_unseen()
    assert is_rechecked(library.get())
    assert ["COUNT" in sql for sql in library.ran] == [True]
    Author.objects.filter(pk=2).update(name="new")
    assert library.get().content == b"(4, ('new',))"


@wsgi
@pytest.mark.parametrize("fetch", [list, lambda cursor: cursor.fetchall(), lambda c: [c.fetchone(), *c]])
def test_raw_sql_is_rechecked_however_its_rows_are_fetched(database, library, fetch):
    def body(request):
        with connections[database].cursor() as cursor:
            cursor.execute("SELECT name FROM library_author WHERE id < %s ORDER BY id", [3])
            return [name for (name,) in fetch(cursor)]

    library.serve(body)
    write_unseen()
    assert is_rechecked(library.get())
    Author.objects.filter(pk=2).delete()
    assert library.get().content == b"['a1']"


@wsgi
def test_it_keeps_the_pages_remaining_life_and_age(library, server):
    library.serve()
    key = library.cache.make_key(page_key(library.cache))
    server.client.pexpire(key, 200_000)
    age_s = int(library.get()["Age"])
    write_unseen()
    response = library.get()
    assert is_rechecked(response)
    (beside,) = library.companions()
    companion_ms, page_ms = server.client.pttl(beside), server.client.pttl(key)
    assert 100_000 < page_ms <= 200_000
    assert 100_000 < companion_ms <= 200_000
    assert int(library.get()["Age"]) >= int(response["Age"]) >= age_s > 300


@wsgi
def test_a_companion_is_charged_for_and_goes_with_its_page(library, server, monkeypatch):
    library.serve(lambda request: [Author.objects.filter(name="x" * 50_000).count(), names()])
    assert budget.spending(Keyspace("default")).spent_bytes > 50_000
    monkeypatch.setattr(companion, "MOST_BYTES", 1)
    rename()
    library.warm()
    assert not library.companions()


@wsgi
def test_a_sweep_takes_the_companion_too(library):
    library.serve()
    assert library.companions()
    purge_page("/")
    assert run(library.cache._engine.runtime.page_budget.charges.sweep()) == 1
    assert not library.companions()


@wsgi
def test_cache_page_is_not_rechecked(library):
    library.serve()
    library.site.serve(cache_page(60), names)
    library.warm("/own")
    write_unseen()
    assert is_rendered(library.get("/own"))


# Races.


@pytest.mark.topologies("single", "cluster")
def test_a_write_between_the_statement_and_the_commit_is_not_lost(library):
    """Had the tokens been taken after the statement, they would be newer than this write, and the old page kept."""
    library.serve()
    write_unseen()
    library.after_statement = rename
    assert library.get().content == b"new,a2,a3,a9"
    assert len(library.ran) == 2  # The second try has found the change.
    assert library.get().content == b"new,a2,a3,a9"


@wsgi
@pytest.mark.topologies("single", "cluster")
def test_a_recheck_that_a_harmless_write_overtakes_tries_again(library):
    library.serve(lambda request: (names(), Genre.objects.count()))
    write_unseen()

    def write_once():
        library.after_statement = None
        Genre.objects.update(name="other")

    library.after_statement = write_once
    assert is_rechecked(library.get())
    assert "library_genre" in library.ran[-1]


@wsgi
def test_a_recheck_that_writes_keep_overtaking_gives_up(library):
    library.serve()
    write_unseen()
    library.after_statement = write_unseen
    assert is_rendered(library.get())
    assert len(library.ran) == renewal.MOST_TRIES


@wsgi
def test_a_recheck_waits_for_a_writer_that_is_committing(library, server, monkeypatch):
    library.serve()
    (tag,) = server.client.keys("*library_author:any")
    server.client.set(tag, b"12345678;rc;ended=1;mwriter=%d" % (time.time() * 1000 + 60_000))
    monkeypatch.setattr(renewal, "Sleep", lambda seconds: (server.client.delete(tag), Sleep(0))[1])
    assert is_rechecked(library.get())


@wsgi
def test_a_page_that_is_swept_during_its_recheck_does_not_come_back_uncharged(library):
    library.serve()
    write_unseen()
    library.after_statement = lambda: run(library.cache._engine.runtime.page_budget.charges.sweep())
    assert is_rendered(library.get())
    library.warm()
    assert run(library.cache._engine.runtime.page_budget.charges.total()).pages == 1


@wsgi
def test_all_tokens_come_before_the_first_statement(library):
    """The first statement's table is written after it ran, and the second's is put back as the page has it."""
    library.serve(lambda request: (names(), list(Genre.objects.filter(name="g1").values_list("pk", flat=True))))
    write_unseen()
    Genre.objects.update(name="other")

    def write_both():
        library.after_statement = None
        rename()
        Genre.objects.filter(pk=1).update(name="g1")

    library.after_statement = write_both
    assert library.get().content == b"('new,a2,a3,a9', [1])"


@wsgi
def test_a_digest_is_shared_only_under_the_tokens_that_it_was_made_under(library):
    library.serve()
    library.warm("/second")
    write_unseen()
    assert is_rechecked(library.get())
    rename()
    assert library.get("/second").content == b"new,a2,a3,a9"


@wsgi
def test_a_purge_during_a_recheck_wins(library):
    library.serve()
    write_unseen()
    library.after_statement = lambda: purge_page("/")
    assert is_rendered(library.get())


@wsgi
def test_one_caller_rechecks_while_the_others_wait(library):
    library.serve()
    write_unseen()
    entered, go = threading.Event(), threading.Event()
    library.after_statement = lambda: (entered.set(), go.wait(20))
    first = in_thread(library.site.get)
    assert entered.wait(20)
    others = [in_thread(library.site.get) for _ in range(3)]
    eventually(lambda: len(library.site.waiting) >= 3)
    go.set()
    assert is_rechecked(first.result(20))
    assert [is_hit(other.result(20)) for other in others] == [True] * 3
    assert len(library.ran) == 1


@wsgi
@pytest.mark.parametrize("header", ["x_team", "accept_language"])
def test_a_page_is_rechecked_only_by_a_request_that_it_suits(library, header):
    library.serve(lambda request: (request.headers.get("X-Team"), request.LANGUAGE_CODE, names()))
    write_unseen()
    response = library.get(**{header: "de"})
    assert is_rendered(response)
    assert b"'de'" in response.content
    assert not library.ran


# Companions that are not this page's.


def forged(library, server, key, beside):
    return server.client.get(beside).replace(b"[2]", b"[3]")


def another_pages(library, server, key, beside):
    library.warm("/second")
    (second,) = set(library.companions()) - {beside}
    return server.client.get(second)


def an_earlier_versions(library, server, key, beside):
    earlier = server.client.get(beside)
    write_unseen()
    assert is_rechecked(library.get())
    return earlier


def another_projects(library, server, key, beside):
    entry = envelope.unpack(server.client.get(key))
    with override_settings(SECRET_KEY="another project's"):
        return companion.seal(key, server.client.get(beside)[envelope.SIGNATURE_SIZE :], entry.version, entry.tokens)


@wsgi
@pytest.mark.parametrize("make", [forged, another_pages, an_earlier_versions, another_projects, lambda *_: b"x"])
def test_a_companion_that_was_not_written_for_this_entry_runs_no_sql(library, server, make):
    library.serve(lambda request: list(Author.objects.filter(pk__lt=2).values_list("name", flat=True)))
    key, (beside,) = library.cache.make_key(page_key(library.cache)).encode(), library.companions()
    assert b"SELECT" not in server.client.get(beside)
    replacement = make(library, server, key, beside)
    assert replacement != server.client.get(beside)
    server.client.set(beside, replacement)
    library.ran.clear()
    write_unseen()
    assert is_rendered(library.get())
    assert not library.ran


@wsgi
@pytest.mark.parametrize("as_hash", [False, True])
def test_a_page_with_no_companion_is_rendered(library, server, as_hash):
    library.serve()
    (beside,) = library.companions()
    server.client.delete(beside)
    if as_hash:
        server.client.hset(beside, "a", "b")
    write_unseen()
    assert status(library.get()) == "fwd=miss; stored"
    write_unseen()
    assert is_rechecked(library.get())


@wsgi
def test_a_statement_that_the_process_does_not_know_renders_and_so_is_learnt(library):
    library.serve()
    statements._by_id.clear()
    write_unseen()
    assert is_rendered(library.get())
    assert not library.ran
    write_unseen()
    assert is_rechecked(library.get())


# Credit.


@wsgi
def test_where_rechecks_keep_failing_they_stop_and_later_start_again(library, monkeypatch):
    monkeypatch.setattr(rechecker, "MOST_CREDIT", 2)
    monkeypatch.setattr(credit, "TRY_AFTER_S", 3600)
    library.serve()
    for number in range(4):
        rename(f"n{number}")
        library.warm()
    assert len(library.ran) == 2
    assert not library.companions()

    monkeypatch.setattr(credit, "TRY_AFTER_S", 0)
    rename("last")
    library.warm()
    monkeypatch.setattr(credit, "TRY_AFTER_S", 3600)
    write_unseen()
    assert is_rechecked(library.get())
    library.warm("/second")
    assert len(library.companions()) == 2


@wsgi
def test_one_write_that_changes_many_pages_spends_credit_once(library, monkeypatch):
    monkeypatch.setattr(rechecker, "MOST_CREDIT", 2)
    monkeypatch.setattr(credit, "TRY_AFTER_S", 3600)
    library.serve()
    urls = [f"/{number}" for number in range(4)]
    for write in (rename, write_unseen):
        for url in urls:
            library.warm(url)
        write()
    assert all(is_rechecked(library.get(url)) for url in urls)
