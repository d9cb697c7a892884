"""What `update_later` queues, what readers see of it, and what a flush writes."""

from contextlib import suppress
from datetime import datetime, timezone

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import FieldError
from django.core.management import call_command
from django.db import connections, transaction
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from django_resicache.models import flush
from tests.counters.helpers import queue_in, shown, stored, view
from tests.counters.models import Animal, Cat, Dog, Draft, Post, Video

NOON = datetime(2030, 1, 2, 12, 0, 0, 123456, timezone.utc)


@pytest.fixture(autouse=True)
def post(backend, database):
    return Post.objects.create(pk=1)


@pytest.mark.topologies("single", "cluster")
def test_a_hundred_updates_touch_only_redis_and_become_one_update(database):
    with CaptureQueriesContext(connections[database]) as queries:
        for _ in range(100):
            view()
    assert (len(queries), stored(), shown()) == (0, 0, 100)
    with CaptureQueriesContext(connections[database]) as queries:
        assert flush() == 1
    update = f"UPDATE {connections[database].ops.quote_name(Post._meta.db_table)}"
    assert sum(query["sql"].startswith(update) for query in queries) == 1
    assert (stored(), shown(), flush()) == (100, 100, 0)


def test_the_last_assignment_wins_and_later_increments_add_to_it():
    values = {"seen": NOON, "note": "tab\tline\né", "extra": {"a": [1, None]}}
    Post.objects.update_later(1, views=F("views") + 9, note="first", score=F("score") + 0.5)
    Post.objects.update_later("1", views=20, **values)
    async_to_sync(Post.objects.aupdate_later)(1, views=F("views") - 3, score=0.25 + F("score"))
    expected = values | {"views": 17, "score": 0.75}
    assert {name: getattr(Post.objects.in_bulk_cached([1, 2])[1], name) for name in expected} == expected
    flush()
    assert Post.objects.values(*expected).get() == expected


@pytest.mark.databases("default")
@pytest.mark.parametrize(
    ("name", "value"),
    [("title", "x"), ("views", F("views") * 2), ("views", F("score") + 1), ("views", None), ("seen", "soon")],
)
def test_a_change_that_cannot_wait_is_refused_by_name(name, value):
    with pytest.raises((FieldError, ValueError), match=f'"{name}"'):
        Post.objects.update_later(1, **{"score": 1, name: value})
    assert flush() == 0


def test_only_changes_whose_transaction_and_savepoint_commit_are_queued(database):
    with suppress(KeyError), transaction.atomic(database):
        view(times=100)
        raise KeyError
    with transaction.atomic(database):
        view()
        with suppress(KeyError), transaction.atomic(database):
            view(times=10)
            raise KeyError
        assert shown() == 0
    assert (shown(), flush(), stored()) == (1, 1, 1)


def test_a_flush_is_refused_inside_a_transaction(database):
    view()
    with transaction.atomic(database), pytest.raises(transaction.TransactionManagementError):
        flush()
    assert shown() == 1


def test_a_deleted_row_stays_deleted_and_its_successor_starts_clean(post):
    view()
    view(pk=2)
    post.delete()
    Post.objects.create(pk=1)
    flush()
    assert list(Post.objects.values_list("pk", "views")) == [(1, 0)]


def test_pending_changes_have_no_ttl_and_survive_clear(backend, server, database):
    view()
    backend.clear()
    backend.delete_pattern("*")
    assert (server.client.ttl(queue_in(database).key), shown()) == (-1, 1)


def test_a_proxy_a_child_and_their_parent_count_together():
    Video.objects.create(pk=2)
    for model in (Post, Draft, Video):
        view(2, model=model)
    for _ in range(2):
        assert [model.objects.get_cached(pk=2).views for model in (Post, Draft, Video)] == [3, 3, 3]
        Video.objects.get_cached(pk=2).save()
        flush()
    assert stored(2) == 3


def test_siblings_that_defer_their_parents_field_are_both_written():
    for pet in (Cat.objects.create(), Dog.objects.create()):
        type(pet).objects.update_later(pet.pk, visits=F("visits") + 1)
    flush()
    assert [animal.visits for animal in Animal.objects.all()] == [1, 1]


def test_more_rows_than_a_batch_are_all_written():
    for row in Post.objects.bulk_create(Post(pk=pk) for pk in range(2, 602)):
        view(row.pk)
    assert (flush(), Post.objects.filter(views=1).count()) == (600, 600)


def test_a_queue_in_format_1_is_still_read(server, database):
    """Never edit this sample: an upgrade finds it in Redis."""
    Post.objects.create(pk=2)
    key = queue_in(database).key
    assert key.endswith(f"{database}.counters_post".encode())
    sample = {
        "taken": "1",
        "cursor": "0",
        "rows": ':"1"\n',
        'b:"1"': "views\t2\t40\n",
        "pending": "1",
        'p:"1"': 'views\t3\t\nseen\t0\t"2030-01-02 12:00:00.123456+00:00"\nscore\t0.5\t\n',
        "failed": "1",
        'f:"2"': "views\t7\t\n",
        'e:"2"': "IntegrityError: refused",
    }
    server.client.hset(key, mapping=sample)
    assert shown() == 45
    call_command("resicache", "flush", "--retry-failed")
    assert list(Post.objects.order_by("pk").values_list("views", "seen", "score")) == [(45, NOON, 0.5), (7, None, 0)]


@pytest.mark.databases("default")
def test_the_ledgers_migration_is_complete(settings):
    settings.DATABASE_ROUTERS = []
    call_command("makemigrations", "django_resicache", "--check", "--dry-run", verbosity=0)
