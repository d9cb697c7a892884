"""Show what is filling Redis: keys, memory and TTLs by key group, and the largest entries."""

from argparse import ArgumentParser
from typing import Any

from django_resicache._core import parsing
from django_resicache._ops.operations import memory
from django_resicache._ops.operations.wording import counted, duration

from .entry_reports import size
from .terminal import Invocation


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("pattern", nargs="?", help='a glob, such as "report:*"')
    parser.add_argument("--all", action="store_true", help="the whole database, with other prefixes and any broker")
    parser.add_argument(
        "--depth", type=parsing.count, default=1, help='parts of a key, between ":", that name its group'
    )
    parser.add_argument("--limit", type=parsing.count, default=15, help="rows in each table")


def run(session: Invocation, *, pattern: str | None, all: bool, depth: int, limit: int, **_: Any) -> None:
    usage = memory.usage(session.keyspace, pattern, whole_database=all, depth=depth, limit=limit, warn=session.warn)
    if session.as_json:
        session.json(_as_json(usage))
        return
    session.say(f"{counted(usage.keys, 'key uses', 'keys use')} {size(usage.size_bytes)}.")
    if usage.keys:
        groups = [(group.name, f"{group.keys:,}", size(group.size_bytes), _ttls(group)) for group in usage.groups]
        session.show(session.table(["Group", "Keys", "Memory", "TTLs"], groups, wrap=("Group", "TTLs")))
        largest = [
            (entry.url or entry.key, size(entry.size_bytes), duration(entry.ttl_s) or "no expiry")
            for entry in usage.largest
        ]
        session.show(session.table(["Largest", "Memory", "TTL"], largest, wrap=("Largest",)))


def _as_json(usage: memory.Usage) -> dict[str, object]:
    return {
        "keys": usage.keys,
        "bytes": usage.size_bytes,
        "groups": [
            {"group": group.name, "keys": group.keys, "bytes": group.size_bytes, "ttls": group.ttls}
            for group in usage.groups
        ],
        "largest": [
            {"key": entry.key, "url": entry.url, "bytes": entry.size_bytes, "ttl": entry.ttl_s}
            for entry in usage.largest
        ],
    }


def _ttls(group: memory.Group) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in group.ttls.items() if count)
