"""Which of an alias's primaries answer and take writes, and how full they are. A frozen one costs `FALLBACK_AFTER`."""

import re
from dataclasses import dataclass, field, replace

from redis.exceptions import RedisError, ResponseError

from django_resicache._core.steps import Steps
from django_resicache._redis.executor import PROTECTED_READ, Mode, checked
from django_resicache._redis.refusals import Refusal, refusal_in
from django_resicache._redis.scripts import Script
from django_resicache._redis.server import Server
from django_resicache._runtime.drivers import run
from django_resicache._store.names import MARKER

from .keyspace import Keyspace

TRY_WRITE = Script("django_resicache._store", "try_write")
PROBE = MARKER + b"probe"
PAGE_SIZE = 100_000  # A server that is nearly full takes a small write, but not a page.


@dataclass(frozen=True, slots=True)
class ServerState:
    """`info` is empty if the server is away, or refuses INFO. The numbers are then None."""

    name: str
    error: str = ""  # Why nothing can be read from it.
    info: dict[str, str] = field(default_factory=dict)
    write_error: str = ""  # Why a write failed, although it could be read.
    refusal: Refusal | None = None  # What either error says, if it is the server's own answer.
    is_being_swept: bool = False

    @property
    def is_silent(self) -> bool:
        return bool(self.error or self.write_error) and self.refusal is None

    @property
    def can_run_out(self) -> bool:
        """Whether it has a limit on its memory, and no key that it may evict."""
        policy = self.info.get("maxmemory_policy", "")
        has_timeouts = any(re.search(r"\bexpires=[1-9]", line) for line in self.info.values())
        return bool(self.limit_bytes) and not (policy.startswith("allkeys") or (has_timeouts and "volatile" in policy))

    @property
    def used_bytes(self) -> int | None:
        return int(self.info.get("used_memory", 0)) or None

    @property
    def limit_bytes(self) -> int | None:
        return int(self.info.get("maxmemory", 0)) or None


def probe(keyspace: Keyspace) -> list[ServerState]:
    """Ask each primary once. An outage is part of the answer, not an exception."""
    try:
        primaries = run(keyspace.runtime.topology.primaries(PROTECTED_READ))
    except RedisError as error:
        return [ServerState("LOCATION", error=describe(error), refusal=refusal_in(error))]
    return [state_of(keyspace, server) for server in primaries]


def parse_info(reply: bytes) -> dict[str, str]:
    return dict(line.partition(":")[::2] for line in reply.decode(errors="replace").splitlines())


def check_pong(reply: object) -> None:
    """A server that can't save to its disk answers PING with an error, but can still be read."""
    if not (isinstance(reply, ResponseError) and refusal_in(reply) is Refusal.PERSISTENCE):
        checked([reply])


def describe(error: RedisError) -> str:
    return f"{type(error).__name__}: {error}"


def state_of(keyspace: Keyspace, server: Server, mode: Mode = PROTECTED_READ) -> ServerState:
    """Only a write shows whether it takes writes: INFO does not tell of min-replicas-to-write or an ACL."""
    try:
        pong, info = run(server.send([(b"PING",), (b"INFO",)], mode))
        check_pong(pong)
    except RedisError as error:
        return ServerState(server.name, error=describe(error), refusal=refusal_in(error))
    state = ServerState(server.name, info={} if isinstance(info, ResponseError) else parse_info(info))
    try:
        # Any other server would make room for a page by evicting the site's keys.
        run(_try_write(keyspace, server, mode, size=PAGE_SIZE if state.can_run_out else 0))
    except RedisError as error:
        return replace(state, write_error=describe(error), refusal=refusal_in(error))
    return replace(state, is_being_swept=server.check.failing)


def _try_write(keyspace: Keyspace, server: Server, mode: Mode, *, size: int) -> Steps[None]:
    topology, name = keyspace.runtime.topology, keyspace.engine.names.shared() + PROBE
    if topology.names_on(server, name) is None:
        yield from topology.locate(server, mode)
    for key in (topology.names_on(server, name) or [])[:1]:  # A cluster's node with no slot has none.
        # It is safe to repeat, so it is sent as a read.
        checked((yield from server.send([TRY_WRITE([key], bytes(size))], mode)))
