"""django-redis's ShardClient: independent servers on its hash ring, so that a warm cache stays warm."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from django_redis.hash_ring import HashRing

from django_resicache._core.steps import Steps
from django_resicache._redis.companions import owner_of
from django_resicache._redis.executor import Command, Mode, batches
from django_resicache._redis.server import Server

from .topology import Topology, send_to_each

_IN_BRACES = re.compile(r".*\{(.*)\}")


class Shards(Topology):
    def __init__(self, servers: Mapping[str, Server]) -> None:
        self._by_url = servers
        self._ring = HashRing(servers)

    def url_of(self, key: bytes) -> str:
        text = owner_of(key).decode(errors="replace")
        braces = _IN_BRACES.match(text)
        return self._ring.get_node(braces[1] if braces else text) or ""

    def primary_of(self, key: bytes) -> Server:
        return self._by_url[self.url_of(key)]

    def shard_of(self, server: Server) -> str:
        return f"{server.name}/{server.endpoint.keywords.get('db', 0)}"

    def send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        return send_to_each(commands, [self.primary_of(keys[0]) for keys, _ in commands], mode)

    def groups(self, keys: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
        by_server = defaultdict(list)
        for key in keys:
            by_server[self.primary_of(key)].append(key)
        return (batch for own in by_server.values() for batch in batches(own))

    def primaries(self, mode: Mode) -> Steps[Sequence[Server]]:
        yield from ()
        return self.servers()

    def servers(self) -> Sequence[Server]:
        return list(self._by_url.values())
