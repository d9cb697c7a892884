"""When the site's own tags were last invalidated.

A token must be older than the data that it stands for. `add_tags` names a tag after the data has been read, so its
token comes too late; this record tells whether an invalidation fell in between.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from django_resicache._core.steps import Steps
from django_resicache._redis.executor import PROTECTED_READ, Command, Executor, batches, checked
from django_resicache._redis.scripts import Script

from .names import DATA_TAG, RECENT, TAG

NOTE = Script(__package__, "note_recent")

MEMORY_MS = 120_000
BUCKETS = 16_384  # Bounds the record. Two tags that share a bucket can only cost each other a store.
_NOT_THE_SITES = re.compile(b"|".join(map(re.escape, (TAG + b"bloom:", TAG + b"resicache."))))


def _record_of(tag: bytes) -> bytes:
    return tag.partition(TAG)[0] + RECENT


def _bucket_of(tag: bytes) -> int:
    return zlib.crc32(tag) % BUCKETS


def noting(tags: Iterable[bytes]) -> list[Command]:
    """To be sent ahead of the commands that end these tags."""
    by_record = defaultdict(list)
    for tag in tags:
        if DATA_TAG not in tag and TAG in tag and not _NOT_THE_SITES.search(tag):
            by_record[_record_of(tag)].append(tag)
    return [
        ((record,), NOTE([record], MEMORY_MS, *map(_bucket_of, batch)))
        for record, own in by_record.items()
        for batch in batches(own)
    ]


def ms_since_invalidation(executor: Executor, tags: Sequence[bytes]) -> Steps[int]:
    """Since the latest of these tags of one tenant was invalidated, as far as the record goes back."""
    record = _record_of(tags[0])
    commands: list[Command] = [((record,), (b"TIME",)), ((record,), (b"HMGET", record, *map(_bucket_of, tags)))]
    clock, times = checked((yield from executor.send(commands, PROTECTED_READ)))
    now_ms = int(clock[0]) * 1000 + int(clock[1]) // 1000
    return min([MEMORY_MS, *(now_ms - int(time) for time in times if time is not None)])
