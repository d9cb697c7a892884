"""The one door to the load protocol. `get_or_set`, functions, pages and rows all come through `load` or `aload`."""

from functools import partial

from django_resicache._core.load.ports import Plan, Read, Unavailable
from django_resicache._core.load.protocol import Fetch
from django_resicache._core.load.scope import running_scopes
from django_resicache._core.steps import Steps, advance
from django_resicache._dependencies import earlier, tokens
from django_resicache._runtime.drivers import arun, run
from django_resicache._runtime.site_thread import on_site_thread

from . import fast_path, profilers
from .deferred import DeferredLoad
from .engine import Engine
from .fast_path import NOT_TRIED, Handover
from .loader import Load, SiteLoader
from .requests import LoadRequest, Outcome


def load(engine: Engine, request: LoadRequest, tried: Handover | None = None) -> Outcome:
    """`tried` is given by a caller who has been down the fast path already."""
    if tried is None:
        if profilers.is_watching(engine.cache, bulk=request.bulk):
            return run(profilers.show(engine.cache, request, steps_for(engine, request, sync=True), sync=True))
        found = fast_path.take(_fast_path_for(engine, request))
        if type(found) is not Handover:
            return Outcome({request.keys[0]: found})
        tried = found
    return run(tried.resume(steps_for(engine, request, sync=True, already_read=tried.read)))


async def aload(engine: Engine, request: LoadRequest, tried: Handover | None = None) -> Outcome:
    if tried is None:
        if profilers.is_watching(engine.cache, bulk=request.bulk):
            return await arun(profilers.show(engine.cache, request, steps_for(engine, request, sync=False), sync=False))
        found = NOT_TRIED if engine.has_key_function else await fast_path.atake(_fast_path_for(engine, request))
        if type(found) is not Handover:
            return Outcome({request.keys[0]: found})
        tried = found
    return await arun(tried.resume(steps_for(engine, request, sync=False, already_read=tried.read)))


def _fast_path_for(engine: Engine, request: LoadRequest) -> fast_path.Attempt:
    if request.bulk or request.refresh or (request.mirror and request.mirror.extra_read):
        return NOT_TRIED
    key, varying = request.keys[0], request.varying
    data_tags = request.data_tags[key] if request.data_tags else ()
    if varying and varying.first_key:
        data_tags = (*data_tags, *engine.tags_ending_with(varying.first_key))
    accept = engine.acceptor(varying.accept if varying else None, request.track)
    copier = varying.copier if varying else None
    return fast_path.protected_read(engine, key, request.version, request.tags, data_tags, accept, copier)


def steps_for(engine: Engine, request: LoadRequest, *, sync: bool, already_read: Read | None = None) -> Steps[Outcome]:
    """The whole call, as steps."""
    if engine.has_key_function:
        keys, plan = yield from on_site_thread(partial(_plan, engine, request, sync))
    else:
        keys, plan = _plan(engine, request, sync)
    call, outcome = Fetch(engine.runtime, plan), Outcome({})
    if call.enclosing and not request.mirror:
        yield from tokens.depend_on_keys(engine.runtime, call.enclosing, list(keys))
    if request.mirror and (extra_read := request.mirror.extra_read):
        try:
            read = engine.runtime.store.read_behind(extra_read, list(keys), call.tags_to_read(list(keys)))
            outcome.extra_reply, already_read = yield from read
        except Unavailable as error:
            call.go_offline(error.reason)

    steps = engine.refresh(call) if request.refresh else engine.fetch(call, already_read)
    if request.loader is not None:
        try:
            values = yield from steps
        finally:
            if earlier.current.get():
                earlier.note_call(engine.runtime, call)
    else:
        values = yield from advance(steps, steps.send, None, stop_at=(Load,))
    if call.enclosing:
        yield from tokens.keep_bounded(call.enclosing)
    outcome.offline = call.offline is not None
    if isinstance(values, Load):
        yield from values.prepare()
        outcome.deferred = DeferredLoad(call, steps, values)
    elif request.bulk:
        outcome.values = {key: values[name] for name, key in keys.items() if name in values}
    else:  # Django takes any object for a key, even one that can't be hashed.
        outcome.values = {str(key): values[name] for name, key in keys.items()}
    return outcome


def _plan(engine: Engine, request: LoadRequest, sync: bool) -> tuple[dict[bytes, str], Plan]:
    """Also gives the request's keys, by their names in Redis."""
    runtime, timeout_ms = engine.runtime, engine.timeout_ms(request.timeout)
    varying, mirror = request.varying, request.mirror
    keys = {engine.names.key(key, request.version): key for key in request.keys}
    tags = engine.names.tags(request.tags) if request.tags else ()
    if varying and varying.first_key:
        tags = (*tags, *engine.tags_ending_with(varying.first_key))
    if request.data_tags:
        tags_by_key = {name: (*tags, *request.data_tags[key]) for name, key in keys.items()}
    else:
        tags_by_key = dict.fromkeys(keys, tags)
    loader = SiteLoader(
        runtime,
        request.loader,
        timeout_ms,
        blocks_thread=sync,
        bulk_keys=keys if request.bulk else None,
        context=varying.settler if varying else None,
        verification=request.verification,
        # A key of the site's own has no variants, and facts would slow its hits. They are kept for a load around it.
        observes=bool(varying or mirror or request.data_tags or running_scopes()),
    )
    return keys, Plan(
        tags_by_key,
        loader,
        timeout_ms,
        runtime.policy.replace(request.policy) if request.policy else runtime.policy,
        accept=engine.acceptor(varying.accept if varying else None, request.track),
        bulk=request.bulk,
        may_exist=mirror.may_exist if mirror else None,
        tracked_as=engine.config.tracked_as if request.track else None,
        tally=request.tally,
        budget=runtime.page_budget if request.is_budgeted else None,
        mirrors_database=mirror is not None,
        is_reloaded_by_writer=mirror is not None and mirror.is_reloaded_by_writer,
        is_read=mirror is None or mirror.is_read,
        may_be_counter=not (request.tally or request.bulk),
    )
