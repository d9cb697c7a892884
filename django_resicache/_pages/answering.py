"""A request's way through the page cache. It gets a stored page, renders one, or passes the cache by."""

import functools
from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponseBase

from django_resicache._aliases import engine_for_feature
from django_resicache._backend.deferred import DeferredLoad
from django_resicache._backend.engine import Engine
from django_resicache._core.envelope import new_token
from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.scope import refuse_all, running_scopes
from django_resicache._core.steps import Either, Steps
from django_resicache._dependencies import earlier
from django_resicache._runtime.site_thread import on_site_thread

from . import admission, callables, final_response, keys
from .admission import Bypass
from .holes.markers import unwrapped
from .http import status, stored_page
from .inputs import effects, release
from .options import PageOptions
from .page_request import PageRequest, ViewCall
from .render import Render
from .request.reads import Reads
from .request.visitor import Visitor
from .row_names import NO_PATTERN
from .shared import SharedVisitor

Found = HttpResponseBase | Render | Bypass


def respond(options: PageOptions, view: Callable[..., Any], view_request: Any, args: Any, kwargs: Any) -> Steps[Any]:
    """Gives a decorated view's response: a stored page, or the view's own, which is stored if others may see it."""
    if not hasattr(view_request, "META"):
        raise TypeError("cache_page did not get a request. On a method, apply it with @method_decorator.")

    def call() -> Any:
        return view(view_request, *args, **kwargs)

    call_view = Either(call, call)
    effects.note("cache-page")  # The middleware leaves this view to us.
    found = yield from look_up(options, ViewCall(view_request, args, kwargs, call_view))
    if found is None:
        return (yield call_view)
    if isinstance(found, Bypass):
        try:
            response = yield call_view
        except Exception as error:
            found.note_error(error)
            raise
        return found.finish(response)
    if isinstance(found, Render):
        return (yield from found.guarded(found.run_view()))
    return found


def look_up(options: PageOptions, view: ViewCall) -> Steps[Found | None]:
    """Gives a stored page's response, the `Render` that is to make one, or a `Bypass`.

    None means that this is no request for a page, as with a POST. It is not counted.
    """
    request: HttpRequest = unwrapped(view.request)
    engine = engine_for_feature(options.alias)
    if engine is None or request.method not in ("GET", "HEAD"):
        return None
    if final_response.is_awaited(request):  # It holds a page's lease until it ends, so it must wait for no other.
        # A load around this view would lack its tags.
        refuse_all(running_scopes(), Reason("untracked", "a view that it calls"))
        return None
    if not engine.protects:  # A bare value has no tags to purge it by, and no age.
        return Bypass(engine, request, Reason("protect-off"))
    reads = yield from admission.admit(request, has_vary_on=options.vary_on is not None, shared=options.shared)
    if isinstance(reads, Reason):
        return Bypass(engine, request, reads)
    return (yield from _find(options, view, request, reads, engine))


def _find(options: PageOptions, view: ViewCall, request: HttpRequest, reads: Reads, engine: Engine) -> Steps[Found]:
    """Name the page of a request that has been admitted, and look for the copy that suits it."""
    query = dict.get(request.META, "QUERY_STRING", "")
    if options.ignored_params:
        query = keys.query_without(query, options.ignored_params)
    owner = (yield from callables.owner_of(options.vary_on, view.request)) if options.vary_on else ""
    tags = options.tags
    if callable(tags):
        tags = yield from callables.tags_from(functools.partial(tags, view.request, *view.args, **view.kwargs))
    deployed = engine.config.options.release or release.current()
    is_shared = options.shared and admission.may_share(reads)
    prefix = options.key_prefix
    follows_keys = view.is_by_middleware or (options.finder.track and engine.config.tracked_as)
    if follows_keys and (earlier_keys := earlier.keys_of(request)):
        if earlier_keys.are_too_many:
            return Bypass(engine, request, Reason("too-many", "keys in earlier middleware"))
        prefix += earlier_keys.digest(only_before_routing=is_shared)
    url_tag, key = keys.page_names(view.request, request, query, prefix, owner, deployed)
    if reads.wholesale_reader:  # Asked only now, since `vary_on` or `tags` may be that reader.
        admission.log_wholesale_read(reads.wholesale_reader)
        return Bypass(engine, request, Reason("whole-request", reads.wholesale_reader))
    if status.is_dry_run():
        key += f".{new_token().hex()}"  # No page is there, and nobody waits for this one.

    visitor: Visitor
    if is_shared:
        key += ".shared"  # No view without the access checks may find it.
        visitor = SharedVisitor(request, reads, engine.config.options, view_request=view.request, page_key=key)
    else:
        visitor = Visitor(
            request,
            reads,
            engine.config.options,
            may_be_personal=options.vary_on is not None,
            per_user=options.per_user,
            view_request=view.request,
        )
    if options.vary_on is None:
        personal_items = visitor.personal_items_read() | options.finder.personal_items(key)
        if personal_items and (yield from visitor.lacks_own_copy(personal_items)):
            return Bypass(engine, request, options.finder.personal_reason(key) or visitor.personal_reason())

    earlier_reads = earlier.made_by(request)  # Before the lookup, which is such a read for any later page.
    match = getattr(request, "resolver_match", None)
    view_name = match.view_name if match else NO_PATTERN
    found = yield from options.finder.find(
        engine, visitor, key, (url_tag, keys.ALL_PAGES, *tags), view_name, options.rechecker
    )
    if isinstance(found, Reason):
        return Bypass(engine, request, found)
    if not found.deferred:
        page: stored_page.Page = found.value
        tally = engine.count_call("view", page.row or view_name)
        if page.is_rechecked:
            tally.note_recheck()
        reads.rendered.update(page.vary)  # For a cached view that has called this one.
        response: HttpResponseBase = yield from stored_page.serve(request, page)
        return response
    if found.deferred.scope.is_refused_for("busy"):  # Watching and comparing its render would be wasted too.
        found.deferred.abandon()
        return Bypass(engine, request, Reason("busy"))
    address = keys.Address(engine, request, query, has_owner=options.vary_on is not None)
    asked = PageRequest(options, view, visitor, address, key, query, owner)
    return (yield from _begin_render(found.deferred, asked, earlier_reads))


def _begin_render(
    pending: DeferredLoad, asked: PageRequest, earlier_reads: earlier.EarlierReads | None
) -> Steps[Render]:
    """The page depends on what middleware has read too, since the view may use those results unseen."""
    if isinstance(asked.visitor, SharedVisitor):
        asked.visitor.watch_identity()
    pending.scope.is_middleware_page = asked.view.is_by_middleware
    if (rechecker := asked.options.rechecker) and pending.scope.tracked and pending.scope.has_all_tokens:
        pending.scope.recording = rechecker.new_recording()
    render = Render(pending, asked)
    for reads in filter(None, (earlier_reads, asked.visitor.reads_for_user)):
        # A shared page's access checks run on hits too, and nothing that they found is in the page.
        is_shared = isinstance(asked.visitor, SharedVisitor)
        follow = functools.partial(reads.follow, pending.scope, only_before_routing=is_shared)
        yield from render.guarded(on_site_thread(follow))
    return render
