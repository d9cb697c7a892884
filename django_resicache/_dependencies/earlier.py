"""What a request read before its page's load began, as middleware does: tables, and the results of protected calls.

The results may be on the request, where the view uses them unseen, so the page must depend on them too. A read is only
noted, which costs no round trip. The tokens are taken if a page comes to be rendered.
"""

import time
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar, Token
from typing import NamedTuple

from django.http import HttpRequest

from django_resicache._core.envelope import BEHIND_MARK, Undecodable, version_of
from django_resicache._core.load.exemption import counted_page, is_exempt
from django_resicache._core.load.ports import MayExist, Unavailable
from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.scope import Scope, hand_up_entry, refuse_all, running_scopes, scopes
from django_resicache._core.load.state import Progress
from django_resicache._runtime.drivers import run
from django_resicache._runtime.process import Runtime

from . import plain_keys, tokens
from .earlier_keys import EarlierKeys

MOST_READS = 100  # Different ones. A page that comes after more is not stored.

Follow = Callable[..., None]  # Makes the running load depend on a read. It takes the read's time, and its arguments.


class _Notes:
    """The reads of one request, in the order in which they were made. None is ever removed."""

    def __init__(self, request: HttpRequest) -> None:
        self.request = weakref.ref(request)  # A task that the request starts may keep this object.
        # When each was made, and whether that was before the URL was resolved.
        self.reads: dict[tuple[Follow, tuple[Hashable, ...]], tuple[float, bool]] = {}
        self.keys: EarlierKeys | None = None  # Made at the first use of a plain key.


class EarlierReads(NamedTuple):
    """The reads that a request had made at one moment."""

    notes: _Notes
    how_many: int
    skipped: int = 0  # So many of the first are left out.

    def follow(self, scope: Scope, *, only_before_routing: bool) -> None:
        """Make the load depend on them. Call it on the thread that has the request's connections."""
        if self.how_many > MOST_READS:
            scope.refuse(Reason("too-many", "things in earlier middleware"))
        with scope.entered():
            reads = list(self.notes.reads.items())[self.skipped : self.how_many]
            for (follow, arguments), (read_at, is_before_routing) in reads:
                if scope.has_all_tokens and (is_before_routing or not only_before_routing):
                    follow(read_at, *arguments)


current: ContextVar[_Notes | None] = ContextVar("resicache_earlier_reads", default=None)


def begin(request: HttpRequest) -> Token[_Notes | None]:
    """When a handler starts to answer it. Middleware may yet turn a HEAD into a GET."""
    return current.set(_Notes(request) if request.method in ("GET", "HEAD") else None)


def end(token: Token[_Notes | None]) -> None:
    if (found := current.get()) and found.keys:
        found.keys.learn()
    current.reset(token)
    if current.get():  # Another request's middleware has made this one, and may keep its answer.
        note(_refuse, Reason("untracked", "a request that earlier middleware made"))


def made_by(request: HttpRequest) -> EarlierReads | None:
    """Those so far. None if there were none, or if no handler is answering the request."""
    found = current.get()
    if not (found and found.reads and found.request() is request):
        return None
    return EarlierReads(found, len(found.reads))


def made_since(before: EarlierReads | None, request: HttpRequest) -> EarlierReads | None:
    """Those that have come since `made_by` gave `before`. None if there were none."""
    now, skipped = made_by(request), before.how_many if before else 0
    return now._replace(skipped=skipped) if now and now.how_many > skipped else None


def keys_of(request: HttpRequest) -> EarlierKeys | None:
    """None if it has used no plain key so far."""
    found = current.get()
    return found.keys if found and found.request() is request else None


@contextmanager
def unnoted() -> Iterator[None]:
    """Around a protected call that is noted in another way."""
    token = current.set(None)
    try:
        yield
    finally:
        current.reset(token)


def note(follow: Follow, *arguments: Hashable, read_at: float | None = None) -> None:
    """Inside a load it does nothing, since the load's scope sees the read."""
    found = current.get()
    if found and (request := found.request()) and len(found.reads) <= MOST_READS and not scopes.get():
        found.reads.setdefault((follow, arguments), (read_at or time.monotonic(), request.resolver_match is None))


def note_keys(runtime: Runtime, values: Mapping[bytes, bytes | None]) -> None:
    """An exact call has found these stored bytes. Inside a load it does nothing, as `note` does."""
    found = current.get()
    if found and (request := found.request()) and not (scopes.get() or is_exempt()):
        found.keys = found.keys or EarlierKeys()
        found.keys.note_reads(runtime.events.alias, values, is_before_routing=request.resolver_match is None)


def note_stored(runtime: Runtime, values: Mapping[bytes, bytes]) -> None:
    """An exact call is storing these bytes. It calls `note_written` as well."""
    found = current.get()
    if found and found.keys and not scopes.get():
        found.keys.note_stored(runtime.events.alias, values)


def note_written(runtime: Runtime, keys: Collection[bytes]) -> None:
    if found := current.get():
        found.keys = found.keys or EarlierKeys()
        found.keys.note_writes(runtime.events.alias, keys)
        plain_keys.note_written(runtime, keys)


def note_hit(runtime: Runtime, key: bytes, raw: bytes) -> None:
    note(_follow_entries, runtime, ((key, version_of(raw)),))


def note_call(runtime: Runtime, call: Progress) -> None:
    """When it has ended, in whatever way."""
    keys = call.plan.tags_by_key
    if len(keys) > tokens.MOST_TOKENS:
        note(_refuse, Reason("too-many", "keys in earlier middleware"))
        return
    if len(call.versions) + len(call.denied) < len(keys):
        # Some result is stored nowhere, so nothing will tell when it is out of date.
        note(_refuse, Reason("untracked", f"{call.plan.name} in earlier middleware"))
        return
    if call.versions:
        note(_follow_entries, runtime, tuple(call.versions.items()))
    if call.denied:
        note(_follow_denials, call.plan.may_exist, tuple(call.denied))


def _refuse(read_at: float, reason: Reason) -> None:
    refuse_all(running_scopes(), reason)


def _follow_entries(read_at: float, runtime: Runtime, versions: tuple[tuple[bytes, bytes], ...]) -> None:
    """Read them again, now as part of the load. Each must still be the very value that the request was given."""
    loads, keys = running_scopes(), [key for key, _ in versions]
    run(tokens.depend_on_keys(runtime, loads, keys))
    overtaken = Reason("overtaken", "a value that earlier middleware read")
    try:
        found = run(runtime.store.read(keys, ())).found
        if tuple((key, version_of(raw)) for key, raw, _ in found if raw) != versions:
            refuse_all(loads, overtaken)
            return
        for key, raw, ttl_ms in found:
            entry = runtime.codec.open(key, raw or b"")
            entry.ttl_ms = ttl_ms
            hand_up_entry(loads, runtime, key, entry)
            if ttl_ms >= 0 and (page := counted_page()):
                page.deadline.end_in(ttl_ms / 1000, key)
            if entry.flags & BEHIND_MARK:
                refuse_all(loads, Reason("marked"))
        run(tokens.keep_bounded(loads))
    except Unavailable as error:
        refuse_all(loads, error.reason)
    except Undecodable:
        refuse_all(loads, overtaken)


def _follow_denials(read_at: float, may_exist: MayExist, keys: tuple[bytes, ...]) -> None:
    if any(run(may_exist(keys))):  # Asking gives the load its tokens.
        refuse_all(running_scopes(), Reason("overtaken", "a row that earlier middleware found missing"))
