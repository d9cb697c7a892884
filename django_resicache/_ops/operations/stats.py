"""Hits, loads, outages, tasks and backlogs, summed over all of an alias's processes."""

from collections.abc import Iterator
from dataclasses import dataclass

from redis.exceptions import RedisError

from django_resicache._core.events import CATALOGUE
from django_resicache._models.write_behind.flushing import backlogs
from django_resicache._runtime.drivers import run
from django_resicache._store import stats

from . import outbox, processes
from .keyspace import Keyspace


@dataclass(frozen=True, slots=True)
class ProcessState:
    open_breakers: int
    journal_depth: int
    silent_for_s: float

    @property
    def is_overdue(self) -> bool:
        """It has been killed, is stuck, or can't write to Redis."""
        return self.silent_for_s > processes.OVERDUE_AFTER_S


@dataclass(frozen=True, slots=True)
class QueueSize:
    """The rows in one write-behind queue. The counts are None if its server is away."""

    model: str
    database: str
    pending: int | None = None
    in_batch: int | None = None
    failed: int | None = None


@dataclass(frozen=True, slots=True)
class Stats:
    """`events` counts each event over `period_s`. `mean_s` has the mean duration of those that are timed."""

    period_s: float
    events: dict[str, int]
    mean_s: dict[str, float]
    processes: dict[str, ProcessState]
    write_behind: list[QueueSize]
    outbox: list[outbox.OutboxSize]
    age_s: float | None  # Since any process reported.

    @property
    def reporting(self) -> int:
        return sum(not state.is_overdue for state in self.processes.values())

    @property
    def overdue(self) -> int:
        return len(self.processes) - self.reporting

    @property
    def hit_rate(self) -> float | None:
        reads = self.events["hit"] + self.events["miss"]
        return self.events["hit"] / reads if reads else None

    @property
    def open_breakers(self) -> int:
        return sum(state.open_breakers for state in self.processes.values())

    @property
    def journal_depth(self) -> int:
        return sum(state.journal_depth for state in self.processes.values())


def report_own_counts(keyspace: Keyspace) -> None:
    """Send this process's counts now, so that `collect` includes them. Raises ImproperlyConfigured if STATS is off."""
    runtime = keyspace.runtime
    if not runtime.options.stats:
        raise runtime.options.error("the option STATS is off, so processes report nothing.")
    runtime.reporter.report()


def report_from_request(keyspace: Keyspace) -> None:
    """As `report_own_counts`, unless a KEY_FUNCTION could file the whole process's counts under the current tenant."""
    if keyspace.engine.names.common_start():
        keyspace.runtime.reporter.report()


def reset(keyspace: Keyspace) -> None:
    """Start the counts from zero."""
    runtime = keyspace.runtime
    for key in (runtime.reporter.key, runtime.reporter.figures_key, runtime.reporter.lately_key):
        run(stats.reset(runtime.topology, key))


def age_of_figures_s(keyspace: Keyspace) -> float | None:
    return run(stats.read(keyspace.runtime.topology, keyspace.runtime.reporter.key)).age_s


def collect(keyspace: Keyspace, *, with_queues: bool = True) -> Stats:
    """Read what the processes have reported. The write-behind queues may be on other servers than that."""
    totals = run(stats.read(keyspace.runtime.topology, keyspace.runtime.reporter.key))
    counts = dict.fromkeys(CATALOGUE, 0) | totals.counts
    return Stats(
        period_s=totals.period,
        events=counts,
        mean_s={name: total_s / counts[name] for name, total_s in totals.seconds.items() if counts.get(name)},
        processes={
            name: ProcessState(state["open_breakers"], state["journal_depth"], silent_for_s=state["silent_for"])
            for name, state in processes.without_exited(totals.processes).items()
        },
        write_behind=list(_queue_sizes(keyspace.alias)) if with_queues else [],
        outbox=outbox.sizes(keyspace),
        age_s=totals.age_s,
    )


def _queue_sizes(alias: str) -> Iterator[QueueSize]:
    """Empty queues are left out."""
    for backlog in backlogs(alias):
        model = backlog.table.model._meta.label
        try:
            depth = run(backlog.queue.depth())
        except RedisError:  # One shard that is away must not hide the other numbers.
            yield QueueSize(model, backlog.database)
            continue
        if any(depth):
            yield QueueSize(
                model, backlog.database, pending=depth.pending, in_batch=depth.in_batch, failed=depth.failed
            )
