"""The life of one render: run the view, wait for its template and for the middleware, then store the page or give up.

`refusals.py` decides whether the page may be stored, and `preparing.py` makes what is stored.

A `TemplateResponse` is not rendered early, since that would come before the middleware that prepares it.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from django.conf import settings
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.http import Http404, HttpResponseBase, QueryDict

from django_resicache._backend.deferred import DeferredLoad
from django_resicache._backend.loader import Timed
from django_resicache._core.load.accounting import fact_item
from django_resicache._core.load.reasons import Reason, is_on_purpose
from django_resicache._core.load.tally import Topic
from django_resicache._core.steps import Steps
from django_resicache._dependencies import earlier
from django_resicache._runtime.drivers import run

from . import admission, final_response, preparing, refusals, shared
from .holes import filler, lost
from .http import status, stored_page, validators
from .inputs import stability
from .inputs.clock import ClockReads
from .inputs.effects import Conduct
from .keys import vary_names
from .page_request import PageRequest
from .request.reads import CONDITIONS
from .request.view_attributes import ViewAttributes
from .row_names import row_name

# The view's answer, not its failure: an old copy must not be served in its place.
_CLIENT_ERRORS = (Http404, PermissionDenied, BadRequest, SuspiciousOperation)
_LOST_HOLES = Reason("holes")
# Each of these makes a page differ from its last render, so a comparison would report one fault twice.
_NEVER_THE_SAME = ("csrf-token", "csp-nonce")
# A scope's other reasons, such as "overtaken", may only be the result of the view's own write.
_UNTRACKABLE = ("too-many", "unknown-source")


class Render:
    """One run of the view. It holds the page's lease until it stores the page, gives up or fails."""

    def __init__(self, pending: DeferredLoad, asked: PageRequest) -> None:
        self.scope = pending.scope
        self.scope.is_page = True
        self.scope.found_key_tags = set() if "cache-write" in asked.options.allow else None
        self.holes = lost.new_holes(asked.request)
        self.conduct: Conduct | None = None  # The middleware sets it.
        self.clock = ClockReads()  # Only the middleware watches for them.
        self.on_outcome: Callable[[Reason | None], None] | None = None  # It is told why the page was not stored.
        self._asked = asked
        self._pending = pending
        self._attributes = ViewAttributes(asked.request)
        self._is_decided = False  # Whether the load has been given its page, its refusal or its error.
        self._began_s = time.monotonic()
        self._match = getattr(asked.request, "resolver_match", None)
        self._row = row_name(self._match)  # The response may lead to another.

    @property
    def first_template(self) -> str:
        return self.conduct.first_template if self.conduct else ""

    def _decide(self) -> None:
        """The load is about to be given its page, its refusal or its error. So its row is known."""
        self._is_decided = True
        self._tally = self._asked.address.engine.count_call("view", self._row)
        self._pending.count_in(self._tally)

    # Running the view.

    @contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds the view, and later its template, to see what they read."""
        visitor = self._asked.visitor
        with _hiding_parts_of(self._asked), shared.rendering_for(visitor), visitor.attributes.watched():
            visitor.reads.renders += 1
            try:
                with self.scope.entered(), self.holes.collecting():
                    yield
            finally:
                visitor.reads.renders -= 1

    def guarded(self, steps: Steps[Any]) -> Steps[Any]:
        """Gives what the steps give. Whatever they raise ends the render, as in `failed`."""
        try:
            return (yield from steps)
        except GeneratorExit:
            raise
        except BaseException as error:
            return (yield from self.failed(error))

    def run_view(self) -> Steps[Any]:
        """Gives the response to send."""
        with self.running():
            response = yield self._asked.view.effect
        return (yield from self.returned(response))

    def returned(self, response: Any) -> Steps[Any]:
        """The view has returned. Gives the response to send."""
        if (yield from self._give_up_if_holes_are_lost(response)):
            return status.report((yield self._asked.view.effect), "fwd=miss", _LOST_HOLES)
        if getattr(response, "is_rendered", True):
            return (yield from self._finish(response))
        self._finish_once_rendered(response)
        return response

    def _finish_once_rendered(self, response: Any) -> None:
        """Rendering a template response now would come before the middleware and negotiation that prepare it."""
        inner_render = vars(response).get("render")  # That of a cached view which this one has called.
        earlier_callbacks = list(getattr(response, "_post_render_callbacks", ()))
        unrendered_headers: dict[str, str] = {}
        watching = ExitStack()

        def render() -> Any:
            vars(response).pop("render", None)
            unrendered_headers.update(response.headers)
            try:
                with watching:
                    watching.enter_context(self.running())
                    rendered = (inner_render or response.render)()
            except BaseException as error:
                return run(self.failed(error))
            run(self._give_up(Reason("no-template")))  # If its content was set by hand, no callback has run.
            return rendered

        def finish(rendered: Any) -> Any:
            watching.close()  # What fills the holes is no part of the page.
            if not run(self._give_up_if_holes_are_lost(rendered)):
                return run(self._finish(rendered))
            again = lost.render_again(response, unrendered_headers, earlier_callbacks)
            return status.report(again, "fwd=miss", _LOST_HOLES)

        response.render = render
        response.add_post_render_callback(finish)

    # Storing the page.

    def _finish(self, response: Any) -> Steps[Any]:
        """The response is complete. Gives the one to send."""
        asked = self._asked
        if not hasattr(response, "streaming"):  # Django will say that the view returned no response.
            yield from self._give_up(Reason("failed"))
            return response
        self._row = row_name(self._match, response, self.first_template)
        validators.trust_those_compared(response, asked.visitor.reads.comparisons)
        if self.clock.lives_s and "clock" not in asked.options.allow:
            self.clock.shorten(self.scope.deadline)
            status.mark_as_bound_by_clock(response)
        if self.clock.lives_s or (self.conduct and self.conduct.effects):
            self.scope.recording = (
                None  # The same rows would not show that it is the same page, whatever a rule allows.
            )
        timeout_ms = preparing.lifetime_ms(asked.options, response, self.scope)
        reasons = yield from refusals.of_render(asked, response, self.scope, self.conduct)
        if timeout_ms <= 0 and all(reason.code != "cache-control" for reason in reasons):
            reasons.append(Reason("expired" if self.scope.deadline.left_ms() == 0 else "cache-control"))
        if timeout_ms > 0 and not self._is_decided and status.is_dry_run() and _may_hide_others(response, reasons):
            reasons += [reason for reason in self.scope.reasons if reason.code in _UNTRACKABLE]
            return (yield from self._offer(response, timeout_ms, reasons))
        if self.conduct and not self._is_decided and {reason.code for reason in reasons} == {"cache-write"}:
            # It may have filled a key. Then the next render writes nothing, and is stored if it equals this one.
            variant = yield from asked.visitor.variant(preparing.items_of(asked, response))
            yield from self._compare(
                variant.digest, stored_page.content_digest(response, self.holes.by_marker, self._attributes.take())
            )
        if reasons or self._is_decided:
            return (yield from self._refuse(response, reasons or [Reason("failed")]))
        return (yield from self._offer(response, timeout_ms))

    def _offer(self, response: Any, timeout_ms: int, known: Sequence[Reason] = ()) -> Steps[Any]:
        """Serialize the page now, and store it once middleware has had the response. Gives the one to send.

        A dry run, which stores nothing, comes here in spite of `known` reasons, in order to find the others too.
        """
        asked = self._asked
        content = (
            stored_page.content_digest(response, self.holes.by_marker, self._attributes.take())
            if self.conduct
            else None
        )
        page = yield from preparing.page_of(asked, response, self.scope, self.holes.by_marker, timeout_ms)
        row = "" if self._row == row_name(self._match) else self._row
        page = page._replace(request_attributes=self._attributes.take(), row=row)
        covered, cookies_read = {*page.vary, *vary_names(response.get("Vary", ""))}, asked.visitor.cookies_read()
        # The view's own cookies are among the known reasons, and are not middleware's.
        said_already = {*known, *(refusals.of_new_cookie(name) for name in response.cookies if known)}
        listing = yield from asked.address.listing(page.vary)
        self._decide()
        yield from self._pending.finish(Timed(page.to_store(), timeout_ms), listing)
        stored_page.limit_for_browsers(response, page)
        try:
            answer = status.report((yield from self._answer(response)), "fwd=miss")
        except GeneratorExit:
            raise
        except BaseException:
            yield from self._pending.settle(Reason("failed"))
            raise

        earlier_keys = earlier.keys_of(asked.request)

        def settle(sent: HttpResponseBase | None) -> Steps[None]:
            late = [Reason("failed")] if sent is None else [*refusals.of_final_response(sent, covered, cookies_read)]
            late += self._attributes.refusals(sent)
            if earlier_keys and not earlier_keys.has_written_as_expected:
                late.append(Reason("untracked", "a key that earlier middleware read"))
            late = [*known, *(reason for reason in late if reason not in said_already)]
            if content and _needs_comparing(late) and (unstable := (yield from self._compare(page.variant, content))):
                late.append(unstable)
            reason = yield from self._store_unless(late)
            status.amend(answer, reason)
            self._tell(reason, page.vary, others=late[1:], life_ms=timeout_ms)

        self._attributes.watch_the_others()
        if not final_response.await_it(asked.request, settle):
            yield from settle(answer)
        return answer

    def _compare(self, variant: str, content: bytes) -> Steps[Reason | None]:
        """Only for the middleware. With `cache_page`, somebody has said that the page may be kept."""
        key = self._asked.key.rpartition(".")[0] if status.is_dry_run() else self._asked.key  # Without its random end.
        try:
            return (yield from stability.compare(self._asked.address.engine, self._pending, key, variant, content))
        except GeneratorExit:
            raise
        except BaseException:
            if self._is_decided:  # Otherwise `guarded` gives the lease up.
                yield from self._pending.settle(Reason("failed"))
            raise

    def _store_unless(self, reasons: Sequence[Reason]) -> Steps[Reason | None]:
        """Gives the first reason why the page was not stored, or in a dry run, would not have been."""
        for reason in reasons:
            self.scope.refuse(reason)
        first = reasons[0] if reasons else None
        if not status.is_dry_run():
            return (yield from self._pending.settle(first))
        # Its own transaction may make a token seem too young, so that is not held against it.
        first = first or self.scope.why_token_is_missing()
        yield from self._pending.settle(first or Reason("dry-run"))
        return first

    def _answer(self, response: Any) -> Steps[Any]:
        """Fill the holes, and answer the request's conditions."""
        if holes := self.holes.by_marker:
            yield from filler.fill(self._asked.request, response, holes)
        return stored_page.conditional(self._asked.request, response, has_holes=bool(holes))

    # Not storing it.

    def _refuse(self, response: Any, reasons: Sequence[Reason]) -> Steps[Any]:
        """Gives the response to send."""
        asked, first = self._asked, reasons[0]
        yield from self._give_up(*reasons)
        if first.code == "user":
            asked.options.finder.note_personal(asked.key, asked.visitor.personal_items_read(), first)
        elif first.code == "whole-request":
            admission.log_wholesale_read(first.cause)
        return status.report((yield from self._answer(response)), "fwd=miss", first)

    def _give_up_if_holes_are_lost(self, response: Any) -> Steps[bool]:
        """Gives whether they are. The response must then be made again."""
        lost.forget_unused(self.holes, self._asked.request, response)
        if not lost.is_any_lost(self.holes, response):
            return False
        lost.remember_view(self._asked.request)
        yield from self._give_up(_LOST_HOLES)
        return True

    def _give_up(self, *reasons: Reason) -> Steps[None]:
        """The scope keeps every reason. The first is the one that is reported."""
        if not self._is_decided:
            self._decide()
            for reason in reasons:
                self.scope.refuse(reason)
            yield from self._pending.give_up(reasons[0])
            self._tell(reasons[0], others=reasons[1:])

    def failed(self, error: BaseException) -> Steps[Any]:
        """Gives the stored page, if it may stand in. Otherwise raises the error."""
        reason = Reason("failed", type(error).__name__)
        if isinstance(error, _CLIENT_ERRORS) or getattr(error, "status_code", 500) in range(400, 500):
            yield from self._give_up(reason)
        elif not self._is_decided:
            self._decide()
            self._tell(reason)
            page: stored_page.Page = yield from self._pending.fail(error)
            if (yield from self._asked.visitor.has_variant(page.vary, page.variant)):
                # It was read before the render, and has aged since.
                spent_ms = int((time.monotonic() - self._began_s) * 1000)
                return (yield from stored_page.serve(self._asked.request, page.older_by(spent_ms)))
        raise error

    def _tell(
        self,
        reason: Reason | None,
        items: Iterable[str] | None = None,
        *,
        others: Sequence[Reason] = (),
        life_ms: int | None = None,
    ) -> None:
        """Report what became of the render. If it came so far, the page varies on `items` and lasts `life_ms`."""
        visitor, tally = self._asked.visitor, self._tally
        if self.on_outcome:
            # A write explains a difference, so such a render says no more against its view than a first one does.
            is_explained = reason == stability.CHANGED and self._pending.follows_write
            self.on_outcome(stability.FIRST_RENDER if is_explained else reason)
        clock_lines = self.clock.lines_by_life()
        if not reason:
            for item, line in (visitor.lines_that_read(items or ()) | clock_lines).items():
                tally.note(Topic.VARIES, item, line)
        if status.listener.get():
            lines = visitor.lines_that_read(visitor.items_read() if items is None else items)
            facts = {fact_item(fact): "" for fact in self.scope.facts.read}
            tags = [*self._pending.named_tags, *self.scope.own_tokens()]
            life = None if life_ms is None else self._shortened_life(life_ms)
            status.tell(status.Miss(tally.name, reason, lines | facts | clock_lines, tags, [*others], life))

    def _shortened_life(self, life_ms: int) -> status.Life | None:
        """None if the page lasts as long as its options say."""
        if life_ms >= (self._asked.options.timeout_ms or settings.CACHE_MIDDLEWARE_SECONDS * 1000):
            return None
        left_ms = self.scope.deadline.left_ms()
        is_by_deadline = left_ms is not None and left_ms <= life_ms
        cause = self.scope.deadline.cause() if is_by_deadline else "its own `max-age` or `Expires`"
        return status.Life(life_ms / 1000, cause, self.clock.soonest_line())


def _may_hide_others(response: Any, reasons: Sequence[Reason]) -> bool:
    """Whether the response is a page that its owner may mend, and that the later checks can be run on."""
    if not reasons or response.status_code != 200 or response.streaming or is_on_purpose(reasons[0]):
        return False
    return all(reason.code not in ("attributes", "budget") for reason in reasons)


def _needs_comparing(reasons: Sequence[Reason]) -> bool:
    """A page with these reasons is not stored anyway, so only a dry run asks whether it is also unstable."""
    return not reasons or (status.is_dry_run() and all(reason.code not in _NEVER_THE_SAME for reason in reasons))


@contextmanager
def _hiding_parts_of(asked: PageRequest) -> Iterator[None]:
    """Hide a request's ignored parameters and its conditions from the view.

    One visitor's parameters could end up in the links that everybody gets. Given a condition, the view could answer
    304, and leave nothing for those who wait.
    """
    request = asked.request
    given = request.META.get("QUERY_STRING", "")
    parameters = request.GET if given != asked.query else None
    if parameters is not None:
        request.META["QUERY_STRING"], request.GET = asked.query, QueryDict(asked.query, encoding=request.encoding)
    conditions = {name: request.META.pop(name) for name in CONDITIONS if name in request.META}
    try:
        yield
    finally:
        request.META.update(conditions)
        if parameters is not None:
            request.META["QUERY_STRING"], request.GET = given, parameters
