"""An isolated cache for each test, with no server: the real backend and its Lua scripts, on fakeredis.

Start with `isolated_cache` in `_control.py`. It gives a `CacheControl`, with which a test stages outages and expiry.
`IsolatedCacheMixin` wraps each test of a class in it. `_assertions.py` has what a test can assert of any cache.

Isolated caches may nest, and leave other backends alone. An outage is a refusal, never a hang. They have no outbox:
under Django's test runner or pytest-django no cache polls it, and a `TestCase` gets no row.
"""

from ._assertions import aassert_hit, assert_fresh, assert_hit
from ._cases import IsolatedCacheMixin
from ._control import CacheControl, isolated_cache

__all__ = ["CacheControl", "IsolatedCacheMixin", "aassert_hit", "assert_fresh", "assert_hit", "isolated_cache"]
