"""Listing entries, and inspecting one entry or one page. Session ids in the reports are masked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from django_resicache._core.envelope import Undecodable
from django_resicache._runtime.drivers import run
from django_resicache._store.copies import MOST_COPIES, Copy

from . import inspection, labels, near_urls, pasted_urls
from .entry_tags import Wording
from .inspection import KeyReport
from .keyspace import Keyspace
from .near_urls import NearUrl
from .url_views import match_of

LONGEST_VALUE = 2000


@dataclass(frozen=True, slots=True)
class Inspected:
    """An entry has one report, even if it is missing. A page has one for each of its newest 50 stored copies."""

    reports: list[KeyReport]
    exists: bool
    url: str | None = None  # A page's, as it was understood. It is not masked.
    near: list[NearUrl] = field(default_factory=list)  # For a page with no copy.

    @property
    def is_page(self) -> bool:
        return self.url is not None


def matching(
    keyspace: Keyspace, pattern: str, *, key_version: int | None = None, raw: bool = False, with_value: bool = False
) -> Iterator[KeyReport]:
    """Report on the entries that match a glob, as the scan finds them.

    Args:
        key_version: Django's key version, if not the alias's.
        raw: The pattern is for names as they are in Redis, with prefix and version.
        with_value: Also decode each value, which runs the serializer.
    """
    glob = pattern.encode() if raw else keyspace.engine.names.pattern(pattern, key_version)
    for names in keyspace.entries(glob):
        for report in _describe(keyspace, names, keyspace.copies_among(names), with_value=with_value):
            if report.state != "missing":
                yield report


def inspect(
    keyspace: Keyspace,
    key: str,
    *,
    is_url: bool = False,
    key_version: int | None = None,
    raw: bool = False,
    with_value: bool = False,
    may_scan: bool = False,
) -> Inspected:
    """Report on a key. If there is none, and it may be a URL, report on that page's copies.

    `is_url` takes it for a URL in any case. `may_scan` also finds copies that are not listed, such as those of Django's
    own `cache_page`, in a time that grows with the number of keys. The other arguments are those of `matching`.

    Raises:
        ValueError: It is to be a URL, but can't be read as one.
    """
    name = key.encode() if raw else keyspace.final_key(key, key_version)
    (report,) = _describe(keyspace, [name], keyspace.copies_among([name]), with_value=with_value)
    if is_url or (not report.is_in_use and _may_be_url(key)):
        url = pasted_urls.parse(key)
        copies = copies_at(keyspace, url, with_value=with_value, may_scan=may_scan)
        return Inspected(copies, bool(copies), url, near=[] if copies else near_urls.find(keyspace, url))
    return Inspected([report], exists=report.is_in_use)


def _may_be_url(text: str) -> bool:
    """A bare word such as "about" counts if the site has that URL. Text such as "report:2024/05" is taken for a key."""
    if pasted_urls.is_surely_url(text):
        return True
    try:
        url = pasted_urls.parse(text)
    except ValueError:
        return False
    path = url.partition("?")[0]
    if not path.startswith("/"):  # It has a host.
        return True
    return ":" not in path and ("/" in path[1:] or any(map(match_of, (path, f"{path}/"))))


def stored_under(keyspace: Keyspace, name: bytes) -> list[KeyReport]:
    """The entry with this name in Redis, if there is one."""
    reports = _describe(keyspace, [name], keyspace.copies_among([name]), with_value=False)
    return [report for report in reports if report.state != "missing"]


def copies_at(keyspace: Keyspace, url: str, *, with_value: bool = False, may_scan: bool = False) -> list[KeyReport]:
    """A URL's stored copies on all hosts, the newest first."""
    listed = keyspace.listed_copies(url)

    def stored(names: Sequence[bytes]) -> list[KeyReport]:
        reports = _describe(keyspace, names, listed, with_value=with_value)
        return [report for report in reports if report.state != "missing"]

    found = stored(list(listed))
    if may_scan and not (found and url.startswith("/")):  # Django's own are found only by the whole URL.
        unlisted = (name for name in chain.from_iterable(keyspace.pages(url)) if name not in listed)
        found += stored(list(islice(unlisted, MOST_COPIES)))
    return found[:MOST_COPIES]


def _describe(
    keyspace: Keyspace, names: Sequence[bytes], listed: Mapping[bytes, Copy], *, with_value: bool
) -> list[KeyReport]:
    reports, wording = run(inspection.describe(keyspace.runtime, names)), Wording()
    for name, report in zip(names, reports, strict=True):
        if copy := listed.get(name):
            report.url, report.language = keyspace.masked(copy.url), copy.language
            items = {keyspace.masked(labels.of_item(item)) for item in copy.varies_on}
            report.context = sorted({*report.context, *items})
        report.key = keyspace.masked(report.key)
        report.tags = {keyspace.masked(tag): state for tag, state in report.tags.items()}
        report.dependencies = wording.dependencies(report.tags) if report.tags else []
        if with_value and report.type == "string":
            try:
                report.value = repr(run(inspection.value_of(keyspace.runtime, name)))[:LONGEST_VALUE]
            except Undecodable:
                report.state = "undecodable"
    return reports
