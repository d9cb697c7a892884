"""Show hits, loads, outages, tasks and backlogs, summed over all processes."""

import time
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, astuple
from functools import partial
from typing import Any

from redis.exceptions import RedisError
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table

from django_resicache._core import parsing
from django_resicache._core.events import CATALOGUE
from django_resicache._ops.operations import health, servers, stats
from django_resicache._ops.operations.health import Health
from django_resicache._ops.operations.stats import Stats
from django_resicache._ops.operations.wording import duration
from django_resicache._runtime.reporter import INTERVAL_S

from .headline import Headline
from .terminal import NARROW, Invocation, plain

_ALWAYS = ("hit", "miss", "load", "merged", "fill_refused", "fallback")
_SHOWN_PROCESSES = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--watch", nargs="?", const=INTERVAL_S, type=parsing.deadline, metavar="SECONDS", help="keep refreshing"
    )
    parser.add_argument("--reset", action="store_true", help="start the counts from zero")


def run(session: Invocation, *, watch: float | None, reset: bool, **_: Any) -> None:
    stats.report_own_counts(session.keyspace)
    if reset:
        stats.reset(session.keyspace)
    if watch is not None:
        _watch(session, interval_s=watch)
        return
    now, redis, headline = _collect(session)
    if session.as_json:
        session.json(_as_json(now, redis) | headline.as_json())
    else:
        session.show(_render(session, now, redis, headline, before=None))


def _collect(session: Invocation) -> tuple[Stats, Health, Headline]:
    return stats.collect(session.keyspace), health.of(servers.probe(session.keyspace)), Headline(session.keyspace)


def _watch(session: Invocation, interval_s: float) -> None:
    before = None
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        show: Callable[[RenderableType], None] = session.show
        if session.interactive:
            show = partial(stack.enter_context(Live(console=session.console, auto_refresh=False)).update, refresh=True)
        while True:
            try:
                now, redis, headline = _collect(session)
            except RedisError as error:  # People watch during an incident, so keep going.
                if session.as_json:
                    session.json({"error": str(error)}, indent=None)
                else:
                    show(plain(f"Redis failed: {error}", "red"))
            else:
                if session.as_json:
                    session.json(_as_json(now, redis) | headline.as_json(), indent=None)
                else:
                    show(_render(session, now, redis, headline, before))
                before = now
            time.sleep(interval_s)


def _as_json(now: Stats, redis: Health) -> dict[str, object]:
    return {
        "is_storing": redis.is_storing,
        "faults": [fault.text for fault in redis.faults],
        "age": now.age_s,
        "period": now.period_s,
        "hit_rate": now.hit_rate,
        "events": now.events,
        "mean_seconds": now.mean_s,
        "open_breakers": now.open_breakers,
        "journal_depth": now.journal_depth,
        "processes": {
            name: {
                "open_breakers": state.open_breakers,
                "journal_depth": state.journal_depth,
                "silent_for": state.silent_for_s,
                "is_overdue": state.is_overdue,
            }
            for name, state in now.processes.items()
        },
        "write_behind": [asdict(queue) for queue in now.write_behind],
        "outbox": [
            {"database": size.database, "status": size.status, "depth": size.depth, "age": size.age_s}
            for size in now.outbox
        ],
    }


def _rate(event: str, now: Stats, before: Stats | None) -> str | None:
    """Events a second, since `before` or since counting began. None if that is too short a time to tell."""
    count, period_s, shortest_s = now.events[event], now.period_s, INTERVAL_S
    if before:
        count -= before.events.get(event, 0)
        period_s -= before.period_s
        shortest_s = 0.001
    return f"{count / period_s:,.1f}" if period_s >= shortest_s else None


def _render(session: Invocation, now: Stats, redis: Health, headline: Headline, before: Stats | None) -> Group:
    counts, means = now.events, now.mean_s

    def table(kind: str, mean: str, names: list[str]) -> Table:
        headings = [kind, "Count", "Per second", mean, "Meaning"]
        rows = [
            (name, f"{counts[name]:,}", _rate(name, now, before), duration(means.get(name)), CATALOGUE[name][1])
            for name in names
        ]
        kept = 5 if session.console.width >= NARROW else 4  # Wrapped meanings would push rows off the screen.
        return session.table(headings[:kept], [row[:kept] for row in rows], wrap=("Meaning",))

    shown = [name for name in CATALOGUE if counts[name] or name in _ALWAYS]
    tasks = [name for name in shown if name.startswith("task_")]
    hit_rate = "no keys read" if now.hit_rate is None else f"{now.hit_rate:.1%} of all keys read were found"
    summary = (
        f'Cache "{session.keyspace.alias}" over {duration(now.period_s)}: {hit_rate}; processes {now.reporting}, '
        f"open breakers {now.open_breakers}, journal depth {now.journal_depth}."
    )
    parts: list[RenderableType] = [
        plain(f"{redis.summary} {health.age_of_figures(now.age_s)}", "green" if redis.is_storing else "red"),
        *(plain(f"{fault.text} {fault.remedy}", "red") for fault in redis.faults),
        *map(plain, headline.lines()),
        plain(summary),
        table("Event", "Mean time", [name for name in shown if name not in tasks]),
    ]
    if tasks:
        parts.append(table("Task", "Mean queue delay", tasks))
        if counts["task_published"] and not any(name in means for name in tasks):
            parts.append(plain("Tasks were published, but no worker has reported one. Run: resicache doctor", "yellow"))
    if now.write_behind:
        headings = ["Write-behind", "Database", "Pending rows", "In a batch", "Set aside"]
        parts.append(session.table(headings, [astuple(queue) for queue in now.write_behind]))
    if now.outbox:
        sizes = [(size.database, size.status, size.depth, duration(size.age_s or None)) for size in now.outbox]
        parts.append(session.table(["Outbox", "Status", "Depth", "Oldest"], sizes))
    troubled = [
        (name, state.open_breakers, state.journal_depth, duration(state.silent_for_s))
        for name, state in now.processes.items()
        if state.open_breakers or state.journal_depth or state.is_overdue
    ]
    if troubled:
        parts.append(
            session.table(["Process", "Open breakers", "Journal depth", "Last heard"], troubled[:_SHOWN_PROCESSES])
        )
    return Group(*parts)
