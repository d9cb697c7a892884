"""The `resicache` fixture. pytest imports this in every project that has the package, so it imports little itself."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .testing import CacheControl


@pytest.fixture
def resicache() -> "Iterator[CacheControl]":
    """An empty, in-memory cache behind every ResiCache alias, and the means to control it."""
    from .testing import isolated_cache

    with isolated_cache() as control:
        yield control
