"""One run: start a server and the workers, inject faults until the plan is met, and check the history."""

import random
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tests.support.postgres import any_postgres
from tests.support.relay import Relay
from tests.support.servers import eventually

from .checker import Verdict, check
from .faults import USER, Faults, make_server, url_of
from .fleet import Fleet, usage_of
from .history import Fault, Recorded
from .promises import Promises
from .subjects import SUBJECTS
from .witness import witnessing


@dataclass(frozen=True)
class Plan:
    subject: str = "resicache"
    operations: int = 1_000_000
    faults: int = 200
    seed: int = 1
    only: tuple = ()  # Names of faults; by default, all.
    durations: tuple = (0.15, 0.4, 1.3)  # The last outlasts both kinds of call's timeout.
    calm_s: float | None = None  # After each burst. By default, until every delivery is due, and beyond.
    options: dict = field(default_factory=dict)
    promises: Promises = field(default_factory=Promises)


class Sample(NamedTuple):
    seconds: float
    operations: int
    faults: int
    connections: int
    veterans: list


@dataclass
class Result:
    verdict: Verdict
    operations: int
    faults: list
    samples: list
    stuck: set
    crashes: list

    @property
    def passed(self):
        return not (self.verdict.violations or self.stuck or self.crashes)


def _shuffled_rounds(names, chance):
    while True:
        yield from chance.sample(names, len(names))


def _one_round(names, subject):
    if not subject.ours:  # It has no writers.
        return [name for name in names if not name.startswith("writer")]
    return [*names, "writer killed at random", "writer killed at random"]


def _inject(plan, server, relay, fleet, on_sample):
    chance = random.Random(plan.seed)  # The schedule's own: how much a fault draws depends on timing.
    faults = Faults(server, relay, fleet, random.Random(plan.seed)).by_name
    names = _shuffled_rounds(list(plan.only) or _one_round(faults, SUBJECTS[plan.subject]), chance)
    calm_s = plan.promises.outbox + plan.promises.staleness + 0.7 if plan.calm_s is None else plan.calm_s
    done, samples, start = [], [], time.monotonic()

    def unmet():
        return len(done) < plan.faults or fleet.operations() < plan.operations

    while unmet() and fleet.watch():
        # Bursts, so that faults also meet a recovery that is under way.
        for _ in range(min(chance.randint(2, 6), max(plan.faults - len(done), 0) or 6)):
            time.sleep(chance.uniform(0.05, 0.4))
            name, began = next(names), time.monotonic()
            fleet.faulty.value = True
            harm, inject = faults[name]
            inject(chance.choice(plan.durations))
            fleet.faulty.value = False
            done.append(Fault(name, began, time.monotonic(), harm))
        time.sleep(calm_s)
        fleet.contested.value = 0
        connections = sum(client["user"] == USER for client in server.client.client_list())
        usages = [usage_of(member.process.pid) for member in fleet.veterans]
        samples.append(Sample(time.monotonic() - start, fleet.operations(), len(done), connections, usages))
        on_sample(samples[-1])
    return done, samples


def run(plan, on_sample=lambda sample: None):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chaos-")))
        server, database = stack.enter_context(make_server()), stack.enter_context(any_postgres()).settings
        relay = stack.enter_context(Relay(server.port))
        fleet = Fleet(plan, url_of(relay.port), url_of(server.port), database, folder)
        try:
            eventually(lambda: all(any(m.board.operations) for m in fleet.members), 60, "every worker has begun")
            with witnessing(database, folder):
                faults, samples = _inject(plan, server, relay, fleet, on_sample)
        finally:
            fleet.stop()
        verdict = check(Recorded(folder), faults, fleet.deaths, fleet.exits, plan.promises)
    return Result(verdict, fleet.operations(), faults, samples, fleet.stuck, fleet.crashes)
