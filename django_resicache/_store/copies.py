"""Each URL's list of its newest stored copies, so that an operator finds them without a scan.

It is only for people. No hit reads it, and no purge relies on it.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from django_resicache._core.load.ports import Listing
from django_resicache._core.steps import Steps
from django_resicache._redis import companions
from django_resicache._redis.executor import PRIMARY_READ, Command, Executor, checked
from django_resicache._redis.scripts import Script

COPIES = companions.declare("copies")
MOST_COPIES = 50
LONGEST_URL = 1000

LIST_COPY = Script(__package__, "list_copy")


class Copy(NamedTuple):
    """What a copy's key hides in its digests."""

    url: str
    language: str | None
    varies_on: Sequence[str]  # Items of the request, without their values.

    def listed_under(self, url_key: bytes) -> Listing:
        return Listing(url_key, json.dumps(self._replace(url=self.url[:LONGEST_URL])))


def adding(executor: Executor, listing: Listing, key: bytes, ttl_ms: int) -> Command:
    name = executor.companion(listing.owner, COPIES)
    return (listing.owner,), LIST_COPY([name], key, listing.description, ttl_ms, MOST_COPIES)


def read(executor: Executor, url_keys: Sequence[bytes]) -> Steps[dict[bytes, Copy]]:
    """By their keys, each URL's newest first. Some may have gone since."""
    commands: list[Command] = [((key,), (b"HGETALL", executor.companion(key, COPIES))) for key in url_keys]
    found = {}
    for reply in checked((yield from executor.send(commands, PRIMARY_READ))) if commands else ():
        fields = reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=True)
        listed = [(key, *value.split(b" ", 1)) for key, value in fields if key]
        for key, _, description in sorted(listed, key=lambda one: -int(one[1])):
            found[key] = Copy(*json.loads(description)[: len(Copy._fields)])  # A later release may add more.
    return found
