"""A Django cache backend for Redis: no stampedes, no stale fills, and no hang when Redis is down.

Start with `cache.py`, the backend. The manual's Architecture page has the map of the rest.
"""

from typing import TYPE_CHECKING

from . import _integrations

__version__ = "0.4.0"

__all__ = ["add_tags"]

_integrations.load()

if TYPE_CHECKING:
    from ._backend.nesting import add_tags


def __getattr__(name: str) -> object:
    """On first use, since importing this package must not import Django's cache or redis-py."""
    if name == "add_tags":
        from ._backend.nesting import add_tags

        return add_tags
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
