"""Queries that a request made before its page's load began, as middleware does.

Their rows may be on the request, where the view uses them unseen. So the page depends on their tables too.
"""

import time
import weakref
from contextvars import ContextVar
from typing import NamedTuple

from django.http import HttpRequest

from django_resicache._core.load.scope import Scope, lose_track, scopes
from django_resicache._database.watching import Watcher

from . import reads

MOST_STATEMENTS = 100  # Different ones. A page that comes after more is not stored.


class _Query(NamedTuple):
    read_at: float
    is_before_routing: bool


class EarlierQueries:
    """One request's."""

    def __init__(self, request: HttpRequest) -> None:
        self.request = weakref.ref(request)  # A thread keeps this object until its next request.
        self.queries: dict[tuple[Watcher, str], _Query] = {}


_current: ContextVar[EarlierQueries | None] = ContextVar("resicache_earlier_queries", default=None)


def begin(request: HttpRequest) -> None:
    _current.set(EarlierQueries(request))


def note(watcher: Watcher, sql: str) -> None:
    """Just before a read outside any load."""
    found = _current.get()
    if found and (request := found.request()) and len(found.queries) <= MOST_STATEMENTS and not scopes.get():
        read_at = watcher.fitness.snapshot_moment() or time.monotonic()
        found.queries.setdefault((watcher, sql), _Query(read_at, request.resolver_match is None))


def made_by(request: HttpRequest) -> EarlierQueries | None:
    """None if there were none, or if no handler routed the request: those would be a test's own."""
    found = _current.get()
    return found if found and found.queries and found.request() is request and request.resolver_match else None


def follow(found: EarlierQueries, scope: Scope, *, only_before_routing: bool) -> None:
    """On the thread that has the request's connections. The load is fit only if its tokens stood at those reads."""
    with scope.entered():
        if len(found.queries) > MOST_STATEMENTS:
            lose_track([scope])
        for (watcher, sql), query in found.queries.copy().items():
            if query.is_before_routing or not only_before_routing:
                reads.before_statement(watcher, sql, None, sent_at=query.read_at)
