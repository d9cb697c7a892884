"""`cache_page`: its arguments, and a request's way through it."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction
from django.core.cache import DEFAULT_CACHE_ALIAS
from django.http import HttpRequest

from django_resicache._aliases import engine_for_feature
from django_resicache._backend.engine import Tags, tag_names
from django_resicache._core import parsing, policy
from django_resicache._core.compat import Unpack
from django_resicache._core.policy import PolicyOptions
from django_resicache._core.steps import Either, Steps
from django_resicache._runtime.drivers import arun, run

from . import callables, http, keys, privacy, release, self_test, watching
from .late_vary import LateVary
from .lookup import PageFinder
from .render import Render, log_wholesale_read
from .visitor import Visitor

View = TypeVar("View", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class _Options:
    """The checked arguments of one `cache_page`."""

    timeout_ms: int | None
    browser_timeout_s: int | None
    alias: str
    key_prefix: str
    tags: tuple[str, ...] | Callable[..., Any]
    vary_on: Callable[[Any], Any] | None
    ignored_params: re.Pattern[str] | None
    finder: PageFinder
    late_vary: LateVary


def cache_page(
    timeout: policy.Duration | str | None,
    *,
    cache: str | None = None,
    key_prefix: str | None = None,
    tags: Tags | Callable[..., Any] = (),
    vary_on: Callable[[Any], Any] | None = None,
    ignore_params: Tags = (),
    track: bool = True,
    browser_timeout: policy.Duration | None = None,
    **options: Unpack[PolicyOptions],
) -> Callable[[View], View]:
    """Cache a view's pages. Each is rendered once across all processes, and one user's never reaches another.

    In an outage the view is simply called.

    Args:
        timeout: Seconds or a `timedelta`. A shorter `max-age` from the view wins. With `None`, the view's `max-age`
            or else `CACHE_MIDDLEWARE_SECONDS` decides.
        cache: The alias in `CACHES`, if not "default".
        key_prefix: Keeps these pages apart from others at the same URL.
        tags: One tag, several, or a function of the view's arguments that gives them.
        vary_on: A function of the request that names its user or tenant. Each then has a copy of their own.
        ignore_params: Names or globs of query parameters, such as "utm_*", that neither the key nor the view sees.
        track: With the option `TRACK`, False says that a page may be as old as its timeout.
        browser_timeout: The longest that a browser may show a page without asking again. By default that is the rest
            of the timeout, or no time at all if the page read a tracked table.
        options: Policy options in lower case, such as `jitter=0`.
    """
    if callable(timeout):
        raise TypeError("cache_page needs a timeout, as in @cache_page(60).")
    if vary_on is not None and not callable(vary_on):
        raise TypeError(f"vary_on must be a function of the request, not {vary_on!r}.")
    parsed = policy.parse(options) | {"spares_quick_loads": False, "allows_background": False}
    timeout_ms = parsing.milliseconds(timeout)
    browser_ms = parsing.named("browser_timeout", browser_timeout, parsing.milliseconds)
    checked = _Options(
        browser_timeout_s=None if browser_ms is None else max(0, browser_ms // 1000),
        timeout_ms=timeout_ms,
        alias=cache or DEFAULT_CACHE_ALIAS,
        key_prefix=key_prefix or "",
        tags=tags if callable(tags) else tag_names(tags),
        vary_on=vary_on,
        ignored_params=keys.parameter_filter(parsing.named("ignore_params", ignore_params, parsing.names)),
        finder=PageFinder(timeout_ms, parsed, track=track),
        late_vary=LateVary(),
    )
    watching.start()  # The app does so sooner, if it is installed.

    def decorate(view: View) -> View:
        async def async_view(request: HttpRequest, /, *args: Any, **kwargs: Any) -> Any:
            return await arun(_respond(checked, view, request, args, kwargs))

        def sync_view(request: HttpRequest, /, *args: Any, **kwargs: Any) -> Any:
            return run(_respond(checked, view, request, args, kwargs))

        return cast(View, functools.wraps(view)(async_view if _is_async(view) else sync_view))

    return decorate


def _is_async(view: Any) -> bool:
    # `method_decorator` hands over a partial of the bound method. An async class's `dispatch` is a plain function.
    instance = getattr(getattr(view, "func", view), "__self__", None)
    is_dispatch = getattr(view, "__name__", "") == "dispatch"
    return bool(iscoroutinefunction(view) or (is_dispatch and getattr(instance, "view_is_async", False)))


def _respond(options: _Options, view: Callable[..., Any], view_request: Any, args: Any, kwargs: Any) -> Steps[Any]:
    """Gives the response: a stored page, or the view's, which is stored if others may see it."""
    if not hasattr(view_request, "META"):
        raise TypeError("cache_page did not get a request. On a method, apply it with @method_decorator.")
    request: HttpRequest = vars(view_request).get("_request", view_request)  # REST framework wraps Django's.
    call_view = Either(*[lambda: view(view_request, *args, **kwargs)] * 2)
    engine = engine_for_feature(options.alias)
    if engine is None or request.method not in ("GET", "HEAD"):
        return (yield call_view)
    if not engine.protects:  # A bare value has no tags to purge it by, and no age.
        return _bypassed((yield call_view), "protect-off")
    reads = watching.reads_of(request) if isinstance(request, HttpRequest) else None
    if reads is None or not self_test.passes():  # What the view reads would go unseen.
        return _bypassed((yield call_view), "privacy-unknown")
    if request.META.get("CONTENT_LENGTH") not in (None, "", "0", 0) or "HTTP_TRANSFER_ENCODING" in request.META:
        return _bypassed((yield call_view), "body")
    if options.vary_on is None and "HTTP_AUTHORIZATION" in request.META:
        return _bypassed((yield call_view), "user")
    if privacy.changed_session(request):  # What middleware found in it can no longer be compared.
        return _bypassed((yield call_view), "cookie")

    query = keys.query_without(request.META.get("QUERY_STRING", ""), options.ignored_params)
    owner = yield from callables.owner_of(options.vary_on, view_request)
    tags = options.tags
    if callable(tags):
        tags = yield from callables.tags_from(functools.partial(tags, view_request, *args, **kwargs))
    url_tag = keys.url_tag(request.path, query)
    deployed = engine.config.options.release or release.current()
    key = f"{url_tag}.{keys.copy_name(view_request, request, query, options.key_prefix, owner, deployed)}"
    if reads.wholesale_reader:
        log_wholesale_read(reads.wholesale_reader)
        return _bypassed((yield call_view), "whole-request")
    visitor = Visitor(request, reads, may_be_personal=options.vary_on is not None, declared=options.late_vary.items)
    personal_items = visitor.personal_items_read() | options.finder.personal_items(key)
    if options.vary_on is None and personal_items and (yield from visitor.is_personal(personal_items)):
        return _bypassed((yield call_view), "user")
    found = yield from options.finder.find(engine, visitor, key, (url_tag, *tags))
    watch_vary = functools.partial(options.late_vary.watch, drop_page=lambda: run(engine.invalidate_tags({url_tag})))
    if isinstance(found, http.Page):
        reads.rendered.update(found.vary)  # For a cached view that has called this one.
        response = http.serve(request, found)
        watch_vary(response, found.vary)
        return response
    if found is None:
        return _bypassed((yield call_view), "vary")

    same_owner = None
    if options.vary_on:
        same_owner = functools.partial(callables.has_owner, options.vary_on, view_request, owner)
    render = Render(
        found,
        visitor,
        query=query,
        timeout_ms=options.timeout_ms,
        browser_timeout_s=options.browser_timeout_s,
        same_owner=same_owner,
        on_personal=functools.partial(options.finder.note_personal, key),
        on_stored=watch_vary,
    )
    try:
        with render.running():
            response = yield call_view
        return (yield from render.returned(response))
    except GeneratorExit:
        raise
    except BaseException as error:
        return (yield from render.failed(error))


def _bypassed(response: Any, reason: str) -> Any:
    return http.report(response, f"fwd=bypass; detail={reason}") if hasattr(response, "headers") else response
