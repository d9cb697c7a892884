"""One alias's keys: how an operation finds them, and how it may show them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Protocol

from django.core.exceptions import ImproperlyConfigured

from django_resicache._aliases import engine_of
from django_resicache._backend.engine import Engine
from django_resicache._pages.keys import copies_of, url_key_of, url_tags
from django_resicache._runtime.drivers import run
from django_resicache._runtime.process import Runtime
from django_resicache._store import copies
from django_resicache._store.names import MARKER
from django_resicache._store.scanning import Scan

from . import inspection
from .masking import SessionIds


class Advance(Protocol):
    def __call__(self, count: int, /, now_at: str = "") -> None:
        """Is told how many more items are done, and the name of the next, if one item may take long."""


# Is given a long job's name and its number of items, if that is known, and is entered while the job runs.
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]


def no_progress(job: str, total: int | None) -> AbstractContextManager[Advance]:
    return nullcontext(lambda count, now_at="": None)


class Keyspace:
    """Finds an alias's keys, in batches so that memory stays flat.

    Args:
        alias: The name in CACHES. It is looked up on first use, so that `doctor` can report bad settings.
        unmask: Show the session ids in keys in full.
        progress: Follows scans and other long jobs.
    """

    def __init__(self, alias: str, *, unmask: bool = False, progress: Progress = no_progress) -> None:
        self.alias = alias
        self.progress = progress
        self.session_ids = SessionIds()
        self._unmask = unmask

    @property
    def engine(self) -> Engine:
        return engine_of(self.alias)

    @property
    def runtime(self) -> Runtime:
        return self.engine.runtime

    def masked(self, text: str) -> str:
        """A key or a tag as it may be shown."""
        return text if self._unmask else self.session_ids.mask(text)

    def final_key(self, given: str, version: int | None) -> bytes:
        """The name in Redis of a key as the site writes it; or, if only that exists, as a listing showed it."""
        names = [self.engine.names.key(given, version)]
        if version is None:
            with suppress(ImproperlyConfigured):
                names += filter(self.engine.everything().covers, [given.encode()])  # Never somebody else's key.
        for name, report in zip(names, run(inspection.describe(self.runtime, names)), strict=True):
            if report.is_in_use:
                return name
        return names[0]

    def scan(self, glob: bytes) -> Iterator[list[bytes]]:
        """Every key that matches."""
        scan = Scan(self.runtime.topology, glob)
        with self.progress("Scanning", None) as advance:
            while (names := run(scan.next())) is not None:
                advance(len(names))
                yield names

    def entries(self, *globs: bytes) -> Iterator[list[bytes]]:
        """The keys that match, without those that we add, such as leases and tags."""
        for glob in globs:
            for names in self.scan(glob):
                yield [name for name in names if MARKER not in name]

    def pages(self, url: str) -> Iterator[list[bytes]]:
        """The keys of all of a URL's stored copies, Django's own too. It scans."""
        return self.entries(*map(self.engine.names.pattern, copies_of(url)))

    def listed_copies(self, url: str) -> dict[bytes, copies.Copy]:
        """A URL's newest copies, by their keys, with no scan. Some may have gone since."""
        return run(copies.read(self.runtime.topology, [self.engine.names.key(tag) for tag in sorted(url_tags(url))]))

    def copies_among(self, names: Iterable[bytes]) -> dict[bytes, copies.Copy]:
        """What is listed for those of these keys that are pages, and for their URLs' other copies."""
        return run(copies.read(self.runtime.topology, list({key for name in names if (key := url_key_of(name))})))
