"""The kinds of context that any load may read: the language, the time zone, the tenant, a route and a database."""

import functools
from collections.abc import Callable
from typing import Any

from django.apps import apps
from django.db import connections, router
from django.utils import timezone, translation
from django.utils.translation import trans_real

from django_resicache._core import patches
from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.scope import refuse_all, running_scopes, scopes
from django_resicache._core.patches import Feature
from django_resicache._database import hooks, location, questions, row_security
from django_resicache._database.sql import Statement

from . import tenants
from .facts import FactKind

SAMPLES = 16  # How often a router is asked, to see whether it spreads reads over replicas.

_peers: dict[str, str] = {}  # For aliases among which a router picks freely: the one that stands for them all.


def _time_zone(item: str) -> tuple[str, str]:
    zone = timezone.get_current_timezone()
    return str(zone), str(zone.utcoffset(None))


def _read_from(label: str) -> str:
    alias: str = router.db_for_read(apps.get_model(label))
    return _peers.get(alias, alias)


def _database(alias: str) -> tuple[str, str]:
    connection = connections[alias]
    names = location.database_of(connection), location.schema_of(connection)
    if location.is_unknown("".join(names)):
        raise questions.CannotTell(connection, "its name and schema")
    return names


def _setting(item: str) -> str | None:
    name, _, alias = item.partition(" in ")
    return row_security.setting_of(connections[alias], name)


LANGUAGE = FactKind("language", lambda item: translation.get_language())
TIME_ZONE = FactKind("time zone", _time_zone)
TENANT = FactKind("tenant", tenants.current, needs_site_thread=True)
READ_ROUTE = FactKind("reads", _read_from, needs_site_thread=True)
WRITE_ROUTE = FactKind("writes", lambda label: router.db_for_write(apps.get_model(label)), needs_site_thread=True)
# Costly, since it may open a connection, and an entry may name another tenant's database.
DATABASE = FactKind("database", _database, needs_site_thread=True, is_costly=True)
ROW_SECURITY = FactKind(
    "row security", lambda alias: row_security.settings_of(connections[alias]), needs_site_thread=True, is_costly=True
)
SETTING = FactKind("setting", _setting, needs_site_thread=True, is_costly=True)


def always_at_hand() -> list[bytes]:
    """The facts that are cheap enough to take before every load."""
    return [LANGUAGE.fact(), TIME_ZONE.fact(), *map(TENANT.fact, tenants.in_use())]


class _ObservedLocal:
    """Stands in for the `Local` in which Django keeps the active language or time zone."""

    local: Any
    kind: FactKind
    fact: bytes

    def __init__(self, local: object, kind: FactKind) -> None:
        vars(self).update(local=local, kind=kind, fact=kind.fact())

    @property
    def value(self) -> Any:
        # A template reads the language for every number, so the usual cases come first.
        if (loads := scopes.get()) and self.fact not in loads[-1].facts.read:
            self.kind.note()
        return self.local.value

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.local, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.local, name)


def observe() -> None:
    """Call it before each load: Django makes a new `Local` when a translation file or a setting changes."""
    _observe_databases()
    tenants.observe(TENANT.note)
    for module, kind in ((trans_real, LANGUAGE), (timezone, TIME_ZONE)):
        if type(local := vars(module)["_active"]) is not _ObservedLocal:
            patches.replace(Feature.CONTEXT, module, "_active", _ObservedLocal(local, kind))


@functools.cache
def _observe_databases() -> None:
    hooks.read_listeners.append(_note_database)
    hooks.cursor_listeners.append(_note_switch)
    patches.wrap(Feature.CONTEXT, router, "db_for_read", functools.partial(_observed_route, READ_ROUTE))
    patches.wrap(Feature.CONTEXT, router, "db_for_write", functools.partial(_observed_route, WRITE_ROUTE))


def _note_database(watcher: hooks.Watcher, statement: Statement, params: object) -> None:
    connection = watcher.connection
    DATABASE.note(connection.alias)
    for module in tenants.in_use():  # A lazy queryset may have got its tenant's filter before the load began.
        TENANT.note(module)
    if any(scope.facts.observes for scope in scopes.get()) and row_security.applies_to(connection, statement):
        ROW_SECURITY.note(connection.alias)
    for name in row_security.named_by(connection, statement):
        if name:
            SETTING.note(f"{name} in {connection.alias}")
        else:
            observing = [scope for scope in running_scopes() if scope.facts.observes]
            refuse_all(observing, Reason("context", "a variable of the database session"))


def _note_switch(watcher: hooks.Watcher, statement: Statement, cursor: object) -> None:
    if row_security.is_switch(watcher.connection, statement):
        for scope in running_scopes():
            scope.facts.has_changed_setting = True


def _observed_route(kind: FactKind, choose: Callable[..., str]) -> Callable[..., str]:
    def route(model: Any, **hints: Any) -> str:
        alias = choose(model, **hints)
        if scopes.get() and router.routers:
            find_peers = functools.partial(_find_peers, choose, model) if kind is READ_ROUTE else None
            kind.note(f"{model._meta.app_label}.{model._meta.model_name}", before_first=find_peers)
        return alias

    return route


def _find_peers(choose: Callable[..., str], model: Any) -> None:
    """Without this, each combination of replicas would have a result of its own."""
    try:
        chosen = {choose(model) for _ in range(SAMPLES)}
    except Exception:  # It needs its hints. The fact will be unknown.
        return
    if len(chosen) > 1:
        leaders = {_peers.get(alias, alias) for alias in chosen}
        group = chosen | {alias for alias, leader in _peers.copy().items() if leader in leaders}
        _peers.update(dict.fromkeys(group, min(group)))
