"""A Django cache backend for Redis: no stampedes, no stale fills, and no hang when Redis is down."""

__version__ = "0.1.0"
