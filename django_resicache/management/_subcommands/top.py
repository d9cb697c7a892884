"""Show what is filling Redis: keys, memory and TTLs by key group, and the largest entries."""

import bisect
import heapq
import math
import re
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from redis.exceptions import ResponseError

from django_resicache._core import parsing
from django_resicache._operations.inspection import text_of
from django_resicache._operations.masking import SessionIds
from django_resicache._redis.executor import PRIMARY_READ, checked
from django_resicache._runtime.drivers import run as drive
from django_resicache._store import names
from django_resicache._store.scanning import Selection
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
# Keys whose group is known.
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


def group_of(name: bytes, start: re.Pattern[bytes], depth: int, session_ids: SessionIds) -> str:
    if names.MARKER in name:
        own = name[name.index(names.MARKER) :]
        return f"({next((label for kind, label in _OWN.items() if own.startswith(kind)), 'own')})"
    key = session_ids.mask(text_of(start.sub(b"", name, count=1)), shown=0)
    if family := _FAMILIES.match(key):
        return f"{family[0]}*"
    parts = key.split(":", depth)
    head = re.sub(r"[0-9a-fA-F-]{16,}|\d+", "*", ":".join(parts[:depth]))[:100]
    return f"{head}:*" if len(parts) > depth else head


def run(session: Session, *, pattern: str | None, all: bool, depth: int, limit: int, **_: Any) -> None:
    engine = session.engine
    start = re.compile(b"^" + re.escape(prefix) + rb"[^:]*:" if (prefix := engine.names.common_start()) else b"^")
    groups: dict[str, _Group] = {}
    largest: list[tuple[int, bytes, int]] = []
    for found in _scan(session, pattern, whole_database=all):
        for name, used, ttl in _measure(session, found):
            label = group_of(name, start, depth, session.session_ids)
            group = groups.setdefault(label if label in groups or len(groups) < MOST_GROUPS else "(other)", _Group())
            group.keys, group.bytes = group.keys + 1, group.bytes + used
            group.ttls[_TTL_NAMES[-1 if ttl < 0 else bisect.bisect(_TTL_LIMITS, ttl)]] += 1
            (heapq.heappush if len(largest) < limit else heapq.heappushpop)(largest, (used, name, ttl))

    ranked = heapq.nlargest(limit, groups.items(), key=lambda item: item[1].bytes)
    entries: list[dict[str, Any]] = [
        {"key": session.masked(text_of(name)), "bytes": used, "ttl": ttl / 1000 if ttl >= 0 else None}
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
        rows = [(label, f"{group.keys:,}", size(group.bytes), _spread(group)) for label, group in ranked]
        session.show(session.table(["Group", "Keys", "Memory", "TTLs"], rows, wrap=("Group", "TTLs")))
        entry_rows = [(e["key"], size(e["bytes"]), duration(e["ttl"]) or "no expiry") for e in entries]
        session.show(session.table(["Largest", "Memory", "TTL"], entry_rows, wrap=("Largest",)))


def _spread(group: _Group) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in group.ttls.items() if count)


def _scan(session: Session, pattern: str | None, *, whole_database: bool) -> Iterator[list[bytes]]:
    selection = Selection(session.engine.names.pattern(pattern) if pattern else b"*")
    if whole_database:
        selection = Selection((pattern or "*").encode())
    elif not pattern:
        try:
            selection = session.engine.everything()
        except ImproperlyConfigured:
            session.warn("KEY_FUNCTION does not tell this alias's keys from others, so this is the whole database.")
    strict = selection.strict  # The glob for the prefix "shop" also finds the keys of "shop:eu".
    for found in session.scan(selection.glob):
        yield [name for name in found if strict is None or strict.fullmatch(name.partition(names.MARKER)[0])]


def _measure(session: Session, found: Sequence[bytes]) -> list[tuple[bytes, int, int]]:
    """Each key's bytes and TTL, unless it has gone or is closed to this user."""

    def each(*command: bytes) -> list[Any]:
        commands = [((names.owner_of(name),), (*command, name)) for name in found]
        replies = drive(session.runtime.topology.send(commands, PRIMARY_READ)) if commands else []
        return checked([None if isinstance(reply, ResponseError) else reply for reply in replies])

    used = each(b"MEMORY", b"USAGE")
    if not any(used):  # A managed server, or an ACL, refuses it.
        used = each(b"STRLEN")
    measured = zip(found, used, each(b"PTTL"), strict=True)
    return [(name, count or 0, ttl) for name, count, ttl in measured if ttl not in (None, -2)]
