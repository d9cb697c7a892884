"""From an alias's settings to its topology, and to the raw clients that `get_redis_connection` hands out."""

from collections.abc import Sequence
from typing import Any

from django_redis.pool import get_connection_factory

from django_resicache._core.events import Events

from .endpoint import Endpoint
from .server import Limits, Server
from .topology import Primary, Topology

DEFAULT_SOCKET_TIMEOUT = 5.0


class Connections:
    def __init__(self, locations: Sequence[str], options: dict[str, Any]) -> None:
        self.locations = list(locations)
        self._options = options
        factory: Any = get_connection_factory(options)
        # django-redis shares pools by URL alone, which would give this alias another one's timeouts.
        factory._pools = {}
        self._clients = [factory.connect(url) for url in self.locations]
        self._endpoints = [Endpoint.of(client.connection_pool) for client in self._clients]
        self._endpoints[0].connection(1)  # Connects to nothing, but finds a misspelt keyword now.
        self.socket_timeout: float = self._endpoints[0].keywords.get("socket_timeout") or DEFAULT_SOCKET_TIMEOUT

    def raw_client(self, index: int) -> Any:
        return self._clients[index]

    def topology(self, limits: Limits, events: Events) -> Topology:
        servers = [Server(endpoint, limits, events) for endpoint in self._endpoints]
        return Primary(servers, writable_replicas=not self._options.get("REPLICA_READ_ONLY", True))

    def close(self) -> None:
        for client in self._clients:
            client.connection_pool.disconnect()
