"""When writes ended which tags, as the writers' processes have reported it. Only the dashboard's causes rest on it.

It is one hash with a field for each bucket of tags. A tag takes its bucket over from any other, which bounds the hash.
A field holds the tag's digest, and then its latest spans, each as ";first last host row" with times in microseconds.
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
MOST_SPANS = 32  # For one tag.
OPEN_FOR_S = 15  # So long may a miss wait for its write. Every writer has reported by then, unless it was killed.


class Span(NamedTuple):
    """One write to a tag, or several in quick succession, by their host's clock."""

    first_s: float
    last_s: float
    host: str
    row: str  # The last one's keyed columns that hold numbers, such as "id=7,shelf_id=2". Empty if they are not known.


def _digest(tag: bytes) -> str:
    return hashlib.blake2b(tag, digest_size=8).hexdigest()


def _bucket(digest: str) -> int:
    return int(digest, 16) % BUCKETS


def add(executor: Executor, key: bytes, written: Mapping[bytes, Sequence[Span]]) -> Steps[None]:
    for batch in batches(list(written)):
        args: list[str | int] = [KEPT_FOR_MS, MOST_SPANS, 2 * OPEN_FOR_S * 10**6]
        for tag in batch:
            digest = _digest(tag)
            spans = (f";{first * 1e6:.0f} {last * 1e6:.0f} {host} {row}" for first, last, host, row in written[tag])
            args += _bucket(digest), digest, "".join(spans)
        yield from ask(executor, key, NOTE([key], *args), PROTECTED_WRITE)


def read(executor: Executor, key: bytes, tags: Sequence[bytes]) -> Steps[dict[bytes, list[Span]]]:
    """For those of the tags that have a record. The latest span is first."""
    found = {}
    for batch in batches(tags):
        digests = [_digest(tag) for tag in batch]
        values = yield from ask(executor, key, (b"HMGET", key, *map(_bucket, digests)), PROTECTED_READ)
        for tag, digest, value in zip(batch, digests, values, strict=True):
            if value and value.startswith(digest.encode()):
                spans = (span.split(" ") for span in value.decode().split(";")[1:])
                found[tag] = [Span(int(first) / 1e6, int(last) / 1e6, host, row) for first, last, host, row in spans]
    return found
