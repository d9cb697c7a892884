"""Whether a caller that waits for another's load may itself be what that load is waiting for."""

from .watching import Watcher, watchers


def may_block_others() -> bool:
    """Whether another thread or process may be waiting for one of the caller's connections, or for their locks."""
    return any(map(_may_block, watchers()))


def _may_block(watcher: Watcher) -> bool:
    connection, tracker = watcher.connection, watcher.tracker
    if connection.connection is None:
        return False
    if connection.in_atomic_block and connection.vendor == "sqlite":  # Even a reader can keep a writer waiting.
        return not tracker.in_test_case
    transaction = tracker.last_seen
    if transaction and (transaction.writes or transaction.has_locking_read) and tracker.current() is transaction:
        return True
    pool = connection.pool if connection.vendor == "postgresql" else None
    return bool(pool and pool.get_stats()["requests_waiting"])
