"""The first page: charts, where most time could be saved, what is waiting, and the doctor's quick checks."""

from typing import NamedTuple

from django.http import HttpResponse

from django_resicache._core.events import CATALOGUE
from django_resicache._ops.operations import doctor, outbox, stats
from django_resicache._ops.operations.servers import ServerState
from django_resicache._ops.operations.totals import of_rows
from django_resicache._ops.operations.wording import counted

from . import charts, formats, names, summary
from .visit import Visit

MOST_LEADERS = 5
_URGENCY = ("error", "warning", "skipped", "ok")
_TASK_TROUBLE = ("task_dropped", "task_publish_failed", "task_failed")


class Reading(NamedTuple):
    """A line under "Health"."""

    label: str
    status: doctor.Status
    text: str


def show(visit: Visit) -> HttpResponse:
    is_hour = visit.request.GET.get("period") == "hour"
    figures, totals = visit.figures(), _totals(visit)
    findings = visit.attempt(lambda: doctor.glance(visit.keyspace, visit.servers)) or []
    findings.sort(key=lambda finding: _URGENCY.index(finding.status))
    context: dict[str, object] = {}
    if figures:
        if is_hour:
            drawn = charts.of_points(figures.last_hour, since=figures.since)
        else:
            drawn = charts.of_points(figures.since_start, since=figures.since, whole=of_rows(figures.names))
        were_read = [one for one in figures.names if one.hits or one.misses]
        # A wrong value matters more than any time.
        leaders = sorted(were_read, key=lambda one: not one.changed)[:MOST_LEADERS]
        context = {
            "charts": drawn,
            "steps": list(zip(*(chart.bars for chart in drawn), strict=True))[::-1],
            "summary": summary.context(visit, figures, totals),
            "rows": [names.row(visit, one) for one in leaders],
        }
    return visit.render(
        "overview",
        "Cache overview",
        period="over the last hour" if is_hour else "over today and yesterday",
        periods=[
            ("Today and yesterday", visit.url("changelist"), not is_hour),
            ("Last hour", visit.url("changelist", period="hour"), is_hour),
        ],
        names_url=visit.url("names"),
        readings=_readings(visit, totals),
        totals=totals,
        counted_for=totals and formats.duration(totals.period_s),
        tasks=_tasks(totals) if totals else [],
        memory=[_memory(server) for server in visit.servers],
        findings=[finding for finding in findings if finding.status != "ok"],
        passed=[finding for finding in findings if finding.status == "ok"],
        **context,
    )


def _totals(visit: Visit) -> stats.Stats | None:
    if not (visit.servers and visit.holder_answers(visit.keyspace.runtime.reporter.key)):
        return None
    return visit.attempt(lambda: stats.collect(visit.keyspace, with_queues=visit.all_answer))


def _readings(visit: Visit, totals: stats.Stats | None) -> list[Reading]:
    if not visit.servers:
        return []
    if totals and totals.processes:
        breakers, journal = totals.open_breakers, totals.journal_depth
        changed, verified = totals.events["value_changed"], totals.events["verified"]
        readings = [
            _processes(totals),
            Reading("Breakers", "error" if breakers else "ok", f"{breakers:,} open" if breakers else "All closed"),
            Reading("Journal", "warning" if journal else "ok", f"{journal:,} undelivered" if journal else "Empty"),
        ]
        if changed or verified:
            text = f"{changed:,} changed with no invalidation" if changed else f"{counted(verified, 'hit')} verified"
            readings.append(Reading("Values", "warning" if changed else "ok", text))
    else:
        readings = [Reading(label, "skipped", "No reports") for label in ("Breakers", "Journal")]
    # The outbox needs no Redis, and matters most while that is away.
    readings += map(_outbox, totals.outbox if totals else outbox.sizes(visit.keyspace))
    if not (totals and visit.all_answer):
        return [*readings, Reading("Write-behind", "skipped", "Not known now")]
    return readings + (list(map(_queue, totals.write_behind)) or [Reading("Write-behind", "ok", "Nothing pending")])


def _processes(totals: stats.Stats) -> Reading:
    if totals.overdue:
        return Reading(
            "Processes", "warning", f"{totals.reporting:,} reporting, {totals.overdue:,} no longer heard from"
        )
    return Reading("Processes", "ok", f"{totals.reporting:,} reporting")


def _outbox(size: outbox.OutboxSize) -> Reading:
    if size.status != "ok":
        return Reading("Outbox", "warning", f"Database {size.database}: {size.status}")
    if not size.depth:
        return Reading("Outbox", "ok", f"Empty in {size.database}")
    text = f"{size.depth:,} in database {size.database}, the oldest for {formats.duration(size.age_s)}"
    return Reading("Outbox", "warning", text)


def _queue(queue: stats.QueueSize) -> Reading:
    pending, in_batch, failed = map(formats.count, (queue.pending, queue.in_batch, queue.failed))
    text = f"{queue.model} in {queue.database}: {pending} pending, {in_batch} in a batch, {failed} set aside"
    return Reading("Write-behind", "ok" if queue.failed == 0 else "warning", text)


def _tasks(totals: stats.Stats) -> list[tuple[str, str, bool]]:
    return [
        (meaning, formats.count(totals.events[event]), event in _TASK_TROUBLE)
        for event, (_, meaning) in CATALOGUE.items()
        if event.startswith("task_") and totals.events[event]
    ]


def _memory(server: ServerState) -> dict[str, str]:
    used, limit = server.used_bytes, server.limit_bytes
    if server.error:
        return {"name": server.name, "text": "Not answering" if server.is_silent else "It refuses us"}
    if used is None:
        return {"name": server.name, "text": "It refuses INFO"}
    if limit is None:
        return {"name": server.name, "text": f"{formats.size(used)}, with no limit"}
    text = f"{formats.size(used)} of {formats.size(limit)}"
    return {"name": server.name, "text": text, "width": formats.bar_width(used / limit)}
