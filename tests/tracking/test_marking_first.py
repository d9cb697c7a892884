"""On PostgreSQL, an UPDATE of one row in autocommit is marked before it is sent, and gets no transaction of ours."""

from contextlib import ExitStack, closing, contextmanager
from unittest import mock

import pytest
from django.db import DataError, IntegrityError, OperationalError, connections, transaction
from django.db.backends.signals import connection_created
from django.db.models import F, Func, IntegerField

from django_resicache._tracking.writes import marking_first
from tests.library.models import Review, Title
from tests.support.outages import refusing
from tests.support.rows import sql

from .writing import Reader, elsewhere, ended, in_thread, readers, wait_until_blocked

pytestmark = pytest.mark.databases("postgres")


@pytest.fixture
def tracked(make_cache, relay):
    return make_cache("default", location=relay.url, TRACK="__all__")


@pytest.fixture
def review(tracked, database):
    """Review 1, of title 1, which this process has written before."""
    for pk in (1, 2, 3):
        Title.objects.create(pk=pk, slug=f"t{pk}")
        Review.objects.create(pk=pk, title_id=pk)
    marking_first._databases.clear()
    add_star()
    return Review.objects.get(pk=1)


@pytest.fixture
def by_title(tracked, review):
    return readers(tracked, Review, "title", (1, 2, 3))


def add_star():
    return Review.objects.filter(pk=1).update(stars=F("stars") + 1)


def stars():
    return Review.objects.get(pk=1).stars


@contextmanager
def commits(database):
    connection = connections[database]
    with mock.patch.object(connection, "_commit", wraps=connection._commit) as commit:
        yield commit


@contextmanager
def after_each_update(database, function):
    """Calls it once the server has answered, before the package hears of that. Gives a list of its results."""
    results = []
    with connections[database].cursor() as cursor:
        wrapper = type(cursor)
    execute = wrapper._execute

    def execute_and_call(self, text, *args):
        result = execute(self, text, *args)
        if text.startswith("UPDATE"):
            results.append(function())
        return result

    with mock.patch.object(wrapper, "_execute", execute_and_call):
        yield results


@pytest.mark.parametrize("write", ["save", "save with F", "update"])
def test_a_write_of_one_row_holds_no_lock_while_we_talk_to_redis(review, by_title, database, write):
    review.stars = 2 if write == "save" else F("stars") + 1
    with commits(database) as commit:
        add_star() if write == "update" else review.save()
    assert not commit.called
    assert stars() == 2
    assert ended(by_title) == [True, False, False]


def test_a_first_save_needs_no_transaction_either(review, database):
    title = Title.objects.get(pk=2)
    with commits(database) as commit:
        title.save()
    assert not commit.called


def test_a_reader_just_after_the_statement_gets_nothing_old(by_title, database):
    with after_each_update(database, lambda: elsewhere(by_title[0].get)) as seen:
        add_star()
    assert [rows[0]["stars"] for rows in seen] == [2]


def test_nothing_old_is_stored_while_the_statement_waits_for_its_lock(by_title, database):
    with ExitStack() as afterwards, transaction.atomic(database):
        Review.objects.select_for_update().get(pk=1)
        afterwards.enter_context(in_thread(add_star))
        wait_until_blocked(database)
        assert [elsewhere(by_title[0].was_ended) for _ in range(2)] == [True, True]
    assert by_title[0].get()[0]["stars"] == 2


def test_a_save_that_changes_a_key_ends_the_readers_of_both_values(review, by_title):
    marking_first._databases.clear()
    review.title_id = 2
    review.save()
    assert ended(by_title) == [True, True, False]


def test_a_key_that_another_writer_changes_during_the_wait_is_not_believed(tracked, review, database):
    """Our writer remembers title 1. The other's commit is unseen, so only ours can end the reader of title 2."""
    reader = Reader(tracked, Review.objects.filter(title=2))
    connection = connections[database]
    with ExitStack() as afterwards, transaction.atomic(database):
        connection.connection.cursor().execute("UPDATE library_review SET title_id = 2 WHERE id = 1")
        counts = afterwards.enter_context(in_thread(add_star))
        wait_until_blocked(database)
    assert counts == [1]
    assert stars() == 2
    assert reader.was_ended()


def test_a_statement_that_may_have_outlasted_its_marks_is_marked_again(tracked, by_title, database, server):
    """The deadline passes during the wait. The marks are deleted, as if they had lapsed, and the old row is stored."""

    def write():
        with mock.patch.object(marking_first, "LONGEST_WAIT_S", 0), commits(database) as commit:
            return add_star(), commit.call_count

    with ExitStack() as afterwards, transaction.atomic(database):
        Review.objects.select_for_update().get(pk=1)
        results = afterwards.enter_context(in_thread(write))
        wait_until_blocked(database)
        server.client.delete(*server.client.keys("*tag:data:*"))
        assert elsewhere(by_title[0].was_ended)
    assert results == [(1, 1)]
    assert by_title[0].get()[0]["stars"] == 2


def test_marks_stay_if_the_reply_is_lost(by_title, database):
    """The server may still run the statement."""
    with pytest.raises(OperationalError), after_each_update(database, lambda: lose_connection(database)):
        add_star()
    connections[database].close()
    assert [by_title[0].was_ended() for _ in range(2)] == [True, True]


def lose_connection(database):
    connections[database].connection.close()
    raise OperationalError


def test_a_write_that_redis_misses_commits_with_its_outbox_row(by_title, database, relay):
    with refusing(relay), commits(database) as commit:
        assert add_star() == 1
        assert commit.call_count == 1
    assert stars() == 2


def test_a_new_key_that_was_guessed_wrongly_is_not_believed(review, by_title):
    """The field sends another value than the instance holds."""
    with mock.patch.object(Review._meta.get_field("title"), "get_db_prep_save", return_value=3):
        review.save()
    assert ended(by_title) == [True, False, True]


def test_the_sites_errors_and_counts_are_its_own(review, by_title, database):
    with pytest.raises(DataError, match="division by zero"):
        Review.objects.filter(pk=1).update(stars=F("stars") / 0)
    with pytest.raises(IntegrityError):
        Review.objects.filter(pk=1).update(stars=None)
    by_title[0].get()
    assert not by_title[0].was_ended()  # No mark is left.
    sql(database, "DELETE FROM library_review WHERE id = 1")
    assert add_star() == 0
    review.save()
    assert stars() == 1


def test_the_sites_wrappers_see_one_statement_unchanged(review, database):
    seen = []

    def note(execute, text, *args):
        seen.append(text)
        return execute(text, *args)

    marking_first._databases.clear()
    review.title_id = 2
    with connections[database].execute_wrapper(note):
        review.save()
    assert [text for text in seen if "library_review" in text] == [
        'UPDATE "library_review" SET "title_id" = %s, "stars" = %s WHERE "library_review"."id" = %s'
    ]


def test_a_write_with_another_condition_is_not_marked_unless_it_finds_its_row(by_title):
    assert Review.objects.filter(pk=1, stars=99).update(stars=5) == 0
    assert ended(by_title) == [False, False, False]


def test_a_statement_that_the_sites_wrapper_sends_again_still_invalidates(by_title, database):
    connection = connections[database]
    with ExitStack() as holding:
        other = holding.enter_context(closing(connection.get_new_connection(connection.get_connection_params())))
        other.cursor().execute("SELECT * FROM library_review WHERE id = 1 FOR UPDATE")
        sql(database, "SET lock_timeout = '1ms'")
        holding.callback(sql, database, "RESET lock_timeout")

        def retry(execute, *args):
            try:
                return execute(*args)
            except OperationalError:
                other.rollback()
                elsewhere(by_title[0].get)
                return execute(*args)

        with connection.execute_wrapper(retry):
            assert add_star() == 1
    assert by_title[0].get()[0]["stars"] == 2


def test_a_statement_that_the_sites_wrapper_sends_by_itself_still_invalidates(by_title, database):
    def send(execute, text, params, many, context):
        return context["cursor"].cursor.execute(text, params)

    with connections[database].execute_wrapper(send):
        assert add_star() == 1
    assert by_title[0].get()[0]["stars"] == 2


def test_a_wrapper_that_the_site_adds_as_the_write_connects_is_kept(review, database):
    connection = connections[database]
    before = list(connection.execute_wrappers)

    def wrapper(execute, *args):
        return execute(*args)

    def add_wrapper(connection, **kwargs):
        if connection is connections[database]:
            connection.execute_wrappers.append(wrapper)

    connection.close()
    connection_created.connect(add_wrapper)
    try:
        add_star()
        assert connection.execute_wrappers == [*before, wrapper]
    finally:
        connection_created.disconnect(add_wrapper)
        connection.execute_wrappers[:] = before


@pytest.mark.parametrize(
    "value", ["nextval('tickets')", "\"nextval\"('tickets')", "(SELECT number FROM next_ticket)", "DEFAULT"]
)
def test_a_late_write_takes_only_one_number_from_a_sequence(review, database, value):
    sql(
        database,
        "CREATE SEQUENCE tickets; CREATE VIEW next_ticket AS SELECT nextval('tickets') AS number; "
        "ALTER TABLE library_review ALTER stars SET DEFAULT nextval('tickets')",
    )
    try:
        add_star()
        with mock.patch.object(marking_first, "LONGEST_WAIT_S", 0):
            Review.objects.filter(pk=1).update(stars=Func(template=value, output_field=IntegerField()))
    finally:
        sql(database, "DROP SEQUENCE tickets CASCADE")
    assert stars() == 1
