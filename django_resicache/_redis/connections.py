"""From an alias's settings to its topology, and to the raw clients that `get_redis_connection` hands out.

The raw clients, which also serve sets, hashes and locks, have a pool of their own. So code that blocks on one can't
disturb the cache.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import redis
from django.conf import settings
from django_redis.pool import get_connection_factory
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, RedisCluster
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from django_resicache._core.events import Events

from . import releases
from .credentials import GuardedProvider
from .endpoint import Endpoint
from .server import Limits, Server
from .topologies.cluster import Cluster
from .topologies.sentinel import Sentinels
from .topologies.shards import Shards
from .topologies.topology import Primary, Topology

DEFAULT_SOCKET_TIMEOUT_S = 5.0


def _clients(locations: Sequence[str], options: dict[str, Any]) -> list[Any]:
    if "SENTINELS" in options and not hasattr(settings, "DJANGO_REDIS_CONNECTION_FACTORY"):
        options = {"CONNECTION_FACTORY": "django_redis.pool.SentinelConnectionFactory", **options}
    # Before 8.0, redis-py waits for ever by default.
    defaults: dict[str, Any] = {"socket_timeout": options.get("SOCKET_TIMEOUT") or DEFAULT_SOCKET_TIMEOUT_S}
    if username := options.get("USERNAME"):  # django-redis 6 ignores this option.
        defaults["username"] = username
    if any(url.startswith("unix://") for url in locations):
        defaults |= releases.UNIX_SOCKET
    options = options | {"CONNECTION_POOL_KWARGS": defaults | options.get("CONNECTION_POOL_KWARGS", {})}
    pool_keywords = options.get("CONNECTION_POOL_KWARGS", {})
    guard = None
    if provider := pool_keywords.get("credential_provider"):
        guard = GuardedProvider.of(provider)
        options = options | {"CONNECTION_POOL_KWARGS": pool_keywords | {"credential_provider": guard}}
    factory: Any = get_connection_factory(options=dict(options))
    # django-redis shares pools by URL alone, which would give this alias another one's timeouts.
    factory._pools = {}
    clients = [factory.connect(url) for url in locations]
    if guard:
        for client in clients:
            guard.on_next(client.connection_pool.re_auth_callback)
    return clients


class Connections:
    """django-redis's clients for an alias. Our own connections copy their settings."""

    def __init__(self, locations: Sequence[str], options: dict[str, Any], kind: str) -> None:
        """`kind` is "default", "sentinel", "shard" or "cluster"."""
        self._locations, self._options, self._kind = locations, options, kind
        self._clients = _clients(locations, options)
        self._endpoints = [Endpoint.of(client.connection_pool) for client in self._clients]
        self._endpoints[0].connection(1)  # Connects to nothing, but finds a misspelt keyword now.
        self.socket_timeout: float = self._endpoints[0].keywords.get("socket_timeout") or DEFAULT_SOCKET_TIMEOUT_S

    def topology(self, limits: Limits, events: Events) -> Topology:
        if self._kind == "cluster":
            return Cluster(self._endpoints, limits, events)
        if isinstance(self._clients[0].connection_pool, redis.SentinelConnectionPool):
            return self._sentinels(limits, events)
        servers = [Server(endpoint, limits, events) for endpoint in self._endpoints]
        if self._kind == "shard":
            return Shards(dict(zip(self._locations, servers, strict=True)))
        return Primary(servers, events, writable_replicas=not self._options.get("REPLICA_READ_ONLY", True))

    def _sentinels(self, limits: Limits, events: Events) -> Sentinels:
        # Connections of our own to the Sentinels, on which one that is frozen costs little.
        quick = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), limits.fallback_after)
        keywords = self._options.get("SENTINEL_KWARGS", {}) | quick | {"retry": Retry(NoBackoff(), 0)}
        pool = _clients(self._locations[:1], self._options | {"SENTINEL_KWARGS": keywords})[0].connection_pool
        read_replicas = any(not client.connection_pool.is_master for client in self._clients)
        return Sentinels(
            pool.sentinel_manager, pool.service_name, self._endpoints[0], limits, events, read_replicas=read_replicas
        )

    def raw_client(self, index: int) -> Any:
        return self._cluster_client if self._kind == "cluster" else self._clients[index]

    @cached_property
    def _cluster_client(self) -> RedisCluster:
        first = self._endpoints[0]
        # To announce its name, redis-py reads a reply while it connects. Otherwise its pool would find TLS 1.3's
        # session tickets unread, and take the new connection for a broken one.
        left_out = ("host", "port", "db", *releases.ANONYMOUS)
        keywords = {name: value for name, value in first.keywords.items() if name not in left_out}
        try:
            return RedisCluster(
                startup_nodes=[ClusterNode(*endpoint.address) for endpoint in self._endpoints],  # type: ignore[no-untyped-call]
                ssl=issubclass(first.connection_class, redis.SSLConnection),
                retry=Retry(NoBackoff(), 0),
                require_full_coverage=False,
                **keywords,
            )
        except RedisClusterException as error:  # Callers catch RedisError, which this is not.
            raise redis.ConnectionError("No node of the cluster answered.") from error

    def close(self) -> None:
        for client in self._clients:
            client.connection_pool.disconnect()
        if "_cluster_client" in vars(self):
            self._cluster_client.close()
