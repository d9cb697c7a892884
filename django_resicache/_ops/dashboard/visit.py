"""What every page works with: the alias, which of its servers answer, and the frame around the page."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar
from urllib.parse import urlencode

from django.contrib.admin import AdminSite
from django.core.cache import DEFAULT_CACHE_ALIAS
from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError
from django.http import Http404, HttpRequest
from django.template.response import TemplateResponse
from django.urls import reverse
from redis.exceptions import RedisError

from django_resicache import _aliases
from django_resicache._ops.operations import figures, health, servers, stats
from django_resicache._ops.operations.health import Health
from django_resicache._ops.operations.keyspace import Keyspace

from .model import PURGE, VIEW

T = TypeVar("T")

URL_PREFIX = "django_resicache_dashboard_"
_TABS = (
    ("changelist", "Overview", VIEW),
    ("names", "Views and functions", VIEW),
    ("lookup", "A URL or key", VIEW),
    ("actions", "Actions", PURGE),
)


def allows(request: HttpRequest, permission: str) -> bool:
    return bool(request.user.has_perm(permission))  # type: ignore[union-attr]  # The admin requires it of any user.


class Visit:
    """One request for a page. `problems` gathers what went wrong, for the top of the page."""

    def __init__(self, request: HttpRequest, site: AdminSite, page: str) -> None:
        self.request, self._site = request, site
        self._tab = "names" if page == "name" else page
        self.aliases = sorted(_aliases.ours(), key=lambda alias: alias != DEFAULT_CACHE_ALIAS)
        self.alias = request.GET.get("cache") or next(iter(self.aliases), DEFAULT_CACHE_ALIAS)
        if self.aliases and self.alias not in self.aliases:
            raise Http404("No such cache.")
        self.keyspace = Keyspace(self.alias)
        self.problems: list[str] = []

    def url(self, page: str, /, **query: object) -> str:
        """A page's address, for the same alias unless `cache` names another."""
        if len(self.aliases) > 1:
            query.setdefault("cache", self.alias)
        path = reverse(f"admin:{URL_PREFIX}{page}", current_app=self._site.name)
        given = {name: value for name, value in query.items() if value}
        return f"{path}?{urlencode(given)}" if given else path

    @cached_property
    def servers(self) -> list[servers.ServerState]:
        """Operations wait for `SOCKET_TIMEOUT`, so a page first finds out whether they would get an answer."""
        states = self.attempt(lambda: servers.probe(self.keyspace)) or []
        if any(state.error for state in states):
            self.problems.append("This page leaves out what it can't read from Redis.")
        return states

    @cached_property
    def state(self) -> Health:
        return health.of(self.servers)

    def _age_of_figures(self) -> str:
        if not self.servers or self.is_stats_off:
            return ""
        if not self.holder_answers(self.keyspace.runtime.reporter.key):
            return "Its figures can't be read."
        if self.state.is_storing:
            stats.report_from_request(self.keyspace)
        return self.attempt(lambda: health.age_of_figures(stats.age_of_figures_s(self.keyspace))) or ""

    @property
    def all_answer(self) -> bool:
        return bool(self.servers) and not any(server.error for server in self.servers)

    @property
    def any_answers(self) -> bool:
        return any(not server.error for server in self.servers)

    @property
    def has_key_function(self) -> bool:
        """Its keys may then depend on the request's tenant."""
        return not self.keyspace.engine.names.common_start()

    def attempt(self, operation: Callable[[], T]) -> T | None:
        """Its result; or None, and the page says why."""
        try:
            return operation()
        except RedisError as error:
            problem = f"Redis failed. {self.keyspace.masked(servers.describe(error))}"
        except DatabaseError as error:  # Purging a model asks each of its databases for its name.
            problem = f"A database failed with {type(error).__name__}."
        except ImproperlyConfigured as error:
            problem = str(error)
        if problem not in self.problems:
            self.problems.append(problem)
        return None

    @property
    def is_stats_off(self) -> bool:
        return bool(self.servers) and not self.keyspace.runtime.options.stats

    def holder_answers(self, key: bytes) -> bool:
        holder = self.keyspace.runtime.topology.primary_of(key)
        answering = [server.name for server in self.servers if not server.error]
        return self.all_answer or (holder is not None and holder.name in answering)

    def figures(self) -> figures.Figures | None:
        """None if STATS is off, or the server that holds them is away."""
        if not self.servers or self.is_stats_off or not self.holder_answers(self.keyspace.runtime.reporter.figures_key):
            return None
        if self.all_answer:
            stats.report_from_request(self.keyspace)
        with_latest = self.holder_answers(self.keyspace.runtime.reporter.lately_key)
        return self.attempt(lambda: figures.collect(self.keyspace, with_latest=with_latest))

    def render(self, template: str, title: str, **context: object) -> TemplateResponse:
        request = self.request
        request.current_app = self._site.name
        frame = {
            "title": title,
            "visit": self,
            "may_purge": allows(request, PURGE),
            "tabs": [
                (label, self.url(page), page == self._tab)
                for page, label, permission in _TABS
                if allows(request, permission)
            ],
            "caches": [(alias, self.url(self._tab, cache=alias), alias == self.alias) for alias in self.aliases],
        }
        if self.aliases:
            frame |= {"health": self.state, "age_of_figures": self._age_of_figures()}
        return TemplateResponse(
            request, f"admin/resicache/{template}.html", self._site.each_context(request) | frame | context
        )
