"""Whether a request may use the cache at all. One that may not is neither served a page, nor leaves one."""

import functools
import time
from typing import Any

from django.http import HttpRequest

from django_resicache._backend.engine import Engine
from django_resicache._core.events import logger
from django_resicache._core.load.reasons import Reason, is_on_purpose
from django_resicache._core.steps import Steps
from django_resicache._runtime.site_thread import on_site_thread

from . import final_response
from .http import freshness, status
from .request import privacy, self_test, stand_ins
from .request.reads import Reads
from .row_names import row_name


def admit(request: HttpRequest, *, has_vary_on: bool, shared: bool) -> Steps[Reads | Reason]:
    """Gives the record of what is read of the request, or the reason why it must pass the cache by."""
    reads = stand_ins.reads_of(request) if isinstance(request, HttpRequest) else None
    if reads is None or final_response.is_hidden(request) or not self_test.passes():  # We would miss something.
        return Reason("privacy-unknown")
    sent = dict.keys(request.META)  # Past the stand-in: these looks leave nothing in a page.
    if dict.get(request.META, "CONTENT_LENGTH") not in (None, "", "0", 0) or "HTTP_TRANSFER_ENCODING" in sent:
        return Reason("body")
    if "HTTP_AUTHORIZATION" in sent and not (has_vary_on or (shared and may_share(reads))):
        return Reason("authorization")
    if privacy.changed_session(request):  # What middleware found in it can no longer be compared.
        return Reason("session")
    if privacy.may_have_messages(request) and (yield from on_site_thread(lambda: privacy.has_messages(request))):
        return Reason("messages")
    return reads


def may_share(reads: Reads) -> bool:
    """`shared=True` has no effect inside another render, where the access checks' reads can't be told apart."""
    return not reads.renders


@functools.lru_cache(maxsize=256)  # Once for each.
def log_wholesale_read(reader: str) -> None:
    logger.warning(
        "cache_page stores no page where %s reads all of a request's headers or cookies, or an object in its META. "
        "Read single items by name instead.",
        reader,
    )


class Bypass:
    """A request whose view is to be called as if there were no cache."""

    def __init__(self, engine: Engine, request: HttpRequest, reason: Reason) -> None:
        self._engine, self._reason, self._began_s = engine, reason, time.perf_counter()
        self._match = getattr(request, "resolver_match", None)

    def finish(self, response: Any) -> Any:
        """Gives the view's response, to be sent."""
        stated = freshness.stated_refusals(response) if hasattr(response, "streaming") else ()
        # The admin's page after a save has a message to show, but it is no miss.
        self._count(response, next(filter(is_on_purpose, stated), self._reason))
        return status.report(response, "fwd=bypass", self._reason)

    def note_error(self, error: Exception) -> None:
        """The view has raised, so there is no response."""
        failure = Reason("failed", type(error).__name__)
        self._count(None, failure if is_on_purpose(failure) else self._reason)

    def _count(self, response: Any, reason: Reason) -> None:
        tally = self._engine.count_call("view", row_name(self._match, response))
        tally.note_bypass(reason)
        status.tell(status.Miss(tally.name, self._reason))

        def note_time(rendered: object) -> None:
            tally.note_load(time.perf_counter() - self._began_s, reason)

        if getattr(response, "is_rendered", True):
            note_time(response)
        else:
            response.add_post_render_callback(note_time)
