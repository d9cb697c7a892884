"""`cache_page`: finding a request's page.

A URL's first copy is stored under the URL's key, with the headers that it varies on. A request that it doesn't suit
goes on to a key that includes its own values of those headers. So there is no separate `Vary` record to go stale.
"""

import functools
import inspect
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.core.cache import DEFAULT_CACHE_ALIAS
from django.http import HttpRequest

from django_resicache._aliases import engine_for_feature
from django_resicache._backend import loads
from django_resicache._backend.deferred import DeferredLoad
from django_resicache._backend.engine import Engine, Tags, tag_names
from django_resicache._backend.requests import LoadRequest, Outcome
from django_resicache._core import parsing, policy
from django_resicache._core.compat import Unpack
from django_resicache._core.policy import PolicyOptions
from django_resicache._core.steps import Either, Steps
from django_resicache._runtime.drivers import arun, run
from django_resicache.decorators import _identity

from . import http, keys, privacy
from .render import Render

View = TypeVar("View", bound=Callable[..., Any])

MOST_LOOKUPS = 4
MOST_HINTS = 2000  # Per view.
PERSONAL_FOR = 60


def _remember(memory: dict[str, Any], key: str, value: Any) -> None:
    if len(memory) >= MOST_HINTS:
        memory.clear()
    memory[key] = value


@dataclass(frozen=True, slots=True)
class _Rules:
    timeout: int | None  # ms
    alias: str
    key_prefix: str
    tags: tuple[str, ...] | Callable[..., Any]
    vary_on: Callable[[Any], Any] | None
    ignored: re.Pattern[str] | None
    policy: Mapping[str, Any]
    # By URL key: what its first copy varies on, and which variant that is. It saves other variants a round trip.
    hints: dict[str, tuple[tuple[str, ...], str]] = field(default_factory=dict)
    # By URL key: until when visitors with credentials pass the cache by. Each of their renders would otherwise
    # take the lease, fail to store, and so tell the anonymous visitors not to wait for each other.
    personal: dict[str, float] = field(default_factory=dict)


@dataclass(slots=True)
class _Ask:
    """An effect: call the site's `vary_on` or `tags`, and convert what it returns.

    For an async view, sync code runs on the request's thread, as it does for a sync view. On the event loop it would
    see another database connection, and so no tenant. Converting is sync code too: it evaluates a lazy result.
    """

    function: Callable[[], Any]
    convert: Callable[[Any], object]

    def run(self) -> object:
        answer = self._call()
        return self.convert(async_to_sync(_awaited)(answer)) if inspect.isawaitable(answer) else answer

    async def arun(self) -> object:
        answer = self.function() if iscoroutinefunction(self.function) else await sync_to_async(self._call)()
        if not inspect.isawaitable(answer):
            return answer
        answer = await answer
        return self.convert(answer) if _is_literal(answer) else await sync_to_async(self.convert)(answer)

    def _call(self) -> object:
        """The converted answer, or else an awaitable for one that is still to be converted."""
        answer = self.function()
        return answer if inspect.isawaitable(answer) else self.convert(answer)


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def _is_literal(value: object) -> bool:
    """Whether converting it is sure to run none of the site's code."""
    items = cast(Sequence[object], value) if type(value) in (list, tuple) else [value]
    return all(type(item) in (str, int, bool, type(None)) for item in items)


def _describe_owner(value: object) -> str:
    try:
        return _identity.describe(value)
    except _identity.NoIdentity as problem:
        raise TypeError(f"vary_on returned {problem}. Return what identifies it, such as its primary key.") from None


def _owner(rules: _Rules, given: Any) -> Steps[str]:
    if rules.vary_on is None:
        return ""
    owner: str = yield _Ask(functools.partial(rules.vary_on, given), _describe_owner)
    return owner


def _respond(rules: _Rules, view: Callable[..., Any], given: Any, args: Any, kwargs: Any) -> Steps[Any]:
    if not hasattr(given, "META"):
        raise TypeError("cache_page did not get a request. On a method, apply it with @method_decorator.")
    request: HttpRequest = vars(given).get("_request", given)  # REST framework wraps Django's.
    call_view = Either(*[lambda: view(given, *args, **kwargs)] * 2)
    engine = engine_for_feature(rules.alias)
    if engine is None or request.method not in ("GET", "HEAD"):
        return (yield call_view)
    if not engine.protects:  # A bare value has no tags to purge it by, and no age.
        return _bypassed((yield call_view), "protect-off")
    if rules.vary_on is None and (
        "HTTP_AUTHORIZATION" in request.META or (privacy.asked_who(request) and privacy.has_credentials(request))
    ):
        return _bypassed((yield call_view), "user")

    query = keys.without(request.META.get("QUERY_STRING", ""), rules.ignored)
    owner = yield from _owner(rules, given)
    tags = rules.tags
    if callable(tags):
        tags = yield _Ask(functools.partial(tags, given, *args, **kwargs), tag_names)
    url_tag = keys.url_tag(request.path, query)
    key = f"{url_tag}.{keys.copy_name(given, request, query, rules.key_prefix, owner)}"
    if rules.personal.get(key, 0) > time.monotonic() and privacy.has_credentials(request):
        return _bypassed((yield call_view), "user")
    found = yield from _find(rules, engine, request, key, (url_tag, *tags))
    if isinstance(found, http.Page):
        return http.serve(request, found)
    if found is None:
        return _bypassed((yield call_view), "vary")

    same_owner = (lambda: _is_same(_owner(rules, given), owner)) if rules.vary_on else None
    render = Render(found, request, query, rules.timeout, same_owner)
    render.was_personal = lambda: _remember(rules.personal, key, time.monotonic() + PERSONAL_FOR)
    try:
        with render.running():
            response = yield call_view
        return (yield from render.returned(response))
    except GeneratorExit:
        raise
    except BaseException as error:
        return (yield from render.failed(error))


def _is_same(steps: Steps[str], owner: str) -> Steps[bool]:
    return (yield from steps) == owner


def _bypassed(response: Any, reason: str) -> Any:
    return http.report(response, f"fwd=bypass; detail={reason}") if hasattr(response, "headers") else response


def _find(
    rules: _Rules, engine: Engine, request: HttpRequest, url_key: str, tags: tuple[str, ...]
) -> Steps[http.Page | DeferredLoad | None]:
    """The page that suits this request, or the duty to render it."""
    key = url_key
    if (hint := rules.hints.get(url_key)) and (variant := keys.variant_of(request, hint[0])) != hint[1]:
        key = f"{url_key}.{variant}"
    # A HEAD request stores nothing, so it must take no lease. For GET, the render says how long.
    timeout = 0 if request.method == "HEAD" or (rules.timeout is not None and rules.timeout <= 0) else None
    for _ in range(MOST_LOOKUPS):
        asked = LoadRequest([key], None, timeout, tags=tags, policy=rules.policy, accept=http.as_page)
        outcome: Outcome = yield loads.AsEffect(engine, asked)
        if outcome.deferred:
            return outcome.deferred
        found: http.Page = outcome.value
        if not found.vary:
            rules.hints.pop(url_key, None)
            return found
        if key == url_key:
            _remember(rules.hints, url_key, (found.vary, found.variant))
        if (variant := keys.variant_of(request, found.vary)) == found.variant:
            return found
        key = f"{url_key}.{variant}"
    return None


def cache_page(
    timeout: policy.Duration | str | None,
    *,
    cache: str | None = None,
    key_prefix: str | None = None,
    tags: Tags | Callable[..., Any] = (),
    vary_on: Callable[[Any], Any] | None = None,
    ignore_params: Tags = (),
    **options: Unpack[PolicyOptions],
) -> Callable[[View], View]:
    """Cache a view's pages. Each is rendered once across all processes, and one user's never reaches another.

    `vary_on(request)` asks for a copy per user or tenant. A callable `tags` gets the view's arguments.
    In an outage the view is simply called.
    """
    if callable(timeout):
        raise TypeError("cache_page needs a timeout, as in @cache_page(60).")
    if vary_on is not None and not callable(vary_on):
        raise TypeError(f"vary_on must be a function of the request, not {vary_on!r}.")
    parsed = policy.parse(options) | {"spares_quick_loads": False, "allows_background": False}
    rules = _Rules(
        parsing.milliseconds(timeout),
        cache or DEFAULT_CACHE_ALIAS,
        key_prefix or "",
        tags if callable(tags) else tag_names(tags),
        vary_on,
        keys.parameter_filter(parsing.named("ignore_params", ignore_params, parsing.names)),
        parsed,
    )

    def decorate(view: View) -> View:
        async def async_view(request: HttpRequest, /, *args: Any, **kwargs: Any) -> Any:
            return await arun(_respond(rules, view, request, args, kwargs))

        def sync_view(request: HttpRequest, /, *args: Any, **kwargs: Any) -> Any:
            return run(_respond(rules, view, request, args, kwargs))

        return cast(View, functools.wraps(view)(async_view if _is_async(view) else sync_view))

    return decorate


def _is_async(view: Any) -> bool:
    # `method_decorator` hands over a partial of the bound method. An async class's `dispatch` is a plain function.
    instance = getattr(getattr(view, "func", view), "__self__", None)
    is_dispatch = getattr(view, "__name__", "") == "dispatch"
    return bool(iscoroutinefunction(view) or (is_dispatch and getattr(instance, "view_is_async", False)))
