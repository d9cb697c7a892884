"""Any sequence of deferred writes, saves, flushes and crashes agrees with a plain counter."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_resicache.models import flush
from tests.counters.helpers import STEPS, once_at, view
from tests.counters.models import Post
from tests.support.properties import examples

CALLS = st.tuples(
    st.sampled_from(["add", "assign", "save", "set", "update", "read", "flush", "crash", "clear"]),
    st.sampled_from([1, 2]),
    st.integers(1, 49),
    st.sampled_from(list(STEPS)),
)


@examples(10)
@given(calls=st.lists(CALLS, min_size=30, max_size=50))
def test_any_sequence_of_calls_agrees_with_a_plain_counter(backend, server, database, calls):
    Post.objects.all().delete()
    server.client.flushall()
    expected = {1: 0, 2: 0}
    for pk in expected:
        Post.objects.create(pk=pk)
    held = {pk: Post.objects.get(pk=pk) for pk in expected}

    def die():
        raise KeyboardInterrupt

    for action, pk, number, crash_step in calls:
        match action:
            case "add":
                view(pk, number)
                expected[pk] += number
            case "assign":
                Post.objects.update_later(pk, views=number)
                expected[pk] = number
            case "save":
                held[pk].save()
            case "set":
                held[pk].views = expected[pk] = number
                held[pk].save()
            case "update":
                Post.objects.filter(pk=pk).update(views=number)
                expected[pk] = number
            case "read":
                held[pk] = Post.objects.get_cached(pk=pk)
            case "flush":
                flush()
            case "crash":
                view(pk, 0)
                with pytest.raises(KeyboardInterrupt), once_at(crash_step, die):
                    flush()
            case "clear":
                backend.clear()
        assert {pk: row.views for pk, row in Post.objects.in_bulk_cached(expected).items()} == expected
    flush()
    assert dict(Post.objects.values_list("pk", "views")) == expected
