"""Check the connection, the server's settings and rights, the broker and a worker. Each finding says what to do."""

import statistics
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError
from django.db import router
from redis.exceptions import RedisError, ResponseError

from django_resicache._core import parsing
from django_resicache._core.envelope import LOADED, Entry, new_token, pack, unpack
from django_resicache._redis.errors import is_misconfiguration
from django_resicache._redis.executor import PRIMARY_READ, ask, checked
from django_resicache._redis.server import Server
from django_resicache._runtime.celery.broker import Broker
from django_resicache._runtime.celery.publisher import publish_shortening
from django_resicache._runtime.drivers import run as drive
from django_resicache._store import entries
from django_resicache.checks import check_alias
from django_resicache.management._session import FOUND_PROBLEMS, MISCONFIGURED, UNREACHABLE, Session, duration, plain
from django_resicache.models._bloom import upkeep
from django_resicache.models._tables import registry
from django_resicache.models._write_behind.deferring import eviction_problem
from django_resicache.models._write_behind.flushing import backlogs

OLDEST_VERSION = (6, 0)
SLOW = 0.005
PINGS = 20
_COLOURS = {"ok": "green", "warning": "yellow", "error": "red", "skipped": "dim"}
_ACL_ADVICE = "Grant the commands and the key pattern listed in docs/topologies.md."


class Finding(NamedTuple):
    check: str
    status: str
    found: str
    advice: str = ""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--timeout", type=parsing.deadline, default=10, metavar="SECONDS", help="how long to wait for a worker"
    )


def run(session: Session, *, timeout: float, **_: Any) -> None:
    findings: list[Finding] = []
    code = FOUND_PROBLEMS
    try:
        findings += _settings(session)
        servers = drive(session.runtime.topology.primaries(PRIMARY_READ))
        for server in dict.fromkeys([*servers, *session.runtime.topology.servers()]):
            findings += _server(session, server, is_primary=server in servers)
        if any(finding.check == "connection" and finding.status == "error" for finding in findings):
            code = UNREACHABLE
        else:
            findings += (rights := list(_rights(session)))
            if rights[0].status == "ok":  # The rest would only fail for the same reason.
                findings += _models(session)
                findings += _worker(session, timeout)
    except ImproperlyConfigured as error:
        code = MISCONFIGURED
        if not any(finding.status == "error" for finding in findings):
            findings.append(Finding("settings", "error", str(error), "The options are listed in docs/options.md."))
    except RedisError as error:
        findings.append(_failure("connection", error))
        code = MISCONFIGURED if is_misconfiguration(error) else UNREACHABLE

    if session.as_json:
        session.json([finding._asdict() for finding in findings])
    else:
        rows = [
            (check, plain(status, _COLOURS[status]), plain(found) + ("\n" if advice else "") + plain(advice, "bold"))
            for check, status, found, advice in findings
        ]
        session.show(session.table(["Check", "Status", "Found, and what to do"], rows, wrap=("Found, and what to do",)))
    if any(finding.status == "error" for finding in findings):
        raise CommandError("The doctor found problems.", returncode=code)


def _failure(check: str, error: RedisError, where: str = "") -> Finding:
    advice = "Check LOCATION, that the server is running, and the firewall."
    if is_misconfiguration(error):
        advice = f"Check the user, password and database number; for Redis Cluster, set CLUSTER. {_ACL_ADVICE}"
    elif isinstance(error, ResponseError):
        advice = "Check that LOCATION names the primary, and that it has free memory."
    return Finding(check, "error", f"{where}{type(error).__name__}: {error}", advice)


def _settings(session: Session) -> Iterator[Finding]:
    messages = list(check_alias(session.alias))
    for message in messages:
        yield Finding("settings", "error" if message.is_serious() else "warning", message.msg, message.hint or "")
    if not messages:
        yield Finding("settings", "ok", "They parse, and every option is known.")


def _server(session: Session, server: Server, *, is_primary: bool) -> Iterator[Finding]:
    def command(*args: Any) -> Any:
        return checked(drive(server.send([args], PRIMARY_READ)))[0]

    times = []
    try:
        for _ in range(PINGS):
            began = time.perf_counter()
            command(b"PING")
            times.append(time.perf_counter() - began)
    except RedisError as error:
        if is_misconfiguration(error):
            raise
        yield _failure("connection", error, f"{server.name}: ")._replace(status="error" if is_primary else "warning")
        return
    yield Finding("connection", "ok", f"{server.name} answers.")
    latency = statistics.median(times)
    advice = "Every hit pays this. Move Redis nearer, or use LOCAL." if latency > SLOW else ""
    yield Finding("latency", "warning" if advice else "ok", f"{server.name}: {duration(latency)} a round trip.", advice)
    if is_primary:
        try:  # INFO has all that CONFIG would tell, and managed servers allow it.
            info = dict(line.partition(":")[::2] for line in command(b"INFO").decode(errors="replace").splitlines())
        except ResponseError:
            info = {}
        yield from _configuration(session, server.name, info)


def _configuration(session: Session, name: str, info: dict[str, str]) -> Iterator[Finding]:
    queues, policy = any(backlogs(session.alias)), info.get("maxmemory_policy", "")
    if version := info.get("redis_version"):
        old = tuple(map(int, version.split(".")[:2])) < OLDEST_VERSION
        yield Finding(
            "version",
            "warning" if old else "ok",
            f"{name}: {version}.",
            "Only 6.0 and later are tested. Upgrade." * old,
        )
    else:
        yield Finding(
            "version", "skipped", f"{name} refuses INFO.", "Check with your provider that it is 6.0 or later."
        )
    if info.get("role") == "slave":
        yield Finding("role", "error", f"{name} is a replica.", "Put the primary first in LOCATION.")

    limit, used = int(info.get("maxmemory", 0)), int(info.get("used_memory", 0))
    if queues and (problem := eviction_problem(policy, vouched=session.runtime.options.assume_no_eviction)):
        yield Finding("eviction", "error", f"{name}: {policy or 'unknown'}.", problem)
    elif not policy:
        yield Finding(
            "eviction", "skipped", f"{name} does not tell its policy.", "Ask your provider; volatile-lru suits most."
        )
    elif policy == "volatile-ttl":
        yield Finding("eviction", "warning", f"{name}: {policy} evicts leases and tags first.", "Use volatile-lru.")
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


def _rights(session: Session) -> Iterator[Finding]:
    """By using them, on keys of its own."""
    engine, runtime = session.engine, session.runtime
    name = f"resicache.doctor.{new_token().hex()}"
    key = engine.names.key(name)
    try:
        drive(engine.set(name, "exact", 60, None, None, False, False, ()))
        drive(engine.touch(name, 30, None, None))
        drive(engine.delete(name, None, None, None))
        answers = {drive(engine.get_or_set(name, lambda n=n: n, 5, None, name, {}, sync=True)) for n in "ab"}
        drive(engine.invalidate_tags([name]))
        drive(engine.delete(name, None, None, None))
        drive(ask(runtime.topology, key, (b"TIME",), PRIMARY_READ))
        drive(engine.key_batches(name, None, None, 1)())
    except RedisError as error:
        yield _failure("scripting and rights", error)
        return
    if len(answers) > 1 and runtime.protect:
        yield Finding("scripting and rights", "error", "A loaded value was not stored; the log says why.", _ACL_ADVICE)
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


def _models(session: Session) -> Iterator[Finding]:
    for backlog in backlogs(session.alias):
        if failed := drive(backlog.queue.depth()).failed:
            yield Finding(
                "write-behind",
                "warning",
                f"{backlog.table.model._meta.label}: {failed} rows are set aside.",
                "Run: resicache flush",
            )
    for table in registry.tables.values():
        if table.bloom and table.alias == session.alias:
            ready = drive(upkeep.is_ready(table, session.engine, router.db_for_write(table.model)))
            found = (
                f"{table.model._meta.label}: {'ready' if ready else 'not built, so unknown ids reach the database'}."
            )
            yield Finding(
                "Bloom filter", "ok" if ready else "warning", found, "" if ready else "Run: resicache bloom rebuild"
            )


def _worker(session: Session, timeout: float) -> Iterator[Finding]:
    """A real task, which a real worker must carry out on this very server."""
    runtime, broker = session.runtime, Broker(session.runtime.options)
    severity = "error" if runtime.policy.early_expiration == "async" else "warning"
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

    key, life = session.engine.names.key(f"resicache.doctor.{new_token().hex()}"), int(timeout * 1000) + 60_000
    raw = pack(Entry(b"", timeout_ms=life, window_ms=life, flags=LOADED))
    drive(entries.set_one(runtime.executor, key, raw, life))
    try:
        began = time.monotonic()
        try:
            publish_shortening(broker, session.alias, key, unpack(raw).version or b"", 30_000, timeout)
        except ConnectionError as error:
            yield Finding(
                "broker",
                severity,
                f"It failed: {error}.",
                "Check broker_url, and that the broker is running.",
            )
            return
        yield Finding("broker", "ok", "It took a task.")
        while (ttl := drive(ask(runtime.executor, key, (b"PTTL", key), PRIMARY_READ))) > 30_000:
            if time.monotonic() - began > timeout:
                queue = runtime.options.celery_queue or app.conf.task_default_queue
                advice = f"Start one with the same settings: celery -A <project> worker -Q {queue}"
                yield Finding("worker", severity, f"None ran the task in {timeout:g} s.", advice)
                return
            time.sleep(0.02)
        if ttl < 0:
            yield Finding("worker", severity, "The probe was evicted or deleted first.", "Run the doctor again.")
            return
        yield Finding("worker", "ok", f"One shortened a TTL after {duration(time.monotonic() - began)}.")
    finally:
        broker.disconnect()
        drive(entries.delete(runtime.executor, [key]))
