"""Decorators for views and functions, on the load protocol.

`_functions.py` has `@cached`, whose keys `_identity.py` makes from the arguments. `_pages/` has `cache_page`.
"""

from ._functions import cached
from ._pages.decorator import cache_page
from ._pages.keys import apurge_page, purge_page

__all__ = ["apurge_page", "cache_page", "cached", "purge_page"]
