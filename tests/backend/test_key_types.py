"""Django's key function formats whatever it is given, so sites pass keys that are not text."""

import pytest
from asgiref.sync import async_to_sync


@pytest.mark.parametrize("default", [1, lambda: 1], ids=["value", "loader"])
def test_get_or_set_takes_a_key_that_is_not_hashable(backend, default):
    assert backend.get_or_set(["a", 1], default) == backend.get(["a", 1]) == 1
    assert async_to_sync(backend.aget_or_set)(["b", 1], default) == 1
