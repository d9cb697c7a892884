"""The backends that can be checked: ours, django-redis, and ours with one safeguard patched out."""

from collections.abc import Callable
from dataclasses import dataclass

from django_resicache._delivery.journal import Journal
from django_resicache._delivery.server_check import Identities
from django_resicache._redis.checking import NO_CHECK
from django_resicache._redis.executor import ExecutorWrapper
from django_resicache._redis.tracking import Tracking
from django_resicache._runtime import process
from django_resicache._store import entries, marks, server_record

TRACK = ["chaos.Shelf", "chaos.Book", "chaos.Notice"]


def set_mark_lifetime(seconds):
    marks.LIFE_MS = server_record.QUIET_MS = int(seconds * 1000)


def _no_steps(*arguments, **options):
    yield from ()


class _WrongCompanions(ExecutorWrapper):
    def send(self, commands, mode):
        return self._executor.send(commands, mode)

    def companion(self, key, kind):
        return self._executor.companion(key, kind) + b"-unused"


def _remove_revocation():
    write = entries.write
    entries.write = lambda executor, *arguments: write(_WrongCompanions(executor), *arguments)


def _remove_journal():
    Journal.record = lambda self, *_: self._events.emit("journalled")


def _remove_marks():
    marks.leave = _no_steps


def _remove_outbox():
    process.Config.add_outbox = lambda self, runtime: None


def _remove_identity_check():
    Identities.new_check = lambda self, server: NO_CHECK


def _remove_quiet_time():
    server_record.QUIET_MS = 0


def _remove_announcements():
    Tracking._hear = lambda self, message: None


def _take_tokens_late():
    from django_resicache._tracking.recheck.rechecker import _Recheck  # It needs Django's settings.

    run = _Recheck._run

    def run_and_take_again(self, *arguments):
        is_same = run(self, *arguments)
        self._scope.tokens.clear()
        return is_same and self._take_tokens()

    _Recheck._run = run_and_take_again


@dataclass(frozen=True)
class Subject:
    ours: bool = True  # Otherwise it has no tags, bulk loads, `invalidate` or async calls of its own.
    patch: Callable[[], None] = lambda: None
    staleness: float = 0  # With one, it has the in-process tier, and this is its MAX_SILENCE.

    def alias(self, url, options):
        # A short timeout, or every caller would sit out each fault in its first exact call.
        common = {"SOCKET_TIMEOUT": 1, "SOCKET_CONNECT_TIMEOUT": 1}
        if not self.ours:
            return {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": url, "OPTIONS": common | options}
        own = {"EARLY_EXPIRATION": "sync", "STALE_IF_ERROR": 5, "TRACK": TRACK}
        if self.staleness:
            own["LOCAL"] = {"MAX_SILENCE": self.staleness}
        return {"BACKEND": "django_resicache.cache.ResiCache", "LOCATION": url, "OPTIONS": common | own | options}


SUBJECTS = {
    "resicache": Subject(),
    "local": Subject(staleness=1),  # With `LOCAL`, whose `MAX_SILENCE` is 1 s.
    "django-redis": Subject(ours=False),
    "no-revocation": Subject(patch=_remove_revocation),
    "no-journal": Subject(patch=_remove_journal),
    "no-marks": Subject(patch=_remove_marks),
    "no-outbox": Subject(patch=_remove_outbox),
    "no-identity": Subject(patch=_remove_identity_check),
    "no-quiet-time": Subject(patch=_remove_quiet_time),  # It stores as usual just after a failover.
    "late-tokens": Subject(patch=_take_tokens_late),  # A re-check takes its tokens after its queries.
    "local-deaf": Subject(patch=_remove_announcements, staleness=1),
}
