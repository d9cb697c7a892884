"""Show everything about one entry, or about the stored copies of a URL."""

from argparse import ArgumentParser
from itertools import chain, islice
from typing import Any

from django.core.management import CommandError

from django_resicache.management._session import NOT_FOUND, Session, duration

from . import _reports

MOST_COPIES = 50


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("key", metavar="KEY_OR_URL", help="a key as the site passes it to the cache, a path or a URL")
    parser.add_argument("--url", action="store_true", help="it is a URL, even if a key has that name")
    _reports.add_arguments(parser)


def run(session: Session, *, key: str, url: bool, value: bool, key_version: int | None, raw: bool, **_: Any) -> None:
    name = key.encode() if raw else session.final_key(key, key_version)
    (report,) = reports = _reports.describe(session, [name], value)
    exists = report["state"] != "missing" or report["lease"]
    if is_url := url or (not exists and key.startswith(("/", "http://", "https://"))):
        copies = chain.from_iterable(session.pages(key))
        exists = reports = _reports.describe(session, list(islice(copies, MOST_COPIES)), value)
    if session.as_json:
        session.json(reports if is_url else report)
    else:
        for report in reports:
            show(session, report)
    if not exists:
        whole_url = " A page of Django's own cache_page needs the whole URL." * (is_url and key.startswith("/"))
        raise CommandError(f"There is no such {'page' if is_url else 'entry'}.{whole_url}", returncode=NOT_FOUND)


def show(session: Session, report: dict[str, Any]) -> None:
    rows = [
        *_reports.cells(report).items(),
        ("Age", duration(report["timeout"] - report["ttl"]) if report["timeout"] and report["ttl"] else None),
        ("Timeout", duration(report["timeout"])),
        ("Early window", duration(report["early_window"] or None)),
        *((f"Tag {tag}", state) for tag, state in report["tags"].items()),
    ]
    session.show(session.table(["", ""], rows))
