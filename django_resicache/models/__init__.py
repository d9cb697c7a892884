"""Model managers: cache-aside, write-through and write-behind."""

from ._manager import CachedManager
from ._write_behind.flushing import flush

__all__ = ["CachedManager", "flush"]
