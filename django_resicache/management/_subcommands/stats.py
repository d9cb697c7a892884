"""Show hits, loads, outages, tasks and backlogs, summed over all processes."""

import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from redis.exceptions import RedisError
from rich.console import Group
from rich.live import Live

from django_resicache._core import parsing
from django_resicache._core.events import CATALOGUE
from django_resicache._runtime.drivers import run as drive
from django_resicache._runtime.reporter import INTERVAL
from django_resicache._store import stats
from django_resicache.management._session import NARROW, Session, duration, plain
from django_resicache.models._write_behind.flushing import backlogs
from django_resicache.models._write_behind.queue import Depth

_ALWAYS = ("hit", "miss", "load", "merged", "fill_refused", "fallback")
_SHOWN_PROCESSES = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--watch", nargs="?", const=INTERVAL, type=parsing.deadline, metavar="SECONDS", help="keep refreshing"
    )
    parser.add_argument("--reset", action="store_true", help="start the counts from zero")


def run(session: Session, *, watch: float | None, reset: bool, **_: Any) -> None:
    runtime = session.runtime
    if not runtime.options.stats:
        raise runtime.options.error("the option STATS is off, so processes report nothing.")
    runtime.reporter.report()
    if reset:
        drive(stats.reset(runtime.topology, runtime.reporter.key))
    if watch is not None:
        _watch(session, watch)
    elif session.as_json:
        session.json(collect(session))
    else:
        session.show(_render(session, collect(session), None))


def collect(session: Session) -> dict[str, Any]:
    found = drive(stats.read(session.runtime.topology, session.runtime.reporter.key))
    counts = dict.fromkeys(CATALOGUE, 0) | found.counts
    return {
        "period": found.period,
        "hit_rate": counts["hit"] / reads if (reads := counts["hit"] + counts["miss"]) else None,
        "events": counts,
        "mean_seconds": {name: total / counts[name] for name, total in found.seconds.items() if counts.get(name)},
        "open_breakers": sum(state["open_breakers"] for state in found.processes.values()),
        "journal_depth": sum(state["journal_depth"] for state in found.processes.values()),
        "processes": found.processes,
        "write_behind": list(_backlogs(session)),
    }


def _backlogs(session: Session) -> Iterator[dict[str, Any]]:
    for backlog in backlogs(session.alias):
        try:
            depth = drive(backlog.queue.depth())._asdict()
        except RedisError:  # One shard that is away must not hide the other figures.
            depth = dict.fromkeys(Depth._fields)
        if any(figure != 0 for figure in depth.values()):
            yield {"model": backlog.table.model._meta.label, "database": backlog.database, **depth}


def _watch(session: Session, interval: float) -> None:
    def samples() -> Iterator[dict[str, Any]]:
        while True:
            try:
                yield collect(session)
            except RedisError as error:  # An incident is when it is being watched.
                yield {"error": str(error)}
            time.sleep(interval)

    before = None
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        show: Callable[[Any], None] = session.show
        if session.interactive:
            show = partial(stack.enter_context(Live(console=session.console, auto_refresh=False)).update, refresh=True)
        for sample in samples():
            if session.as_json:
                session.json(sample, indent=None)
            elif "error" in sample:
                show(plain(f"Redis failed: {sample['error']}", "red"))
            else:
                show(_render(session, sample, before))
                before = sample


def _render(session: Session, now: dict[str, Any], before: dict[str, Any] | None) -> Group:
    counts, means = now["events"], now["mean_seconds"]
    period = now["period"] - (before["period"] if before else 0)

    def rate(name: str) -> str | None:
        return (
            f"{(counts[name] - (before['events'].get(name, 0) if before else 0)) / period:,.1f}"
            if period >= (0.001 if before else INTERVAL)
            else None
        )

    def table(kind: str, mean: str, names: list[str]) -> Any:
        headings = [kind, "Count", "Per second", mean, "Meaning"]
        rows = [
            (name, f"{counts[name]:,}", rate(name), duration(means.get(name)), CATALOGUE[name][1]) for name in names
        ]
        kept = 5 if session.console.width >= NARROW else 4  # Wrapped meanings would push rows off the screen.
        return session.table(headings[:kept], [row[:kept] for row in rows], wrap=("Meaning",))

    shown = [name for name in CATALOGUE if counts[name] or name in _ALWAYS]
    tasks = [name for name in shown if name.startswith("task_")]
    hit_rate = "no reads" if now["hit_rate"] is None else f"hit rate {now['hit_rate']:.1%}"
    summary = (
        f'Cache "{session.alias}" over {duration(now["period"])}: {hit_rate}; processes {len(now["processes"])}, '
        f"open breakers {now['open_breakers']}, journal depth {now['journal_depth']}."
    )
    parts: list[Any] = [plain(summary), table("Event", "Mean time", [name for name in shown if name not in tasks])]
    if tasks:
        parts.append(table("Task", "Mean queue delay", tasks))
        if counts["task_published"] and not any(name in means for name in tasks):
            parts.append(plain("Tasks were published, but no worker has reported one. Run: resicache doctor", "yellow"))
    if now["write_behind"]:
        headings = ["Write-behind", "Database", "Pending rows", "In a batch", "Set aside"]
        parts.append(session.table(headings, [list(backlog.values()) for backlog in now["write_behind"]]))
    troubled = [
        (name, s["open_breakers"], s["journal_depth"], duration(s["silent_for"]))
        for name, s in now["processes"].items()
        if s["open_breakers"] or s["journal_depth"]
    ]
    if troubled:
        parts.append(
            session.table(["Process", "Open breakers", "Journal depth", "Last heard"], troubled[:_SHOWN_PROCESSES])
        )
    return Group(*parts)
