"""Listing entries, and inspecting one entry or one page. Session ids in the reports are masked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from django_resicache._core.envelope import Undecodable
from django_resicache._operations import inspection
from django_resicache._operations.inspection import Report
from django_resicache._operations.keyspace import Keyspace
from django_resicache._runtime.drivers import run

LONGEST_VALUE = 2000
MOST_COPIES = 50


@dataclass(frozen=True, slots=True)
class Inspected:
    """An entry has one report, even if it is missing. A page has one for each stored copy."""

    reports: list[Report]
    is_page: bool
    exists: bool


def matching(
    keyspace: Keyspace, pattern: str, *, key_version: int | None = None, raw: bool = False, with_value: bool = False
) -> Iterator[Report]:
    """Report on the entries that match a glob, as the scan finds them.

    Args:
        key_version: Django's key version, if not the alias's.
        raw: The pattern is for names as they are in Redis, with prefix and version.
        with_value: Also decode each value, which runs the serializer.
    """
    glob = pattern.encode() if raw else keyspace.engine.names.pattern(pattern, key_version)
    for names in keyspace.entries(glob):
        for report in _describe(keyspace, names, with_value=with_value):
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
) -> Inspected:
    """Report on a key. If there is none, and it looks like a URL, report on that page's copies.

    `is_url` takes it for a URL in any case. The other arguments are those of `matching`.
    """
    name = key.encode() if raw else keyspace.final_key(key, key_version)
    (report,) = _describe(keyspace, [name], with_value=with_value)
    if is_url or (not report.is_in_use and key.startswith(("/", "http://", "https://"))):
        copies = list(islice(chain.from_iterable(keyspace.pages(key)), MOST_COPIES))
        return Inspected(_describe(keyspace, copies, with_value=with_value), is_page=True, exists=bool(copies))
    return Inspected([report], is_page=False, exists=report.is_in_use)


def _describe(keyspace: Keyspace, names: Sequence[bytes], *, with_value: bool) -> list[Report]:
    reports = run(inspection.describe(keyspace.runtime, names))
    for name, report in zip(names, reports, strict=True):
        report.key = keyspace.masked(report.key)
        report.tags = {keyspace.masked(tag): state for tag, state in report.tags.items()}
        if with_value and report.type == "string":
            try:
                report.value = repr(run(inspection.value_of(keyspace.runtime, name)))[:LONGEST_VALUE]
            except Undecodable:
                report.state = "undecodable"
    return reports
