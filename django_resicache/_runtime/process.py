"""One Runtime per configuration and process. Django builds a backend per thread or request; they all share it."""

import atexit
import dataclasses
import functools
import multiprocessing.util
import os
import sys
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, Protocol

from django.conf import settings
from django.core.cache import BaseCache, caches
from django.core.exceptions import ImproperlyConfigured
from django.db.backends.base.base import BaseDatabaseWrapper

from django_resicache._core.codec import Codec
from django_resicache._core.digests import digest
from django_resicache._core.envelope import TOKEN_SIZE
from django_resicache._core.events import Events
from django_resicache._core.load.endings import Endings
from django_resicache._core.load.flights import Flights
from django_resicache._core.load.hints import TagHints
from django_resicache._core.load.kept import KeptEntries
from django_resicache._core.load.tally import Tallies
from django_resicache._core.load.verifier import Verifier
from django_resicache._delivery.journal import Journal
from django_resicache._delivery.journal.gate import BreakerEvents
from django_resicache._delivery.server_check import Identities
from django_resicache._redis.connections import Connections
from django_resicache._redis.executor import Executor
from django_resicache._redis.retrying import Retrying
from django_resicache._redis.server import Limits
from django_resicache._store import tags
from django_resicache._store.leases import LeaseStore
from django_resicache._store.names import Names
from django_resicache._store.scanning import Selection
from django_resicache._store.sources import source_of

from . import options as options_parser
from .activity import Activity
from .background import Background
from .celery.broker import call_at_child_exit
from .celery.publisher import Publisher
from .codecs import build_codec
from .heartbeat import Heartbeat
from .local.store import Forgetting, LocalStore, TrackingConnections, with_key_tags
from .local.tier import LocalTier
from .page_budget import PageBudget
from .reporter import Reporter


class OutboxCourier(Protocol):
    """Keeps undelivered invalidations in the site's database. It needs a model, so the app supplies it."""

    def start(self) -> None: ...

    def close(self) -> None: ...

    def insert(self, connection: BaseDatabaseWrapper, names: Collection[bytes]) -> bool:
        """See `save_undelivered`."""

    def settle(self) -> None:
        """On this thread, save what only the journal has, and delete the rows that it has delivered."""

    def state(self) -> dict[str, float]:
        """The gauges `outbox_depth` and `outbox_age_seconds`."""


class Runtime:
    """Building one does no I/O and starts no thread."""

    def __init__(self, config: "Config") -> None:
        self.pid = os.getpid()
        self.options = options = config.options
        self.policy, self.codec = options.policy, config.codec
        self.names = Names(BaseCache(dict(options.params)))
        self.events = Events(config.alias or "")
        try:
            self.connections = Connections(options.locations, options.redis, options.kind)
        except TypeError as error:
            raise options.error(
                f"redis-py does not take these CONNECTION_POOL_KWARGS or URL options: {error}"
            ) from None
        except ValueError:  # Its text may quote the URL, and so a password.
            raise options.error("redis-py can't read LOCATION. Check its port, database and query string.") from None
        except Exception as error:  # From a class that the site chose. Its text may quote a password too.
            raise options.error(
                f"setting up connections raised {type(error).__name__}. Check CONNECTION_FACTORY, "
                "CONNECTION_POOL_CLASS, REDIS_CLIENT_CLASS, PARSER_CLASS and the options that end in _KWARGS."
            ) from None
        limits = Limits(options.fallback_after, self.connections.socket_timeout, breaker=config.protects)
        server_events = BreakerEvents(self.events, on_outage=self._note_outage)
        self.topology = self.connections.topology(limits, server_events)
        self.activity = Activity(on_waking=self._wake)
        self.journal = Journal(
            self.topology, self.events, options.journal_size, self.names, options.fallback_after, self.activity
        )
        self.outbox: OutboxCourier | None = None
        self.local = LocalTier(options.local, self.codec, self.activity) if options.local else None
        if config.protects:
            self.topology.check_servers(Identities(self.topology, self.names, self.events, self.local).new_check)
        self.retrying = Retrying(self.journal, limits.socket_timeout)
        self.executor = self.over(self.retrying)
        self.store = LeaseStore(self.executor, self.events, ignore_exceptions=options.ignore_exceptions)
        self._links: TrackingConnections | None = None
        if options.local and self.local is not None:
            prefix, ignore = self.names.common_start(), options.ignore_exceptions
            self._links = TrackingConnections(self.topology, self.local, self.events, prefix, options.local.max_silence)
            self.store = LocalStore(self.executor, self.events, self.local, self._links, ignore_exceptions=ignore)
        self.page_budget = PageBudget(self.executor, options.params.get("KEY_PREFIX", ""), options.page_budget)
        self.flights = Flights()
        self.hints = TagHints()
        self.kept = KeptEntries()
        self.verifier = Verifier(options.verify) if options.verify else None
        self.tallies = Tallies(source_of)
        self.endings = Endings()
        self.background = Background(self.events)
        self.heartbeat = Heartbeat(self.store)
        self.keep_alive = self.heartbeat.keep_alive
        self.publisher = Publisher(config.alias, options, self.executor, self.events)
        self.shorten_later = self.publisher.submit
        self.reporter = Reporter(
            self.topology, self.names, self.events, self.tallies, self.endings, self.state, options
        )

    def _note_outage(self) -> None:
        self.journal.note_outage()

    def _wake(self) -> None:
        """Rows may have reached the outbox while nobody looked, so nothing cached is trusted until it is read."""
        self.journal.await_outbox()
        if self.local is not None:
            self.local.forget(None)  # Its hits don't pass the journal's gate.

    def state(self) -> dict[str, int]:
        return {
            "open_breakers": sum(server.breaker.open for server in self.topology.servers()),
            "journal_depth": len(self.journal),
        }

    def over(self, executor: Executor) -> Executor:
        """The executor that calls should use."""
        return executor if self.local is None else Forgetting(executor, self.local)

    def written(self, keys: Collection[bytes] | Selection) -> None:
        """This process has written these keys, or tried to."""
        if isinstance(keys, Selection):
            self.flights.abandon(filter(keys.covers, list(self.flights.active)))
        elif self.flights.active:
            self.flights.abandon(keys)
        if self.local is not None:
            self.local.forget(None if isinstance(keys, Selection) else with_key_tags(self.executor, keys))

    def drain(self, timeout: float) -> bool:
        drained = [part.drain(timeout) for part in (self.background, self.journal, self.publisher)]
        if self.outbox:
            self.outbox.settle()
        self.reporter.report()
        return all(drained)

    def close(self) -> None:
        self.pid = 0  # A backend that still holds this runtime asks for a new one.
        if self.outbox:
            self.outbox.close()
        if self._links:
            self._links.close()
        for part in (
            self.reporter,
            self.background,
            self.journal,
            self.publisher,
            self.heartbeat,
            self.topology,
            self.connections,
        ):
            part.close()


class Config:
    """A parsed `CACHES` entry."""

    def __init__(self, location: Any, params: Mapping[str, Any]) -> None:
        self.given = location, params  # Also keeps alive the objects whose ids are in the registry's key.
        self.alias = _alias_of(location, params)
        self.problem: str | None = None  # What is wrong with the entry. Every use of it raises this.
        try:
            self.options = options_parser.parse(self.alias, location, params)
            key_prefix = str(params.get("KEY_PREFIX", "")).encode()
            self.codec = dataclasses.replace(_checked_codec(self.options), key_prefix=key_prefix)
        except ImproperlyConfigured as error:
            # Django's own checks build every backend, so raising here would end `check` before it showed ours.
            if not options_parser.is_app_installed():  # It registers ours.
                raise
            self.problem = str(error)
            self.options = options_parser.defaults(self.alias)
            self.codec = build_codec(self.options)
        # With PROTECT off, the backend behaves as django-redis does. `BareEngine` has the rest of that.
        self.protects = self.codec.wraps
        if not self.protects:
            self.options = dataclasses.replace(self.options, journal_size=0, local=None, track=(), queries=())
        # Recorded in tracked entries. One that was loaded under other settings may not follow all the tables.
        tracking = repr((self.options.track, self.options.track_ignore))
        self.tracked_as = bytes.fromhex(digest(tracking))[:TOKEN_SIZE] if self.options.track else None
        # A child keeps its parent's runtime but never uses it: closing its sockets could disturb the parent.
        # The pid is compared instead of using a fork hook, because uWSGI forks without running those.
        self.runtimes: dict[int, Runtime] = {}

    def runtime(self) -> Runtime:
        pid = os.getpid()
        if (runtime := self.runtimes.get(pid)) is None:
            if self.problem:
                raise ImproperlyConfigured(self.problem)
            built = Runtime(self)
            self.add_outbox(built)  # Before another thread can read through it.
            if (runtime := self.runtimes.setdefault(pid, built)) is not built:
                built.close()
            _drain_at_child_exit()
            if self.options.stats:
                runtime.reporter.start()
        return runtime

    def add_outbox(self, runtime: Runtime) -> None:
        # Rows are filed under the alias. An isolated cache must not deliver those that are meant for the real one.
        is_real_alias = self.alias is not None and not self.given[1].get("ISOLATED")
        if _new_outbox and is_real_alias and self.options.journal_size and runtime.outbox is None:
            runtime.outbox = _new_outbox(runtime)
            runtime.outbox.start()

    def reset(self) -> None:
        """End this process's threads and connections, and forget its journal and counters."""
        if runtime := self.runtimes.pop(os.getpid(), None):
            runtime.close()


def _checked_codec(options: options_parser.Options) -> Codec:
    try:
        return build_codec(options)
    except Exception as error:  # It runs the constructors of classes that the site chose.
        raise options.error(f"SERIALIZER or COMPRESSOR could not be set up: {error}") from None


configs: dict[Hashable, Config] = {}
_new_outbox: Callable[[Runtime], OutboxCourier] | None = None


def use_outbox(new_outbox: Callable[[Runtime], OutboxCourier]) -> None:
    """Give every runtime an outbox, also those that were used while Django was starting."""
    global _new_outbox
    _new_outbox = new_outbox
    for config in list(configs.values()):
        if runtime := config.runtimes.get(os.getpid()):
            config.add_outbox(runtime)


def config_for(location: Any, params: Mapping[str, Any]) -> Config:
    key = _frozen(location), _frozen(params)
    if known := configs.get(key):
        return known
    config = Config(location, params)
    # A wrong one is parsed again next time: an import that failed while Django was starting may work by then.
    return config if config.problem else configs.setdefault(key, config)


def discard(config: Config) -> None:
    config.reset()
    for key in [key for key, known in configs.items() if known is config]:
        del configs[key]


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple([(name, _frozen(item)) for name, item in value.items()])
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return (type(value), value) if value.__hash__ else id(value)


def _alias_of(location: Any, params: Mapping[str, Any]) -> str | None:
    """Django does not tell a backend its alias. A django-redis entry may have the same settings, so ours go first."""
    matches = [
        alias
        for alias, entry in settings.CACHES.items()
        if entry.get("LOCATION", "") == location
        and {name: value for name, value in entry.items() if name not in ("BACKEND", "LOCATION")} == params
    ]
    return min(matches, key=lambda alias: "resicache" not in settings.CACHES[alias]["BACKEND"].lower(), default=None)


def runtime_of(alias: str) -> Runtime | None:
    """None if there is no such alias, or it runs another backend."""
    engine = getattr(caches[alias], "_engine", None) if alias in settings.CACHES else None
    return engine.runtime if engine else None


def _executor_of(alias: str) -> Executor | None:
    runtime = runtime_of(alias)
    return runtime.executor if runtime else None


tags.other_aliases.find = _executor_of


def runtimes() -> list[Runtime]:
    return [runtime for config in list(configs.values()) if (runtime := config.runtimes.get(os.getpid()))]


def state_of(alias: str) -> dict[str, int]:
    states = [runtime.state() for runtime in runtimes() if runtime.events.alias == alias]
    return {name: sum(state[name] for state in states) for name in ("open_breakers", "journal_depth")}


def outbox_state_of(alias: str) -> dict[str, float]:
    """As this process last saw it. Every process sees the same table, so these are not to be added up."""
    states = [runtime.outbox.state() for runtime in runtimes() if runtime.outbox and runtime.events.alias == alias]
    return {name: max((state[name] for state in states), default=0) for name in ("outbox_depth", "outbox_age_seconds")}


def _drain_at_child_exit() -> None:
    """The children of Celery and of `multiprocessing` skip the `atexit` functions that they inherit."""
    if "celery" in sys.modules:
        call_at_child_exit(_drain_at_exit)
    if multiprocessing.parent_process():
        atexit.unregister(_drain_at_exit)  # A child that was spawned would otherwise wait for Redis twice.
        _finalize_once(os.getpid())


@functools.cache
def _finalize_once(pid: int) -> None:
    multiprocessing.util.Finalize(None, _drain_at_exit, exitpriority=0)


@atexit.register
def _drain_at_exit(**signal_arguments: object) -> None:
    for runtime in runtimes():
        runtime.journal.drain(runtime.connections.socket_timeout)
        if runtime.outbox:
            runtime.outbox.settle()
        if lost := runtime.journal.unsaved():
            runtime.events.emit("journal_lost", count=len(lost))
        runtime.reporter.report(ending=True)
