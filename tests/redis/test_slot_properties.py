"""Whatever braces a key has, the keys that we add for it are in its slot."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis.crc import key_slot

from django_resicache._redis.companions import owner_of
from django_resicache._redis.topologies.slots import behind_proxy, in_same_slot
from django_resicache._store.names import LEASE, STALE, TASK
from tests.support.properties import examples


@pytest.mark.parametrize("place", [in_same_slot, behind_proxy])
@examples(1500)
@given(key=st.lists(st.sampled_from(b"{}ab:\x00\xff"), max_size=11).map(bytes))
def test_any_key_has_its_companions_in_its_slot(place, key):
    for kind in (LEASE, STALE, TASK):
        name = place(key, key + kind)
        assert (key_slot(name), owner_of(name)) == (key_slot(key), key)
