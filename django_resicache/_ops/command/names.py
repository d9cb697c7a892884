"""Show what each view, fragment, function and model has cost and saved, with advice."""

from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

from django.core.management import CommandError

from django_resicache._core import parsing
from django_resicache._core.parsing import did_you_mean
from django_resicache._ops.operations import figures, health, servers, stats
from django_resicache._ops.operations.figures import Named
from django_resicache._ops.operations.wording import counted, duration

from .entry_reports import size
from .terminal import NARROW, NOT_FOUND, Invocation

TABLE_ROWS = 30
_ONLY_IF_WIDE = ("Hits", "Misses", "Load time", "Saved", "Size")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="show the details of those whose name contains this")
    parser.add_argument("--limit", type=parsing.count, help=f"stop after so many (a table's default: {TABLE_ROWS})")


def run(session: Invocation, *, name: str | None, limit: int | None, **_: Any) -> None:
    stats.report_own_counts(session.keyspace)
    found = figures.collect(session.keyspace)
    state = health.of(servers.probe(session.keyspace))
    if not state.is_storing:
        names = [one if one.changed else replace(one, advice=health.NO_ADVICE) for one in found.names]
        found = replace(found, names=names)
    matching = [one for one in found.names if (name or "").lower() in f"{one.kind} {one.name}".lower()]
    if name and not matching:
        hint = did_you_mean(name, [one.name for one in found.names])
        raise CommandError(f"No name contains {name!r}.{hint}", returncode=NOT_FOUND)
    if session.as_json:
        rows = [asdict(one, dict_factory=_with_dates_as_text) for one in matching[:limit]]
        session.json(asdict(found, dict_factory=_with_dates_as_text) | {"names": rows})
        return
    if not matching:
        session.say("No cached view, fragment, function or model has been reported since yesterday.")
        return
    shown = matching[: limit or TABLE_ROWS]
    session.say(f"Since {found.since:%Y-%m-%d %H:%M} UTC, led by where most time could still be saved.")
    if name:
        for one in shown:
            session.show(session.table(["", ""], [*_cells(one).items(), *_details(one)]))
    else:
        _show_table(session, shown)
    if len(shown) < len(matching):
        session.say(f"{len(matching) - len(shown)} more not shown. Use --limit or --json.")


def _with_dates_as_text(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value.isoformat() if isinstance(value, datetime) else value for name, value in fields}


def _show_table(session: Invocation, names: list[Named]) -> None:
    rows = [_cells(one) for one in names]
    headings = [heading for heading in rows[0] if session.console.width >= NARROW or heading not in _ONLY_IF_WIDE]
    cells = [[row[heading] for heading in headings] for row in rows]
    session.show(session.table(headings, cells, wrap=("Name", "Advice")))


def _cells(one: Named) -> dict[str, object]:
    return {
        "Name": f"{one.kind} {one.name}",
        "Hits": f"{one.hits:,}",
        "Misses": f"{one.misses:,}",
        "Hit rate": None if one.hit_rate is None else f"{one.hit_rate:.0%}",
        "Load time": duration(one.mean_load_s),
        "Saved": duration(one.saved_s or None),
        "Could save": duration(one.could_save_s or None),
        "Size": None if one.mean_size is None else size(one.mean_size),
        "Advice": one.advice,
    }


def _details(one: Named) -> Iterator[tuple[str, str]]:
    for refusal in one.not_stored:
        yield "Not stored", f"{counted(refusal.count, 'time')}: {refusal.text}. {refusal.remedy}".strip()
    for variation in one.varies_on:
        yield "Varies on", f"{variation.item}, read at {variation.read_at}" if variation.read_at else variation.item
    for label in one.depends_on:
        yield "Depends on", label
    for source in one.invalidated_by:
        row = f" by the row {source.row}" if source.row else ""
        latest = f", last{row} at {source.written_at:%Y-%m-%d %H:%M:%S} UTC" if source.written_at else ""
        yield "Invalidated by", f"{source.label}, {counted(source.count, 'time')}{latest}"
    if one.uncached:
        yield "Never cached", f"{counted(one.uncached, 'call')}, on purpose"
    if one.rechecked:
        yield "Re-checked", counted(one.rechecked, "hit")
    if one.verified:
        yield "Verified", counted(one.verified, "hit")
    for place in one.changed:
        yield "Changed unseen", f"at {place.label}, {counted(place.count, 'time')}"
