"""Whatever a value holds, the in-process tier gives each caller a copy of its own."""

import copy
import itertools

from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.test_local import _frequent_pings as _frequent_pings
from tests.runtime.test_local import backend as backend
from tests.runtime.test_local import deaf as deaf
from tests.runtime.test_local import hold
from tests.support.properties import examples


class Box:
    def __init__(self, items):
        self.items = items

    def __eq__(self, other):
        return self.items == other.items


def containers_of(members):
    kinds = st.sampled_from([list, tuple, Box, lambda items: dict(enumerate(items))])
    return st.builds(lambda kind, items: kind(items), kinds, st.lists(members, max_size=3))


LEAVES = st.sampled_from([1, "text", b"bytes", None, 2.5, (1, 2), frozenset("a"), bytearray(b"a"), {1}])
VALUES = containers_of(st.recursive(LEAVES, containers_of, max_leaves=9))


def scribble_on(value):
    if isinstance(value, Box):
        scribble_on(value.items)
    elif isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            scribble_on(member)
    if isinstance(value, list | bytearray):
        value.append(7)
    elif isinstance(value, dict | set):
        value.update({"scribble": 7})


def test_callers_never_share_a_mutable_object(cache, deaf):
    hold(cache)
    numbers = itertools.count()

    @examples(100)
    @given(value=VALUES)
    def check(value):
        key = str(next(numbers))
        for _ in range(5):
            got = cache.get_or_set(key, lambda: copy.deepcopy(value))
            assert got == value
            scribble_on(got)

    check()
    assert cache.counters()["local_hit"] >= 3 * next(numbers)
