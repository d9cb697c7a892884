"""Checks of the settings, the servers, the user's rights, the broker and a worker. Each finding says what to do."""

import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from django.core.exceptions import ImproperlyConfigured
from django.db import router
from redis.exceptions import RedisError

from django_resicache._backend import loads
from django_resicache._backend.arguments import ExactCalls
from django_resicache._backend.requests import LoadRequest
from django_resicache._core import extensions, manual
from django_resicache._core.envelope import LOADED, Entry, new_token, pack, unpack
from django_resicache._core.load.reasons import Reason, remedy
from django_resicache._models.bloom import upkeep
from django_resicache._models.cached_models import registry
from django_resicache._models.write_behind.deferring import eviction_problem
from django_resicache._models.write_behind.flushing import backlogs
from django_resicache._redis.errors import is_misconfiguration
from django_resicache._redis.executor import PRIMARY_READ, PROTECTED_READ, Mode, ask
from django_resicache._redis.refusals import refusal_in
from django_resicache._redis.scripts import Script
from django_resicache._redis.server import Server
from django_resicache._runtime.celery.broker import Broker
from django_resicache._runtime.celery.publisher import publish_shortening
from django_resicache._runtime.drivers import run
from django_resicache._runtime.reporter import tracking_of
from django_resicache._store import entries, stats
from django_resicache.checks import check_alias

from . import budget, health, outbox, processes
from .keyspace import Keyspace
from .servers import ServerState, check_pong, state_of
from .wording import counted, duration

TRY_CLOCK = Script("django_resicache._store", "try_clock")

OLDEST_VERSION = (6, 0)
SLOW_PING_S = 0.005
PINGS = 20
MOST_NAMED = 5
OVERDUE_OUTBOX_S = 5
_PROBE_GRACE_MS = 30_000  # The TTL that the worker is asked to set.
_CLOCK_ADVICE = f"Grant +time. If a managed service refuses it, see Managed services in {manual.TOPOLOGIES}"

Status = Literal["ok", "warning", "error", "skipped"]


class Finding(NamedTuple):
    """What one check found, and what to do about it."""

    check: str
    status: Status
    found: str
    advice: str = ""


class Diagnosis(NamedTuple):
    """`stopped_by` says why the later checks could not run, if they couldn't."""

    findings: list[Finding]
    stopped_by: Literal["unreachable", "misconfigured"] | None

    @property
    def has_errors(self) -> bool:
        return any(finding.status == "error" for finding in self.findings)


def diagnose(keyspace: Keyspace, *, worker_timeout_s: float) -> Diagnosis:
    """Run the checks. They write and remove a few keys of their own, and publish one task.

    An outage or a bad setting is a finding, not an exception. `worker_timeout_s` bounds the wait for a worker.
    """
    findings: list[Finding] = []
    try:
        findings += _settings(keyspace)
        findings += _outbox(keyspace)  # Before Redis, since it matters most while that is away.
        servers = run(keyspace.runtime.topology.primaries(PRIMARY_READ))
        for server in dict.fromkeys([*servers, *keyspace.runtime.topology.servers()]):
            findings += _server(keyspace, server, is_primary=server in servers)
        if any(finding.check == "connection" and finding.status == "error" for finding in findings):
            return Diagnosis(findings, stopped_by="unreachable")
        rights = list(_rights(keyspace))
        findings += rights
        if rights[0].status == "ok":  # The rest would only fail for the same reason.
            findings += _tracking(keyspace)
            findings += _page_budget(keyspace)
            findings += _models(keyspace)
            findings += _worker(keyspace, worker_timeout_s)
    except ImproperlyConfigured as error:
        if not any(finding.status == "error" for finding in findings):
            findings.append(Finding("settings", "error", str(error), f"The options are listed in {manual.OPTIONS}"))
        return Diagnosis(findings, stopped_by="misconfigured")
    except RedisError as error:
        findings.append(_failure("connection", error))
        return Diagnosis(findings, stopped_by="misconfigured" if is_misconfiguration(error) else "unreachable")
    return Diagnosis(findings, stopped_by=None)


def glance(keyspace: Keyspace, states: Sequence[ServerState]) -> list[Finding]:
    """The checks that store nothing, and wait for no worker. `states` is from `servers.probe`."""
    findings = list(_settings(keyspace))
    if not states:  # The settings are too wrong to name a server.
        return findings
    findings += _outbox(keyspace)
    for state in states:
        findings.append(_storing(state))
        if not state.error:
            findings += _configuration(keyspace, state.name, state.info)
    if not any(state.error or state.write_error for state in states):
        findings += _clock(keyspace, PROTECTED_READ)
    if not any(state.error for state in states):
        findings += _tracking(keyspace)
        findings += _models(keyspace)
    return findings


def _storing(state: ServerState) -> Finding:
    if fault := health.fault_of(state):
        status: Status = "warning" if fault.may_pass else "error"
        return Finding("connection" if state.error else "writes", status, fault.text, fault.remedy)
    return Finding("writes", "ok", f"{state.name} takes writes.")


def _failure(check: str, error: RedisError, where: str = "") -> Finding:
    refusal = refusal_in(error)
    advice = health.REMEDIES[refusal] if refusal else health.CONNECTION_ADVICE
    return Finding(check, "error", f"{where}{type(error).__name__}: {error}", advice)


def _settings(keyspace: Keyspace) -> Iterator[Finding]:
    messages = list(check_alias(keyspace.alias))
    for message in messages:
        yield Finding("settings", "error" if message.is_serious() else "warning", message.msg, message.hint or "")
    if not messages:
        yield Finding("settings", "ok", "They parse, and every option is known.")


def _outbox(keyspace: Keyspace) -> Iterator[Finding]:
    for size in outbox.sizes(keyspace):
        where = f'Database "{size.database}"'
        if size.status == "no table":
            found = f"{where} has no outbox table, so a process that ends in an outage may lose invalidations."
            advice = f"Run: migrate django_resicache --database {size.database}"
            yield Finding("outbox", "warning", found, ". ".join((advice, *extensions.missing_outbox_advice)))
        elif size.status == "unreachable":
            advice = "Check that it is running, and that the user may read django_resicache_outbox."
            yield Finding("outbox", "warning", f"{where} could not be read.", advice)
        elif not size.depth:
            yield Finding("outbox", "ok", f"{where}: empty.")
        else:
            found = f"{where}: depth {size.depth:,}, the oldest saved {duration(size.age_s)} ago."
            is_overdue = (size.age_s or 0) > OVERDUE_OUTBOX_S
            advice = "They go once a process reaches Redis. If one can, look for outbox errors in its log."
            yield Finding("outbox", "warning" if is_overdue else "ok", found, advice if is_overdue else "")


def _server(keyspace: Keyspace, server: Server, *, is_primary: bool) -> Iterator[Finding]:
    times = []
    try:
        for _ in range(PINGS):
            began = time.perf_counter()
            check_pong(*run(server.send([(b"PING",)], PRIMARY_READ)))
            times.append(time.perf_counter() - began)
    except RedisError as error:
        if is_misconfiguration(error):
            raise
        yield _failure("connection", error, f"{server.name}: ")._replace(status="error" if is_primary else "warning")
        return
    yield Finding("connection", "ok", f"{server.name} answers.")
    latency = statistics.median(times)
    advice = "Every hit pays this. Move Redis nearer, or use LOCAL." if latency > SLOW_PING_S else ""
    yield Finding("latency", "warning" if advice else "ok", f"{server.name}: {duration(latency)} a round trip.", advice)
    if is_primary:
        state = state_of(keyspace, server, PRIMARY_READ)
        yield _storing(state)
        yield from _configuration(keyspace, server.name, state.info)


def _configuration(keyspace: Keyspace, name: str, info: dict[str, str]) -> Iterator[Finding]:
    queues, policy = any(backlogs(keyspace.alias)), info.get("maxmemory_policy", "")
    if version := info.get("redis_version"):
        old = tuple(map(int, version.split(".")[:2])) < OLDEST_VERSION
        yield Finding(
            "version",
            "warning" if old else "ok",
            f"{name}: {version}.",
            "Only 6.0 and later are tested. Upgrade." if old else "",
        )
    else:
        yield Finding(
            "version", "skipped", f"{name} refuses INFO.", "Check with your provider that it is 6.0 or later."
        )
    if info.get("role") == "slave":
        yield Finding("role", "error", f"{name} is a replica.", "Put the primary first in LOCATION.")

    limit, used = int(info.get("maxmemory", 0)), int(info.get("used_memory", 0))
    if queues and (problem := eviction_problem(policy, vouched=keyspace.runtime.options.assume_no_eviction)):
        yield Finding("eviction", "error", f"{name}: {policy or 'unknown'}.", problem)
    elif not policy:
        yield Finding(
            "eviction", "skipped", f"{name} does not tell its policy.", "Ask your provider; volatile-lru suits most."
        )
    elif policy == "volatile-ttl":
        found = f"{name}: {policy} evicts marks, leases and tags first. A killed writer may then leave old values."
        yield Finding("eviction", "warning", found, "Use volatile-lru.")
    elif policy == "noeviction" and limit and used > 0.9 * limit:
        yield Finding(
            "eviction",
            "warning",
            f"{name} is {used / limit:.0%} full, and evicts nothing.",
            "Use volatile-lru, or add memory.",
        )
    else:
        yield Finding(
            "eviction", "ok", f"{name}: {policy}, {f'{used / limit:.0%} full' if limit else 'no memory limit'}."
        )

    if not queues:
        yield Finding("persistence", "ok", "No feature in use needs it.")
    elif info.get("aof_enabled") == "1":
        yield Finding("persistence", "ok", f"{name}: AOF is on.")
    else:
        found = f"{name}: AOF is {'off' if info else 'unknown'}, so a crash may lose pending write-behind changes."
        yield Finding("persistence", "warning", found, "Set appendonly yes, or flush often enough to bear the loss.")


def _clock(keyspace: Keyspace, mode: Mode) -> list[Finding]:
    """Nothing, if scripts may read the server's clock."""
    key = keyspace.engine.names.key("resicache.doctor")
    if refusal := run(ask(keyspace.runtime.topology, key, TRY_CLOCK([key]), mode)):
        found = f"Redis refuses TIME in scripts, so old values can be served: {refusal.decode(errors='replace')}"
        return [Finding("scripting and rights", "error", found, _CLOCK_ADVICE)]
    return []


def _rights(keyspace: Keyspace) -> Iterator[Finding]:
    """Check the Redis user's rights by using them, on keys of our own."""
    engine, runtime = keyspace.engine, keyspace.runtime
    name = f"resicache.doctor.{new_token().hex()}"
    key, calls = engine.names.key(name), ExactCalls(engine)
    try:
        if refusals := _clock(keyspace, PRIMARY_READ):
            yield from refusals
            return
        run(calls.set(name, "exact", timeout=60))
        run(calls.touch(name, timeout=30))
        run(calls.delete(name))
        answers = {loads.load(engine, LoadRequest([name], lambda n=n: n, timeout=5, tags=(name,))).value for n in "ab"}
        run(engine.invalidate_tags([name]))
        run(calls.delete(name))
        run(ask(runtime.topology, key, (b"TIME",), PRIMARY_READ))
        run(calls.key_batches(name, version=None, client=None, itersize=1)())
    except RedisError as error:
        yield _failure("scripting and rights", error)
        return
    if len(answers) > 1 and any(server.check.failing for server in runtime.topology.servers()):
        found = "A server restarted or failed over, and stores no loaded value until its old ones have been removed."
        yield Finding("scripting and rights", "warning", found, "Ask again after that.")
    elif len(answers) > 1 and engine.protects:
        yield Finding(
            "scripting and rights", "error", "A loaded value was not stored; the log says why.", health.ACL_ADVICE
        )
    else:
        yield Finding("scripting and rights", "ok", "Exact and protected calls, tags and scans work.")
    if runtime.local is not None and (server := runtime.topology.primary_of(key)):
        try:
            server.endpoint.ask_once((b"CLIENT", b"TRACKING", b"ON", b"BCAST"), runtime.connections.socket_timeout)
            yield Finding("LOCAL", "ok", "The server offers client tracking.")
        except RedisError as error:
            yield Finding(
                "LOCAL", "warning", f"The tier serves nothing: {error}", "Grant +client|tracking, or turn LOCAL off."
            )


def _tracking(keyspace: Keyspace) -> Iterator[Finding]:
    """A writer that tracks less than a reader leaves that reader's entries stale."""
    runtime, own = keyspace.runtime, tracking_of(keyspace.runtime.options)
    if not runtime.options.stats:
        if own:
            yield Finding("TRACK", "skipped", "Processes don't report their settings.", "Turn STATS on.")
        return
    listed_now = processes.without_exited(run(stats.read(runtime.topology, runtime.reporter.key)).processes)
    differing: dict[str, list[str]] = {}
    for name, state in sorted(listed_now.items()):
        if (theirs := state.get("tracking", "")) != own:
            differing.setdefault(theirs, []).append(name)
    for theirs, names in differing.items():
        listed = ", ".join(names[:MOST_NAMED]) + (f" and {len(names) - MOST_NAMED} more" if names[MOST_NAMED:] else "")
        found = f"This process tracks {own or 'nothing'}. These track {theirs or 'nothing'}: {listed}."
        advice = "Give every process the same TRACK and TRACK_IGNORE, then clear the cache, which may be stale."
        yield Finding("TRACK", "error", found, advice)
    if own and not differing:
        yield Finding("TRACK", "ok", f"Every process that has reported tracks {own}.")


def _page_budget(keyspace: Keyspace) -> Iterator[Finding]:
    spending = budget.spending(keyspace)
    spent, limit = (f"{size_bytes / 2**20:.1f} MB" for size_bytes in (spending.spent_bytes, spending.limit_bytes))
    found = f"{spent} of {limit} is spent. Pages stored: {spending.pages}."
    if spending.is_spent:
        yield Finding("PAGE_BUDGET", "warning", f"{found} New ones are turned away.", remedy(Reason("budget")))
    elif spending.spent_bytes:
        yield Finding("PAGE_BUDGET", "ok", found)


def _models(keyspace: Keyspace) -> Iterator[Finding]:
    for backlog in backlogs(keyspace.alias):
        if failed := run(backlog.queue.depth()).failed:
            yield Finding(
                "write-behind",
                "warning",
                f"{backlog.table.model._meta.label}: {counted(failed, 'row is', 'rows are')} set aside.",
                "Run: resicache flush",
            )
    for table in registry.tables.values():
        if table.bloom and table.alias == keyspace.alias:
            ready = run(upkeep.is_ready(table, keyspace.engine, router.db_for_write(table.model)))
            found = (
                f"{table.model._meta.label}: {'ready' if ready else 'not built, so unknown ids reach the database'}."
            )
            yield Finding(
                "Bloom filter", "ok" if ready else "warning", found, "" if ready else "Run: resicache bloom rebuild"
            )


def _worker(keyspace: Keyspace, timeout_s: float) -> Iterator[Finding]:
    """A real task, which a real worker must carry out on this very server."""
    runtime, broker = keyspace.runtime, Broker(keyspace.runtime.options)
    severity: Status = "error" if runtime.policy.early_expiration == "async" else "warning"
    broker.notice_current_app()
    try:
        app = broker.find_app()
    except ImproperlyConfigured as error:
        needed = severity == "error"
        yield Finding(
            "broker",
            "error" if needed else "skipped",
            "No Celery app was found.",
            str(error) if needed else 'Only "async" needs one.',
        )
        return
    if app.conf.task_always_eager:
        yield Finding(
            "worker",
            "warning",
            "Celery is in eager mode, so no worker is used.",
            "Turn task_always_eager off in production.",
        )
        return

    key, life_ms = keyspace.engine.names.key(f"resicache.doctor.{new_token().hex()}"), int(timeout_s * 1000) + 60_000
    raw = pack(Entry(b"", timeout_ms=life_ms, window_ms=life_ms, flags=LOADED))
    run(entries.set_one(runtime.executor, key, raw, life_ms))
    try:
        began = time.monotonic()
        try:
            publish_shortening(broker, keyspace.alias, key, unpack(raw).version or b"", _PROBE_GRACE_MS, timeout_s)
        except ConnectionError as error:
            yield Finding(
                "broker",
                severity,
                f"It failed: {error}.",
                "Check broker_url, and that the broker is running.",
            )
            return
        yield Finding("broker", "ok", "It took a task.")
        while (ttl := run(ask(runtime.executor, key, (b"PTTL", key), PRIMARY_READ))) > _PROBE_GRACE_MS:
            if time.monotonic() - began > timeout_s:
                queue = runtime.options.celery_queue or app.conf.task_default_queue
                advice = f"Start one with the same settings: celery -A <project> worker -Q {queue}"
                yield Finding("worker", severity, f"None ran the task in {timeout_s:g} s.", advice)
                return
            time.sleep(0.02)
        if ttl < 0:
            yield Finding("worker", severity, "The probe was evicted or deleted first.", "Run the doctor again.")
            return
        yield Finding("worker", "ok", f"One shortened a TTL after {duration(time.monotonic() - began)}.")
    finally:
        broker.disconnect()
        run(entries.delete(runtime.executor, [key]))
