"""A `{% cache %}` fragment: a protected load that varies on the request as a page does, and may hold holes.

Requests are watched only once a process has met a cached page or fragment. So on a site that has only fragments, the
request that compiles a process's first one renders them without the cache, as do any that are already running.

In a `shared=True` view, a fragment is shared as its page is, and is not stored if it reads the user.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from django.contrib.messages import get_messages
from django.core.exceptions import SynchronousOnlyOperation
from django.http import HttpRequest
from django.template import Context, NodeList
from django.utils.safestring import SafeString

from django_resicache._backend.differences import first_difference
from django_resicache._backend.engine import Engine
from django_resicache._backend.loader import Private, Verification
from django_resicache._backend.requests import LoadRequest
from django_resicache._backend.variants import SLOT_DIGITS, Caller, RequestFact, Variants
from django_resicache._core import extensions
from django_resicache._core.digests import digest
from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.scope import scopes
from django_resicache._core.load.tally import Topic
from django_resicache._core.steps import Steps
from django_resicache._runtime.drivers import run

from . import shared
from .holes import markers
from .holes.markers import Hole, Holes
from .inputs import release
from .keys import ALL_PAGES
from .request import privacy, self_test, stand_ins
from .request.reads import Reads
from .request.visitor import USER, Variant, Visitor

_POLICY = {"spares_quick_loads": False, "allows_background": False}  # Its context ends with the request.
_TOKEN_USED = "CSRF_COOKIE_NEEDS_UPDATE"
_UNKNOWN = Variant("unknown", 0)  # Nothing is stored with it, so it suits no entry.

Parts = list[Any]  # Text, and holes as plain sequences.

# For each fragment that is rendering, what it has done that a hit would skip.
_effects: ContextVar[tuple[list[Reason], ...]] = ContextVar("resicache_fragment_effects", default=())


def refuse_those_rendering(reason: Reason) -> None:
    """Their text is neither stored nor given to those who wait for it."""
    for effects in _effects.get():
        effects[:] = effects or [reason]


class Fragment:
    """One use of the tag.

    It stores the items that it varies on, a digest of their values, and its parts.
    """

    def __init__(self, engine: Engine, variants: Variants, name: str, nodes: NodeList, context: Context) -> None:
        self._tally = engine.count_call("fragment", name)
        self._engine, self._variants, self._nodes, self._context = engine, variants, nodes, context
        self._template_request = request_of(context)
        self._request = markers.unwrapped(self._template_request)
        self._visitor: Visitor | None = None
        self._shared_page_key: str | None = None
        self._rendered: Parts | None = None
        self._obstacle = Reason("vary")  # Why it is rendered without the cache, if it is.

    def text(self, djangos_key: str, timeout: int | None, tags: tuple[str, ...]) -> str:
        parts = self._find(djangos_key, timeout, tags) if self._can_observe() else None
        if parts is None:
            self._tally.note_bypass(self._obstacle)
            return self._nodes.render(self._context)
        texts = (
            part if isinstance(part, str) else markers.place(Hole(*part), self._template_request) for part in parts
        )
        return SafeString("".join(texts))

    def _can_observe(self) -> bool:
        request = self._request
        for obstacle_for in extensions.fragment_obstacles:
            if obstacle := obstacle_for(request):
                self._obstacle = obstacle
                return False
        if request is None:
            return True
        reads = stand_ins.reads_of(request) if isinstance(request, HttpRequest) else None
        if reads is None or not self_test.passes():
            self._obstacle = Reason("privacy-unknown")
            return False
        if obstacle := _hidden_reads(request, reads):
            self._obstacle = obstacle
            return False
        options = self._engine.config.options
        if in_shared_page := shared.fragment_visitor(request, options):
            self._visitor, self._shared_page_key = in_shared_page, in_shared_page.page_key
        else:
            self._visitor = Visitor(request, reads, options, may_be_personal=True, view_request=self._template_request)
        return True

    def _items_read(self) -> list[str]:
        """All that has been read so far: whoever read it may have left the result on the request."""
        return sorted(self._visitor.items_read()) if self._visitor else []

    def _variant(self, items: Sequence[str]) -> Steps[Variant]:
        if self._visitor is None:
            return Variant("", 0)
        try:
            return (yield from self._visitor.variant(items))
        except SynchronousOnlyOperation:  # On an event loop, the user can't be loaded.
            return _UNKNOWN

    def _find(self, djangos_key: str, timeout: int | None, tags: tuple[str, ...]) -> Parts | None:
        """None if it must be rendered without the cache."""
        engine, items = self._engine, self._items_read()
        deployed = engine.config.options.release or release.current()
        name = repr((djangos_key, deployed, items, self._site()))
        # It may hold what a shared page's access checks found, so only those who may see that page may find it.
        stem = f"resicache.fragment.{digest(name + (self._shared_page_key or ''))}"
        ending = engine.tags_ending_with(djangos_key)  # Sites delete a fragment by Django's key.

        def request_for(key: str) -> LoadRequest:
            return LoadRequest(
                [key],
                self._load,
                timeout,
                tags=(ALL_PAGES, *tags),
                data_tags={key: ending},
                policy=_POLICY,
                varying=self._variants.varying,
                tally=self._tally,
                verification=Verification(_difference, self._suits),
            )

        def request_fact_in(stored: Parts) -> RequestFact | None:
            """None where there is nothing to test: this use has just rendered it, or it has this request's fact."""
            if self._rendered is not None or (stored[0] == items and stored[1] == variant.digest):
                return None
            return stored[0], stored[1]

        if (variant := run(self._variant(items))) is _UNKNOWN:
            return None
        # It will vary at least on what has been read already, so the search starts at a key made from that.
        first = f"{stem}.{digest(stem + variant.digest)[:SLOT_DIGITS]}"
        caller = Caller(f"{stem}.next", request_for, request_fact_in, self._variant)
        found = run(self._variants.find(engine, first, caller))
        if isinstance(found, Reason) or self._rendered is not None:
            return self._rendered
        items, _, parts = found.value
        if self._visitor:
            self._visitor.reads.rendered.update(items)  # For the page or the fragment around it.
        return list(parts)

    def _suits(self, stored: Parts) -> Steps[bool]:
        return self._visitor is None or bool((yield from self._variant(stored[0])).digest == stored[1])

    def _site(self) -> tuple[str, str] | None:
        """What a page has in its key, and so is not among the items."""
        return None if self._request is None else (self._request.scheme, self._request.get_host())

    def _load(self) -> object:
        effects: list[Reason] = []
        token = _effects.set((*_effects.get(), effects))
        try:
            entry = self._render_entry()
        finally:
            _effects.reset(token)
        return Private(None, effects[0]) if effects else entry

    def _render_entry(self) -> object:
        scopes.get()[-1].is_fragment = True
        request, visitor = self._request, self._visitor
        reason = None
        if visitor is None:
            parts, is_whole = self._render_with_holes()
        else:
            earlier_use = dict.pop(request.META, _TOKEN_USED, None)
            visitor.reads.renders += 1
            try:
                with visitor.attributes.watched():
                    parts, is_whole = self._render_with_holes()
                reason = self._why_for_one_response(visitor, parts)
            finally:
                visitor.reads.renders -= 1
                if earlier_use is not None:
                    dict.setdefault(request.META, _TOKEN_USED, earlier_use)
        self._rendered = parts
        items = self._items_read()
        variant = run(self._variant(items))
        loses_types = not self._engine.runtime.codec.faithful and any(
            Hole(*part).values for part in parts if not isinstance(part, str)
        )
        if reason or not is_whole or variant is _UNKNOWN or loses_types:
            return Private(None, reason or Reason("private" if is_whole else "holes"))
        for item, line in visitor.lines_that_read(items).items() if visitor else ():
            self._tally.note(Topic.VARIES, item, line)
        return [items, variant.digest, parts]

    def _why_for_one_response(self, visitor: Visitor, parts: Parts) -> Reason | None:
        request = visitor.request
        if self._shared_page_key and USER in visitor.personal_items_read():
            return visitor.personal_reason()  # The token that the access checks read is not among its items.
        if privacy.used_csrf_token(request):
            return Reason("csrf-token")
        if privacy.used_csp_nonce(request) and markers.text_of(markers.CSP_NONCE, request) in repr(parts):
            return Reason("csp-nonce")
        if privacy.used_messages(get_messages(request)) and privacy.has_messages(request):
            return Reason("messages")
        return _hidden_reads(request, visitor.reads) or next(visitor.attributes.too_large(), None)

    def _render_with_holes(self) -> tuple[Parts, bool]:
        """Also tells whether it may be stored. `holes/places.py` knows this method by its name."""
        context, request = self._context, self._template_request
        # The context's own remember their first use, which may have been outside the fragment.
        stand_ins: dict[str, Any] = {}
        if request is not None and "csrf_token" in context:
            stand_ins["csrf_token"] = markers.csrf_token(request)
        if request is not None and context.get("csp_nonce") is not None:
            stand_ins["csp_nonce"] = markers.Nonce(request)
        made = Holes(self._request)
        with context.push(stand_ins), made.collecting():
            text = self._nodes.render(context)
            if is_lost := len(markers.markers_in(text, made.by_marker)) < len(made.by_marker):
                made.is_open = False
                text = self._nodes.render(context)
        pieces = markers.MARKER.split(text)
        parts = [list(made.by_marker[piece]) if piece in made.by_marker else str(piece) for piece in pieces]
        # With no request to watch, a token that was passed in as a variable would go unseen.
        return parts, not is_lost and not (request is None and _holds_secret(text, context))


def _difference(old: Parts, new: Parts) -> str | None:
    """Nowhere, if they are for different visitors."""
    return first_difference(old[2], new[2], name="part") if old[:2] == new[:2] else None


def _hidden_reads(request: HttpRequest, reads: Reads) -> Reason | None:
    """Why what has been read of the request can't be compared with another's, if so."""
    if reads.wholesale_reader:
        return Reason("whole-request", reads.wholesale_reader)
    return Reason("session") if privacy.changed_session(request) else None


def _holds_secret(text: str, context: Context) -> bool:
    return any(str(secret) in text for name in ("csrf_token", "csp_nonce") if (secret := context.get(name)))


def request_of(context: Context) -> Any:
    """The request that a template can reach, if any."""
    request = getattr(context, "request", None) or context.get("request")
    return request if hasattr(request, "META") else None
