"""Finds the stored copy of a page that suits a request. `_backend/variants.py` has the search itself."""

import operator
import time
from collections.abc import Mapping
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import Http404

from django_resicache._backend.engine import Engine
from django_resicache._backend.loader import Verification
from django_resicache._backend.requests import LoadRequest, Outcome
from django_resicache._backend.variants import Caller, Variants
from django_resicache._core.envelope import Entry
from django_resicache._core.load.conditional import with_facts
from django_resicache._core.load.ports import Rechecker
from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.scope import running_scopes
from django_resicache._core.memo import Memo
from django_resicache._core.steps import Steps

from .http import copying, status, stored_page
from .request.visitor import Visitor

MOST_URLS_REMEMBERED = 2000  # Per view.
PERSONAL_FOR_S = 60

_request_fact_in = operator.attrgetter("vary", "variant")


class PageFinder:
    """Looks up one view's pages, and remembers what it learns about each URL."""

    def __init__(self, timeout_ms: int | None, policy: Mapping[str, Any], *, track: bool) -> None:
        self._stores_nothing = timeout_ms is not None and timeout_ms <= 0
        self._policy, self.track = policy, track
        self._variants = Variants(_accept, copying.copier)
        # By URL key: until when, the items that made its page one user's, and the reason to report.
        self._personal: Memo[str, tuple[float, set[str], Reason]] = Memo(MOST_URLS_REMEMBERED)

    def note_personal(self, url_key: str, items: set[str], reason: Reason) -> None:
        """For a while, visitors who have one of these items pass the cache by at this URL.

        Each of their renders would otherwise take the lease, fail to store, and so tell the anonymous visitors not to
        wait for each other.
        """
        self._personal[url_key] = time.monotonic() + PERSONAL_FOR_S, items, reason

    def personal_items(self, url_key: str) -> set[str]:
        found = self._personal.get(url_key)
        return found[1] if found and found[0] > time.monotonic() else set()

    def personal_reason(self, url_key: str) -> Reason | None:
        return found[2] if (found := self._personal.get(url_key)) else None

    def find(
        self,
        engine: Engine,
        visitor: Visitor,
        url_key: str,
        tags: tuple[str, ...],
        view_name: str,
        rechecker: Rechecker | None,
    ) -> Steps[Outcome | Reason]:
        """The page that suits this request, the duty to render it, or the reason to pass the cache by."""
        # A HEAD request stores nothing, so it must take no lease. For GET, the render says how long.
        timeout = 0 if visitor.request.method == "HEAD" or self._stores_nothing else None

        def request_for(key: str) -> LoadRequest | Reason:
            if _is_busy(engine, key) and not status.is_dry_run():
                return Reason("busy")
            return LoadRequest(
                [key],
                None,
                timeout,
                tags=tags,
                policy=self._policy,
                track=self.track,
                varying=self._variants.varying,
                tally=engine.count_call("view", view_name, 0),  # The call is counted once its row is known.
                is_budgeted=True,
                verification=Verification(
                    stored_page.difference,
                    lambda page: visitor.has_variant(page.vary, page.variant),
                    _withdrawal,
                    rechecker,
                ),
            )

        caller = Caller(url_key, request_for, _request_fact_in, visitor.variant, tags, self.track)
        return self._variants.find(engine, url_key, caller)


def _is_busy(engine: Engine, key: str) -> bool:
    """Whether writes keep ending this page before its first hit. Then even looking for it is a waste."""
    flights = engine.runtime.flights
    if not flights.contention.unread or engine.has_key_function or running_scopes():
        return False  # A key function may need the site's thread, and a load around this one needs its tokens.
    name = engine.names.key(key)
    return name not in flights.active and flights.contention.passes_by(name, family=None, has_read=False)


def _withdrawal(reason: Reason) -> str | None:
    """A stored page is wrong once its view redirects or refuses. A server's error, or a rate limit, will pass."""
    if reason.code == "status":
        is_withdrawn = reason.cause.startswith(("3", "4")) and reason.cause not in ("408", "429")
    else:
        is_withdrawn = reason.code == "failed" and reason.cause in (Http404.__name__, PermissionDenied.__name__)
    return "its status" if is_withdrawn else None


def _accept(entry: Entry) -> bool:
    return stored_page.as_page(entry) and with_facts(entry)
