"""Ordinary writes to a row that has pending changes."""

import pickle
from contextlib import suppress

import pytest
from django.db import transaction
from django.db.models import F
from django.db.models.signals import post_save
from django.forms import modelform_factory

from django_resicache.models import flush
from tests.counters.helpers import shown, stored, view
from tests.counters.models import Post, Slot

SOURCES = {
    "cached": lambda: Post.objects.get_cached(pk=1),
    "queryset": lambda: Post.objects.get(pk=1),
    "deferred": lambda: Post.objects.only("title").get(pk=1),
    "pickled": lambda: pickle.loads(pickle.dumps(Post.objects.get_cached(pk=1))),
}


@pytest.fixture(autouse=True)
def three_pending(backend, database):
    Post.objects.create(pk=1, views=10)
    view(times=3)


def total():
    before = shown()
    flush()
    assert stored() == shown() == before
    return before


@pytest.mark.parametrize("source", SOURCES)
def test_saving_neither_counts_changes_twice_nor_undoes_a_flush(source):
    post = SOURCES[source]()
    for number, prepare in enumerate([lambda: post.views, post.full_clean, post.refresh_from_db]):
        prepare()
        post.save()
        assert total() == 13 + number
        post.save(update_fields=["views"])
        post.save()
        assert stored() == 13 + number
        view()


def test_an_instance_still_shows_its_pending_changes_after_a_save():
    post = Post.objects.get_cached(pk=1)
    post.save()
    assert post.views == 13


@pytest.mark.parametrize("source", SOURCES)
def test_an_assigned_value_is_written_once_and_replaces_older_changes(source):
    post = SOURCES[source]()
    post.views = 10
    post.full_clean()
    post.refresh_from_db(fields=["title"])
    post.save(update_fields=["title"])
    post.save()
    assert total() == 10
    view()
    post.save()
    assert total() == 11


def test_a_refresh_forgets_an_assignment():
    post = Post.objects.get(pk=1)
    post.views = 0
    post.refresh_from_db()
    post.save()
    assert total() == 13


def test_an_assignment_that_was_rolled_back_is_written_by_the_next_save(database):
    post = Post.objects.get(pk=1)
    post.views = 50
    with suppress(KeyError), transaction.atomic(database):
        post.save()
        raise KeyError
    assert shown() == 13
    with transaction.atomic(database):
        post.save()
        view()
    post.save()
    assert total() == 51


def test_a_receiver_that_saves_again_keeps_the_changes():
    def again(instance, **kwargs):
        post_save.disconnect(again, Post)
        instance.save()

    post_save.connect(again, Post)
    Post.objects.get(pk=1).save()
    assert total() == 13


@pytest.mark.parametrize(("sent", "expected"), [(10, 13), (0, 0)], ids=["untouched", "edited"])
def test_a_form_writes_the_field_only_if_it_was_edited(sent, expected):
    form = modelform_factory(Post, fields=["title", "views"])
    form({"title": "New", "views": sent}, instance=Post.objects.get(pk=1)).save()
    assert (total(), Post.objects.get().title) == (expected, "New")


def test_a_direct_increment_adds_to_the_pending_ones():
    Post.objects.filter(pk=1).update(views=F("views") + 100)
    post = Post.objects.get(pk=1)
    post.views = F("views") + 1000
    post.save()
    assert total() == 1113


def test_a_conditional_write_keeps_the_changes_of_rows_it_did_not_match():
    Post.objects.create(pk=2, title="spam")
    Post.objects.filter(pk__in=[1, 2], title="spam").update(views=0)
    assert total() == 13


@pytest.mark.parametrize("source", SOURCES)
def test_a_value_changed_in_place_is_saved(source):
    Post.objects.filter(pk=1).update(extra={})
    post = SOURCES[source]()
    extra = post.extra
    for name in "ab":
        extra[name] = 1
        post.full_clean()
        post.save()
    assert Post.objects.get(pk=1).extra == {"a": 1, "b": 1}
    Post.objects.update_later(1, extra={"later": 1})
    flush()
    post.save()
    assert Post.objects.get(pk=1).extra == {"later": 1}


def test_a_sites_failing_hook_costs_neither_the_saved_value_nor_a_later_change(database):
    with suppress(ZeroDivisionError), transaction.atomic(database):
        transaction.on_commit(lambda: 1 / 0, database)
        Post.objects.filter(pk=1).update(views=100)
        assert shown() == 100
        view()
    assert total() == 101


def test_an_upsert_does_not_count_pending_changes_twice(database):
    post = Post.objects.get_cached(pk=1)
    unique = None if database == "mariadb" else ["id"]
    Post.objects.bulk_create([post], update_conflicts=True, unique_fields=unique, update_fields=["title", "views"])
    assert total() == 13


@pytest.mark.databases("postgres")
def test_a_deferred_constraint_sets_only_its_row_aside():
    Slot.objects.bulk_create(Slot(pk=number, place=number) for number in (1, 2, 3))
    Slot.objects.update_later(1, place=2)
    Slot.objects.update_later(3, place=9)
    flush()
    assert dict(Slot.objects.values_list("pk", "place")) == {1: 1, 2: 2, 3: 9}
