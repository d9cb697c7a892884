"""An isolated cache for each test, with no server: the real backend and its Lua scripts, on fakeredis."""

from ._cases import IsolatedCacheMixin
from ._control import CacheControl, isolated_cache

__all__ = ["CacheControl", "IsolatedCacheMixin", "isolated_cache"]
