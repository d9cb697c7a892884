"""A request's way through `PageCacheMiddleware`, which differs from the decorator's in who calls the view.

Django does, after `process_view` has looked the page up. So transactions, and the hooks for exceptions and templates,
stay Django's.
"""

import dataclasses
import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import ResolverMatch

from django_resicache._aliases import engine_for_feature
from django_resicache._core.load.reasons import Reason
from django_resicache._core.memo import Memo
from django_resicache._core.steps import Either, Steps
from django_resicache._tracking.recheck import watched
from django_resicache._tracking.recheck.rechecker import ViewRechecker

from . import refused_views, rules
from .admission import Bypass
from .answering import look_up
from .decorator import has_own_cache_page
from .holes import lost, now_tag
from .http import status, stored_page
from .inputs import clock_readers, effects, services
from .options import PageOptions, checked_options
from .page_request import ViewCall
from .refused_views import Passing, Url, ViewRecord
from .render import Render

MOST_VIEWS = 2000
MOST_PATHS = 5000
# The hooks find it on the request by this name. Left there, it would make a cycle that only the collector frees.
_PASSAGE = "_resicache_passage"


def watch() -> None:
    """Apply the patches that only the middleware needs."""
    services.watch()
    clock_readers.watch()
    now_tag.watch()
    watched.install()
    effects.watch()  # Last, since it raises if another alias's BACKEND can't be imported.


class WholeSite:
    """The work of one `PageCacheMiddleware`, whose attributes and `should_cache` it consults."""

    def __init__(self, middleware: Any) -> None:
        self._middleware = middleware
        self._options_by_view = functools.lru_cache(maxsize=MOST_VIEWS)(self._new_options)
        # A wrong setting stops the server from starting.
        self._new_options("")
        self._rules = rules.from_settings()
        self._options_by_path: Memo[tuple[str, str], PageOptions | None] = Memo(MOST_PATHS)
        self._records: Memo[str, ViewRecord] = Memo(MOST_VIEWS)  # By the options' key prefix.
        watch()

    def before_view(self, request: HttpRequest, view: Callable[..., Any], args: Any, kwargs: Any) -> Steps[Any] | None:
        """The steps that look the page up, if it is worth it. Unless they give one, Django is to call the view."""
        match = request.resolver_match
        # A request has a passage already if its render has lost a hole, so that the view is being called again.
        if request.method not in ("GET", "HEAD") or match is None or _PASSAGE in vars(request):
            return None
        options = self._options_for(request, match)
        if options is None:
            return None
        record = self._records.get(options.key_prefix)
        if record is None or record.view is not view:
            record = ViewRecord(view, refused_views.why_never_cached(view, match), has_own_cache_page(view))
            self._records[options.key_prefix] = record
        if record.has_cache_page:
            return None
        url = refused_views.url_of(request)
        refusals = record.refusals_to_heed(url)
        # `explain` and `assert_hit` ask what a render would meet now.
        if (refusals or record.never_cached) and not status.listener.get():
            if engine := engine_for_feature(options.alias):
                vars(request)[_PASSAGE] = Passing(engine, match, record, url, refusals)
            return None
        get_response = functools.partial(self._middleware.get_response, request)
        call = ViewCall(request, args, kwargs, Either(get_response, get_response), is_by_middleware=True)
        return _look_up(options, call, record, url)

    def note_error(self, request: HttpRequest, error: Exception) -> None:
        if isinstance(passage := vars(request).get(_PASSAGE), _Passage):
            passage.error = error

    def after_view(self, request: HttpRequest, response: Any) -> Steps[Any] | None:
        """The steps that give the response to send. Without steps, that is this one."""
        passage = vars(request).get(_PASSAGE)
        if isinstance(passage, _Passage):
            return _ending(request, passage.returned(response))
        vars(request).pop(_PASSAGE, None)
        if isinstance(passage, Passing):
            passage.finish(response)
        return None

    def after_error(self, request: HttpRequest, error: BaseException) -> Steps[Any]:
        """Django lets a cancellation through. The lease must still be given up."""
        passage = vars(request).pop(_PASSAGE, None)
        if not isinstance(passage, _Passage):
            raise error
        return (yield from passage.raised(error))

    def _options_for(self, request: HttpRequest, match: ResolverMatch) -> PageOptions | None:
        """None means that the request is to be left alone."""
        if not self._middleware.should_cache(request):
            return None
        # Middleware may choose the URLconf, so one URL can lead to several views.
        urlconf = getattr(request, "urlconf", None)
        view_name = f"{getattr(urlconf, '__name__', urlconf)} {match.view_name} {match.route}"
        if not self._rules:
            return self._options_by_view(view_name)
        try:
            return self._options_by_path[view_name, request.path_info]
        except KeyError:
            ruled = rules.options_for(self._rules, match.view_name, request.path_info)
            options = None if ruled is None else self._options_by_view(view_name, *sorted(ruled.items()))
            self._options_by_path[view_name, request.path_info] = options
            return options

    def _new_options(self, view_name: str, *ruled: tuple[str, Any]) -> PageOptions:
        """`ruled` are the options that rules give. They are part of the key, so a changed rule ends its pages."""
        rule = dict(ruled)
        options = checked_options(
            rule.get("timeout", settings.CACHE_MIDDLEWARE_SECONDS),
            cache=settings.CACHE_MIDDLEWARE_ALIAS,
            key_prefix=f"{settings.CACHE_MIDDLEWARE_KEY_PREFIX} {view_name}{rule or ''}",
            vary_on=self._middleware.vary_on,
            ignore_params=rule.get("ignore_params", self._middleware.ignore_params),
            browser_timeout=rule.get("browser_timeout", self._middleware.browser_timeout),
        )
        return dataclasses.replace(
            options,
            per_user=rule.get("per_user", False),
            allow=rule.get("allow", ()),
            rechecker=ViewRechecker(stored_page.as_rechecked),
        )


def _ending(request: HttpRequest, steps: Steps[Any]) -> Steps[Any]:
    try:
        return (yield from steps)
    finally:
        vars(request).pop(_PASSAGE, None)


def _look_up(options: PageOptions, call: ViewCall, record: ViewRecord, url: Url) -> Steps[Any]:
    """Gives a hit's response, which leaves nothing to finish. With None, Django is to call the view."""
    found = yield from look_up(options, call)
    if isinstance(found, (Render, Bypass)):
        passage = vars(call.request)[_PASSAGE] = _Passage(found, record, url)
        passage.watch(options.allow)
        return None
    if found is not None:
        record.note_fit(url)
    return found


class _Passage:
    """What the middleware's hooks share about a request that has missed."""

    def __init__(self, miss: Render | Bypass, record: ViewRecord, url: Url) -> None:
        self._miss, self._record, self._url = miss, record, url
        self.error: BaseException | None = None  # What the view or its template raised.
        self._watching = ExitStack()  # From the lookup until the handler returns.

    def watch(self, allowed: tuple[str, ...]) -> None:
        if isinstance(render := self._miss, Render):
            render.conduct = effects.Conduct(earlier_tags=frozenset(render.scope.tokens), allowed=allowed)
            self._watching.enter_context(render.conduct.watched())
            self._watching.enter_context(render.clock.watched())
            self._watching.enter_context(services.watched(render.conduct))
            self._watching.enter_context(render.running())

    def returned(self, response: Any) -> Steps[Any]:
        """Django's handler has returned. Gives the response to send."""
        self._watching.close()
        if isinstance(self._miss, Render):
            looks = refused_views.looks_of(response)
            template = self._miss.first_template
            self._miss.on_outcome = functools.partial(self._record.note_render, self._url, looks, template)
            return (yield from self._finish(self._miss, response))
        return self._miss.finish(response)

    def raised(self, error: BaseException) -> Steps[Any]:
        self._watching.close()
        if isinstance(error, GeneratorExit) or not isinstance(self._miss, Render):
            raise error
        return (yield from self._miss.failed(error))

    def _finish(self, render: Render, response: Any) -> Steps[Any]:
        """Gives the response to send. Django has rendered this one, or made it from an exception."""
        if self.error and render.conduct:
            # Other middleware may have made a 200 of it. That is then the first reason not to store it.
            render.conduct.effects = {"failed": Reason("failed", type(self.error).__name__)} | render.conduct.effects
            lost.forget_outside(render.holes, response)  # They were in a template that was cut short.
        if self.error and response.status_code >= 500:
            try:
                return (yield from render.failed(self.error))
            except Exception as error:  # No stored page stands in. Django has dealt with the error already.
                if error is not self.error:
                    raise
            finally:
                self.error = None  # Its traceback leads back to the request, and so to this object.
        return (yield from render.guarded(render.returned(response)))
