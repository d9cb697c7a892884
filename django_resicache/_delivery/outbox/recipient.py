"""Which Redis a row is for, since two sites may share the table and the alias's name.

A `LOCATION` can't say: one Redis may have two URLs, and two may both be at localhost. So each Redis keeps a random id,
and a row's own id starts with the one that its writer last saw. A writer that has never reached Redis can give only a
digest of its settings.

Neither proves that a row is somebody else's, since the id may have been evicted. So every row is delivered to every
Redis, but only its recipient deletes it. The others keep a receipt, so as to deliver it once.
"""

import re
import secrets
import socket
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from django.core.exceptions import ImproperlyConfigured
from django.utils.crypto import salted_hmac
from redis.exceptions import RedisError

from django_resicache._delivery.journal.pending import Failed, PendingInvalidation
from django_resicache._redis.executor import PROTECTED_WRITE, ask, batches
from django_resicache._redis.scripts import Script
from django_resicache._runtime.drivers import run
from django_resicache._runtime.process import Runtime
from django_resicache._store.names import MARKER, TAG

REDIS_ID = Script(__package__, "redis_id")
RECEIPTS = Script(__package__, "receipts")

KEEP_S = 7 * 24 * 3600  # A row waits this long for its recipient, which may be gone for good. Then anybody deletes it.
MOST_IDS = 8

_THIS_HOST = re.compile(r"localhost|127\.\d+\.\d+\.\d+|::1\b|unix:")


def outbox_key(runtime: Runtime, kind: bytes) -> bytes:
    """The name of one of the outbox's keys in Redis. Every tenant and key version shares it."""
    return runtime.names.data_tag("").replace(TAG, MARKER + kind + b":") + runtime.events.alias.encode()


class Recipient:
    """One runtime's Redis, as the rows know it. If Redis can't be asked, a row is only delivered more often."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._settings = _digest_of_settings(runtime)
        self._ids: tuple[str, ...] = ()  # Those that this process has seen, with the latest first.

    @property
    def address(self) -> str:
        """What the ids of this process's rows start with."""
        return f"{self._ids[0] if self._ids else ''}-{self._settings}-"

    def learn_id(self) -> None:
        """A Redis that has lost its id gets it back, so that the rows which name it are still its own."""
        key = outbox_key(self._runtime, b"outbox-id")
        offered = self._ids[0] if self._ids else secrets.token_hex(4)
        with suppress(RedisError):
            found = run(ask(self._runtime.topology, key, REDIS_ID([key], offered), PROTECTED_WRITE)).decode()
            self._ids = tuple(dict.fromkeys([found, *self._ids]))[:MOST_IDS]

    def owns(self, row_id: str) -> bool:
        """Whether the row may be deleted once it has been delivered here. Those of earlier releases name nobody."""
        if "-" not in row_id:
            return True
        redis_id, settings, *_ = row_id.split("-")
        return redis_id in self._ids if redis_id else settings == self._settings

    def to_deliver(self, row_id: str, row: list[PendingInvalidation]) -> list[PendingInvalidation]:
        """Where both signs point to another site, the row may cause misses here, but must end no session or lock."""
        if self.owns(row_id):
            return row
        redis_id, settings, *_ = row_id.split("-")
        is_anothers = redis_id and self._ids and settings != self._settings
        return [replace(pending, failed=Failed.SET) for pending in row] if is_anothers else row

    def find_receipts(self, row_ids: Collection[str]) -> set[str]:
        """Of these rows, those that are not its own and have been delivered here."""
        return self._receipts(b"find", row_ids)

    def note_receipts(self, row_ids: Collection[str]) -> None:
        self._receipts(b"note", row_ids)

    def _receipts(self, action: bytes, row_ids: Collection[str]) -> set[str]:
        key, found = outbox_key(self._runtime, b"outbox-receipts"), set[str]()
        with suppress(RedisError):
            for batch in batches([row_id for row_id in row_ids if not self.owns(row_id)]):
                command = RECEIPTS([key], action, int(time.time()), 2 * KEEP_S, *batch)
                found.update(map(bytes.decode, run(ask(self._runtime.topology, key, command, PROTECTED_WRITE))))
        return found


def _digest_of_settings(runtime: Runtime) -> str:
    """It is keyed by `SECRET_KEY`, which tells two projects apart, and hides a password in the URL."""
    location = " ".join(runtime.options.locations)
    host = socket.gethostname() if _THIS_HOST.search(location) else ""
    try:
        return salted_hmac("django_resicache.outbox", f"{host} {location}", algorithm="sha256").hexdigest()[:8]
    except ImproperlyConfigured:  # There is no `SECRET_KEY`.
        return ""
