"""Show what is filling Redis: keys, memory and TTLs by key group, and the largest entries."""

import bisect
import heapq
import math
import re
from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from redis.exceptions import ResponseError

from django_resicache._core import parsing
from django_resicache._runtime.drivers import run as drive
from django_resicache._runtime.inspection import text_of
from django_resicache._store import names
from django_resicache._store.link import PRIMARY_READ, checked
from django_resicache.management._session import Session, duration

from ._reports import size

MOST_GROUPS = 2000
_TTL_LIMITS = (60_000, 3_600_000, 86_400_000, math.inf)
_TTL_NAMES = ("< 1 min", "< 1 h", "< 1 d", "longer", "no expiry")
_OWN = {
    names.LEASE: "leases",
    names.STALE: "stale copies",
    names.TASK: "task markers",
    names.TAG: "tags and Bloom filters",
    names.BEHIND: "write-behind",
    names.STATS: "stats",
}
# Keys whose group is known. The first is a secret after its prefix.
_FAMILIES = re.compile(
    r"django\.contrib\.sessions\.cached?(?:_db)?|views\.decorators\.cache\.\w+|template\.cache\.[^.]*|resicache\.page|resicache\.[^:]*"
)


@dataclass(slots=True)
class _Group:
    keys: int = 0
    bytes: int = 0
    ttls: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_TTL_NAMES, 0))


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("pattern", nargs="?", help='a glob, such as "report:*"')
    parser.add_argument("--all", action="store_true", help="the whole database, with other prefixes and any broker")
    parser.add_argument(
        "--depth", type=parsing.count, default=1, help='parts of a key, between ":", that name its group'
    )
    parser.add_argument("--limit", type=parsing.count, default=15, help="rows in each table")


def group_of(name: bytes, start: re.Pattern[bytes], depth: int) -> str:
    if names.MARKER in name:
        own = name[name.index(names.MARKER) :]
        return f"({next((label for kind, label in _OWN.items() if own.startswith(kind)), 'own')})"
    key = text_of(start.sub(b"", name, count=1))
    if family := _FAMILIES.match(key):
        return f"{family[0]}*"
    parts = key.split(":", depth)
    head = re.sub(r"[0-9a-fA-F-]{16,}|\d+", "*", ":".join(parts[:depth]))[:100]
    return f"{head}:*" if len(parts) > depth else head


def run(session: Session, *, pattern: str | None, all: bool, depth: int, limit: int, **_: Any) -> None:
    calls = session.calls
    start = re.compile(b"^" + re.escape(prefix) + rb"[^:]*:" if (prefix := calls.names.common_start()) else b"^")
    try:
        glob = b"*" if all else calls.names.pattern(pattern) if pattern else calls.everything().glob
    except ImproperlyConfigured:
        glob = b"*"
    groups: dict[str, _Group] = {}
    largest: list[tuple[int, bytes, int]] = []
    for found in session.scan(glob):
        for name, used, ttl in _measure(session, found):
            label = group_of(name, start, depth)
            group = groups.setdefault(label if label in groups or len(groups) < MOST_GROUPS else "(other)", _Group())
            group.keys, group.bytes = group.keys + 1, group.bytes + used
            group.ttls[_TTL_NAMES[-1 if ttl < 0 else bisect.bisect(_TTL_LIMITS, ttl)]] += 1
            (heapq.heappush if len(largest) < limit else heapq.heappushpop)(largest, (used, name, ttl))

    ranked = heapq.nlargest(limit, groups.items(), key=lambda item: item[1].bytes)
    entries = [
        {"key": text_of(name), "bytes": used, "ttl": ttl / 1000 if ttl >= 0 else None}
        for used, name, ttl in sorted(largest, reverse=True)
    ]
    keys, used = sum(group.keys for group in groups.values()), sum(group.bytes for group in groups.values())
    if session.as_json:
        session.json(
            {
                "keys": keys,
                "bytes": used,
                "groups": [{"group": label, **asdict(group)} for label, group in ranked],
                "largest": entries,
            }
        )
        return
    session.say(f"{keys:,} keys use {size(used)}.")
    if keys:
        rows = [(label, f"{group.keys:,}", size(group.bytes), *group.ttls.values()) for label, group in ranked]
        session.show(session.table(["Group", "Keys", "Memory", *_TTL_NAMES], rows))
        entry_rows = [
            (text_of(name), size(used), duration(ttl / 1000) if ttl >= 0 else "no expiry")
            for used, name, ttl in sorted(largest, reverse=True)
        ]
        session.show(session.table(["Largest", "Memory", "TTL"], entry_rows))


def _measure(session: Session, found: Sequence[bytes]) -> list[tuple[bytes, int, int]]:
    def each(names_: Sequence[bytes], *command: bytes) -> list[Any]:
        commands = [((names.owner_of(name),), (*command, name)) for name in names_]
        return drive(session.runtime.topology.send(commands, PRIMARY_READ)) if commands else []

    used = each(found, b"MEMORY", b"USAGE")
    if any(isinstance(reply, ResponseError) for reply in used):  # A managed server, or an ACL, refuses it.
        used = [
            ours if isinstance(ours, int) else length for ours, length in zip(used, each(found, b"STRLEN"), strict=True)
        ]
    used, ttls = (
        checked([None if isinstance(r, ResponseError) else r for r in replies])
        for replies in (used, each(found, b"PTTL"))
    )
    return [
        (name, count or 0, ttl) for name, count, ttl in zip(found, used, ttls, strict=True) if ttl not in (None, -2)
    ]
