"""An outage that takes no time, and what to wait for after one."""

import socket
from contextlib import contextmanager

from .callers import runtime_of
from .servers import HOST, eventually


@contextmanager
def cut_off(relay):
    """Every connection through the relay fails at once."""
    with socket.socket() as nobody:
        nobody.bind((HOST, 0))  # Held but not listening, so that no other server can take the port.
        target, relay.target = relay.target, nobody.getsockname()[1]
        relay.drop_connections()
        try:
            yield
        finally:
            relay.target = target


def breaker_opens(cache):
    eventually(lambda: any(server.breaker.open for server in runtime_of(cache).topology.servers()))


def recovers(cache):
    """Wait, without calling the cache, until no server is under suspicion."""
    eventually(lambda: all(server.breaker.silent_since is None for server in runtime_of(cache).topology.servers()))


def stop_replaying(cache):
    """End the journal's thread, so that only the test's own calls deliver anything."""
    runtime_of(cache).journal.close()
