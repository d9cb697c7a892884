"""Show everything about one entry."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from django_resicache.management._session import NOT_FOUND, Session, duration

from . import _reports


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("key", help="a key as the site passes it to the cache")
    _reports.add_arguments(parser)


def run(session: Session, *, key: str, value: bool, key_version: int | None, raw: bool, **_: Any) -> None:
    # A key copied from `keys` already has its prefix and version.
    names = [key.encode()] if raw else [session.calls.names.key(key, key_version), key.encode()]
    reports = _reports.describe(session, names, value)
    report = next((report for report in reports if report["state"] != "missing" or report["lease"]), reports[0])
    if session.as_json:
        session.json(report)
    else:
        show(session, report)
    if report["state"] == "missing" and not report["lease"]:
        raise CommandError("There is no such entry.", returncode=NOT_FOUND)


def show(session: Session, report: dict[str, Any]) -> None:
    rows = [
        *_reports.cells(report).items(),
        ("Timeout", duration(report["timeout"])),
        ("Early window", duration(report["early_window"] or None)),
        *((f"Tag {tag}", state) for tag, state in report["tags"].items()),
    ]
    session.show(session.table(["", ""], rows))
