"""When writes ended which tags, as the writers' processes have reported it. Only the dashboard's causes rest on it.

It is one hash with a field for each bucket of tags. A tag takes its bucket over from any other, which bounds the hash.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from django_resicache._core.steps import Steps
from django_resicache._redis.executor import PROTECTED_READ, PROTECTED_WRITE, Executor, ask, batches
from django_resicache._redis.scripts import Script

NOTE = Script(__package__, "note_writes")

BUCKETS = 16_384
KEPT_FOR_MS = 2 * 86_400_000


class Written(NamedTuple):
    """The writes to one tag, by their hosts' clocks."""

    first_s: float
    last_s: float
    row: str  # The last one's keyed columns that hold numbers, such as "id=7,shelf_id=2". Empty if they are not known.


def _digest(tag: bytes) -> str:
    return hashlib.blake2b(tag, digest_size=8).hexdigest()


def _bucket(digest: str) -> int:
    return int(digest, 16) % BUCKETS


def add(executor: Executor, key: bytes, written: Mapping[bytes, Written]) -> Steps[None]:
    for batch in batches(list(written)):
        args: list[str | int] = []
        for tag in batch:
            digest, (first_s, last_s, row) = _digest(tag), written[tag]
            args += _bucket(digest), digest, int(first_s * 1000), int(last_s * 1000), row
        yield from ask(executor, key, NOTE([key], KEPT_FOR_MS, *args), PROTECTED_WRITE)


def read(executor: Executor, key: bytes, tags: Sequence[bytes]) -> Steps[dict[bytes, Written]]:
    """For those of the tags that have a record."""
    found = {}
    for batch in batches(tags):
        digests = [_digest(tag) for tag in batch]
        values = yield from ask(executor, key, (b"HMGET", key, *map(_bucket, digests)), PROTECTED_READ)
        for tag, digest, value in zip(batch, digests, values, strict=True):
            if value and value.startswith(digest.encode()):
                _, first_ms, last_ms, row = value.decode().split(" ", 3)
                found[tag] = Written(int(first_ms) / 1000, int(last_ms) / 1000, row)
    return found
