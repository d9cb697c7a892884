"""Model managers: cache-aside, write-through and write-behind.

Start with `_manager`. Each feature is a folder: `_rows`, `_write_behind` and `_bloom`. `_after_write` tells each of
them about an ORM write, `_after_raw_write` sees to raw SQL, and `_tables` knows the cached models.
"""

from django_resicache._tracking.queries.exemptions import uncached_queries

from ._manager import CachedManager
from ._write_behind.flushing import flush

__all__ = ["CachedManager", "flush", "uncached_queries"]
