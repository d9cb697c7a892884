"""Decorators for views and functions, on the load protocol."""

from ._functions import cached
from ._pages.keys import apurge_page, purge_page
from ._pages.lookup import cache_page

__all__ = ["apurge_page", "cache_page", "cached", "purge_page"]
