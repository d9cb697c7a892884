"""Model managers: cache-aside, write-through and write-behind."""

from ._flushing import flush
from ._manager import CachedManager

__all__ = ["CachedManager", "flush"]
