"""An outage that takes no time, and what to wait for after one."""

import socket
from contextlib import contextmanager
from unittest import mock

from django_resicache._redis import retrying

from .callers import runtime_of
from .servers import HOST, eventually


def no_patience():
    """In this block, exact calls fail at once, as they do when a server has been away for `SOCKET_TIMEOUT`."""
    return mock.patch.object(retrying, "away_since", lambda error: None)  # noqa: PT008 - a Mock would keep each error


@contextmanager
def cut_off(relay):
    """Every connection through the relay fails at once, and so does every exact call."""
    with no_patience(), refusing(relay):
        yield


@contextmanager
def refusing(relay):
    """The relay accepts connections and closes them, as a proxy does while its server is down."""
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


def settle(cache):
    """Wait until the journal's own thread has delivered all. Beside a second deliverer, it may end a new entry too."""
    eventually(lambda: not len(runtime_of(cache).journal))


def stop_replaying(cache):
    """End the journal's thread, so that only the test's own calls deliver anything."""
    runtime_of(cache).journal.close()
