"""Show everything about one entry, or about the stored copies of a URL."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from django_resicache._ops.operations import listing, near_urls
from django_resicache._ops.operations.inspection import KeyReport
from django_resicache._ops.operations.wording import duration

from . import entry_reports
from .terminal import NOT_FOUND, Invocation

MOST_DEPENDENCIES_SHOWN = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("key", metavar="KEY_OR_URL", help="a key as the site passes it to the cache, a path or a URL")
    parser.add_argument("--url", action="store_true", help="it is a URL, even if a key has that name")
    entry_reports.add_arguments(parser)


def run(session: Invocation, *, key: str, url: bool, value: bool, key_version: int | None, raw: bool, **_: Any) -> None:
    found = listing.inspect(
        session.keyspace, key, is_url=url, key_version=key_version, raw=raw, with_value=value, may_scan=True
    )
    if session.as_json:
        items = [entry_reports.as_json(report, with_value=value) for report in found.reports]
        session.json(items if found.is_page else items[0])
    else:
        for report in found.reports:
            _show(session, report, with_value=value)
    if not found.exists:
        message = "There is no such page." if found.is_page else "There is no such entry."
        if found.near:
            message += f" {near_urls.sentence(session.keyspace, found.near)}"
        elif found.url and found.url.startswith("/"):
            message += " A page of Django's own cache_page needs the whole URL."
        raise CommandError(message, returncode=NOT_FOUND)


def _show(session: Invocation, report: KeyReport, *, with_value: bool) -> None:
    page = {"URL": report.url, "Language": report.language} if report.url else {}
    rows: list[tuple[str, object]] = [
        *(page | entry_reports.cells(report, with_value=with_value) | {"Key": report.key}).items(),
        ("Age", duration(report.age_s)),
        ("Timeout", duration(report.timeout_s)),
        ("Early window", duration(report.early_window_s or None)),
    ]
    for one in report.dependencies[:MOST_DEPENDENCIES_SHOWN]:
        rows.append(("Depends on", f"{one.label}: {'valid' if one.is_valid else 'invalidated'}"))
    if hidden := report.dependencies[MOST_DEPENDENCIES_SHOWN:]:
        rows.append(("More dependencies", f"{len(hidden)}; --json lists them"))
    if report.context:
        rows.append(("Varies on", ", ".join(report.context)))
    session.show(session.table(["", ""], rows))
