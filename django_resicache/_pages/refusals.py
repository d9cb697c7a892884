"""Every reason why a page that has been rendered may not be stored.

`of_render` is asked when the view has finished, and `of_final_response` once all middleware has had the response.
Their first reason is the one that `Cache-Status` shows. The protocol has reasons of its own, such as an outage.

To add a reason, give its `Reason` from one of those two, its words in `_core/load/reasons.py`, and a row in
the manual's Views. Only `of_final_response` sees a header that middleware further out has set.
"""

import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from django.conf import settings
from django.http import HttpResponseBase

from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.scope import Scope
from django_resicache._core.steps import Steps
from django_resicache._store.names import DATA_TAG

from . import callables
from .http import attributes, freshness
from .inputs.effects import Conduct
from .keys import vary_names
from .page_request import PageRequest
from .request import privacy
from .request.reads import COOKIE
from .request.visitor import USER, header_names
from .shared import SharedVisitor

# Django's middleware adds these to `Vary` for its own work, which it does on a hit too.
_DJANGOS_VARY = frozenset(("HTTP_COOKIE", "HTTP_ACCEPT_LANGUAGE", "HTTP_ACCEPT_ENCODING", "HTTP_*"))
_ALWAYS_COMPARED = frozenset(("CONTENT_TYPE", "HTTP_ORIGIN"))  # By `Visitor`, whether or not they were read.


def of_render(asked: PageRequest, response: Any, scope: Scope, conduct: Conduct | None) -> Steps[list[Reason]]:
    """`conduct` is what the view did besides answering. Only the middleware watches that."""
    # Two checks run the site's code. After an error that could raise, as in a transaction that must roll back.
    is_page = response.status_code == 200 and not response.streaming
    reasons = [*freshness.refusals(response)]
    if is_page and not attributes.can_be_read(response):
        reasons.append(Reason("attributes"))
    reasons += privacy.never_shared(asked.request, response)
    reasons += _of_request(asked)
    if is_page:
        reasons += yield from _of_visitor(asked)
    if conduct:
        reasons += [reason for reason in _of_conduct(conduct, scope) if reason.code not in conduct.allowed]
    if scope.is_refused_for("budget"):  # It has no lease, so making a page of it would be wasted work.
        reasons.append(Reason("budget"))
    return reasons


def _of_request(asked: PageRequest) -> Iterator[Reason]:
    if asked.request.method != "GET":
        yield Reason("method")  # A view may leave the body out of its answer to HEAD.
    if reader := asked.visitor.reads.wholesale_reader:
        yield Reason("whole-request", reader)
    if asked.visitor.checked_own_token():
        yield Reason("token")
    yield from asked.visitor.attributes.too_large()


def _of_visitor(asked: PageRequest) -> Steps[list[Reason]]:
    """The page may be one visitor's, and not be stored under a key of their own."""
    visitor, vary_on = asked.visitor, asked.options.vary_on
    if vary_on is None:
        is_personal = yield from visitor.lacks_own_copy(visitor.items_read())
        return [visitor.personal_reason()] if is_personal else []

    # The view may have logged somebody in.
    ask_again = functools.partial(callables.has_owner, vary_on, asked.view.request, asked.owner)
    if not isinstance(visitor, SharedVisitor):
        return [] if (yield from ask_again()) else [Reason("vary-on")]
    reasons = [] if (yield from visitor.apart_from_render(ask_again)) else [Reason("vary-on")]
    if USER in visitor.personal_items_read():
        reasons.append(visitor.personal_reason())
    return reasons


def _of_conduct(conduct: Conduct, scope: Scope) -> Iterator[Reason]:
    """Nobody chose this view for caching, so it must also look like a page, and do nothing else."""
    yield from conduct.effects.copy().values()
    own_tags = scope.tokens.copy().keys() - conduct.earlier_tags
    read_tracked_table = bool(scope.database.witnesses) or any(DATA_TAG in name for name in own_tags)
    if not (conduct.rendered_template or read_tracked_table):
        yield Reason("no-template")


def of_final_response(
    sent: HttpResponseBase, covered: Collection[str], cookies_read: Mapping[str, list[str]]
) -> Iterator[Reason]:
    """`covered` are the items that the page varies on. `cookies_read` is what `Visitor` gave after the render."""
    # We saw no read behind such a `Vary`, but somebody may have made one, as a WSGI wrapper can.
    if missed := set(vary_names(sent.get("Vary", ""))).difference(covered, _DJANGOS_VARY, _ALWAYS_COMPARED):
        yield Reason("vary", ", ".join(header_names(missed)))
    # Middleware may have made the value up, such as a cart's id. A page that shows it is not for the next visitor
    # whose cookie is missing, empty or out of date in the same way.
    for name, value in privacy.cookies_set(sent).items():
        if value and any(found != repr(value) for found in cookies_read.get(COOKIE + name, ())):
            yield of_new_cookie(name)


def of_new_cookie(name: str) -> Reason:
    """Django issues its CSRF cookie only when a page needs one, so there it is the read that has to go."""
    return Reason("csrf-cookie" if name == settings.CSRF_COOKIE_NAME else "new-cookie", name)
