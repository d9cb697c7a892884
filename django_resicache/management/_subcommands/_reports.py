"""An entry's report, as `keys` and `inspect` print it."""

from argparse import ArgumentParser
from dataclasses import fields
from typing import Any

from django.template.defaultfilters import filesizeformat

from django_resicache._core.envelope import Undecodable
from django_resicache._operations import inspection
from django_resicache._runtime.drivers import run
from django_resicache.management._session import Session, duration, plain

_COLOURS = {"fresh": "green", "early window": "yellow", "grace": "yellow", "undecodable": "red", "invalidated": "red"}
_FIELDS = [field.name for field in fields(inspection.Report)]
LONGEST_VALUE = 2000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--value", action="store_true", help="also decode the value, which runs the serializer")
    parser.add_argument("--key-version", type=int, help="Django's key version, if not the alias's")
    parser.add_argument("--raw", action="store_true", help="the argument is as in Redis, with prefix and version")


def describe(session: Session, keys: list[bytes], with_value: bool) -> list[dict[str, Any]]:
    found = run(inspection.describe(session.runtime, keys))
    reports = [{name: getattr(report, name) for name in _FIELDS} for report in found]  # `asdict` copies, slowly.
    for key, report in zip(keys, reports, strict=True):
        report["key"] = session.masked(report["key"])
        report["tags"] = {session.masked(tag): state for tag, state in report["tags"].items()}
        if with_value:
            report["value"] = None
            try:
                if report["type"] == "string":
                    report["value"] = repr(run(inspection.value_of(session.runtime, key)))[:LONGEST_VALUE]
            except Undecodable:
                report["state"] = "undecodable"
    return reports


def cells(report: dict[str, Any]) -> dict[str, object]:
    exists = report["state"] != "missing"
    return {
        "Key": report["key"],
        "State": plain(report["state"], _COLOURS.get(report["state"], "")),
        "TTL": duration(report["ttl"]) or ("no expiry" if exists else None),
        "Size": size(report["size"]) if report["size"] is not None else report["type"] if exists else None,
        "Format": report["format_version"],
        "Value version": report["value_version"],
        "Load time": duration(report["load_time"]) if report["loaded"] else None,
        "Lease": report["lease"],
        "Task": "pending" if report["pending_task"] else None,
        **({"Value": report["value"]} if "value" in report else {}),
    }


def size(count: int) -> str:
    return filesizeformat(count).replace("\xa0", " ")
