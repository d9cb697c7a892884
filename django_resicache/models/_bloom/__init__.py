"""Bloom filters of primary keys. Start with `upkeep`, which keeps one complete; `bitmap` stores it."""
