"""A request as it reached `cache_page`: its values of the items that a page may vary on."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from django.contrib.messages import get_messages
from django.contrib.messages.storage.cookie import CookieStorage
from django.contrib.messages.storage.session import SessionStorage
from django.http import HttpRequest
from django.utils.functional import empty

from django_resicache._core.digests import recalled_digest
from django_resicache._core.load.reasons import Reason
from django_resicache._core.steps import Steps
from django_resicache._dependencies import earlier
from django_resicache._runtime.options import Options
from django_resicache._runtime.site_thread import on_site_thread
from django_resicache._tracking.tables import tracked_by

from . import privacy, session_reads
from .earlier_attributes import ATTRIBUTE, EarlierAttributes
from .reads import COOKIE, Reads, header_name
from .session_reads import SESSION
from .stand_ins import unwatched

USER = "user:"  # The item for `request.user`.
MESSAGES = "messages:"  # The item for whether any are waiting.
MESSAGES_IN_COOKIE = COOKIE + CookieStorage.cookie_name
MESSAGES_IN_SESSION = SESSION + SessionStorage.session_key
_PERSONAL = (USER, SESSION, MESSAGES)
OF_THE_SITE = frozenset(
    (
        "HTTP_HOST",
        "HTTP_X_FORWARDED_HOST",
        "HTTP_X_FORWARDED_PORT",
        "HTTP_X_FORWARDED_PROTO",
        "SERVER_NAME",
        "SERVER_PORT",
    )
)
_NEGOTIATED = frozenset(("HTTP_ACCEPT", "HTTP_ACCEPT_ENCODING", "HTTP_ACCEPT_LANGUAGE"))


class Variant(NamedTuple):
    digest: str  # Of a request's values for some items. Empty if nothing was read.
    sent: int  # How many of those items the request has.


_NOTHING_READ = Variant("", 0)


class Visitor:
    """The values are taken before the view runs, since it may change them."""

    def __init__(
        self,
        request: HttpRequest,
        reads: Reads,
        alias_options: Options,
        *,
        may_be_personal: bool,
        per_user: bool = False,
        view_request: Any = None,
    ) -> None:
        self.request, self.reads, self._view_request = request, reads, view_request
        self._alias_options = alias_options
        self._may_be_personal, self._per_user = may_be_personal or per_user, per_user
        self._meta, self._cookies = unwatched(request.META), unwatched(request.COOKIES)
        self._user, self._session = vars(request).get("user"), vars(request).get("session")
        self._session_key = session_reads.key_of(self._session)
        self._personal: dict[str, object] = {}  # The values of those items, which are loaded only when needed.
        # If the lookup loads the user, the view will be given that object and make no query of its own.
        self.reads_for_user: earlier.EarlierReads | None = None
        # Earlier readers run on a hit too, so what they found can be compared directly.
        self._earlier = self._earlier_reads()
        self._content_type = self._meta.get("CONTENT_TYPE")  # Django parses it before any read can be seen.
        # CORS middleware reads it only after the render, and then names it in `Vary`. Few requests for pages have one.
        self._origin = [self._meta["HTTP_ORIGIN"]] if "HTTP_ORIGIN" in self._meta else []

    @cached_property
    def attributes(self) -> EarlierAttributes:
        ignored = tracked_by(self._alias_options).ignored_fields
        return EarlierAttributes(self.request, self.reads, view_request=self._view_request, ignored_fields=ignored)

    def _earlier_reads(self) -> dict[str, list[str]]:
        return self.reads.earlier_that_count()

    def items_read(self) -> set[str]:
        """By now. Template-response middleware counts as part of the render, since a hit skips it."""
        items = {*self._earlier, *self._earlier_reads(), *self.reads.rendered}
        return items | self.personal_items_read()

    def personal_items_read(self) -> set[str]:
        items = session_reads.items_read(vars(self.request).get("session"))
        if privacy.used_messages(get_messages(self.request)):
            items.add(MESSAGES)
        return items if privacy.known_user(self.request) is empty else items | {USER}

    def lines_that_read(self, items: Iterable[str]) -> dict[str, str]:
        """For each item, the line of code that first did, or "" if that is not known."""
        lines = self.reads.lines | session_reads.lines_of(self._session)
        lines[USER] = lines.get(session_reads.USER_ID, "")
        lines[MESSAGES] = lines.get(MESSAGES_IN_COOKIE) or lines.get(MESSAGES_IN_SESSION, "")
        # Many packages look for an attribute that nothing sets, which is not worth a report.
        return {item: lines.get(item, "") for item in items if not item.startswith(ATTRIBUTE) or self._value(item)}

    def personal_reason(self) -> Reason:
        """For a page that has turned out to be one user's. It names a line whose read found something."""
        lines = self.lines_that_read(self.personal_items_read())
        found = (line for item, line in lines.items() if self._personal.get(item) is not None and line)
        return Reason("user", (privacy.is_authenticated(self.request) and lines.get(USER)) or min(found, default=""))

    def variant(self, items: Sequence[str]) -> Steps[Variant]:
        if not (items or self._earlier or self._content_type or self._origin):
            return _NOTHING_READ
        values, sent = [], len(self._origin)
        for item in items:
            if item.startswith(_PERSONAL) and item not in self._personal:
                yield from self._load(items)
            value = self._value(item)
            values.append((item, value))
            sent += value is not None
        return Variant(recalled_digest(repr((values, self._earlier, self._content_type, *self._origin))), sent)

    def has_variant(self, items: Sequence[str], variant_digest: str) -> Steps[bool]:
        return (yield from self.variant(items)).digest == variant_digest

    def is_personal(self, items: Iterable[str]) -> Steps[bool]:
        """Whether a page that read these would find a user, or something in the session."""
        personal = [item for item in items if item.startswith(_PERSONAL)]
        if USER in personal and privacy.is_authenticated(self.request):
            return True
        yield from self._load(personal)
        return any(self._personal[item] is not None for item in personal)

    def lacks_own_copy(self, items: Iterable[str]) -> Steps[bool]:
        """Whether a page that read these is personal, and has no copy that only this visitor would be given.

        Under `per_user` a logged-in visitor has one. Asking loads the user, and so makes the page vary on who it is.
        """
        if not (yield from self.is_personal(items)):
            return False
        return not (self._per_user and (yield from self._is_logged_in()))

    def _is_logged_in(self) -> Steps[bool]:
        yield from self._load([USER])
        return self._personal[USER] is not None and USER in self.personal_items_read()

    def _load(self, items: Iterable[str]) -> Steps[None]:
        missing = [item for item in items if item.startswith(_PERSONAL) and item not in self._personal]

        def load() -> None:
            self._personal |= {item: self._personal_value(item) for item in missing}

        has_own_storage = MESSAGES in missing and self._has_own_message_storage()
        if missing and (self._may_be_personal or self._session_key is not None or has_own_storage):
            yield from on_site_thread(load)
        else:
            load()  # It needs no I/O.

    def _has_own_message_storage(self) -> bool:
        return not type(get_messages(self.request)).__module__.startswith("django.")

    def _personal_value(self, item: str) -> object:
        if item == MESSAGES:
            is_empty = self._session_key is None and not self._has_own_message_storage()
            if is_empty and not privacy.may_have_messages(self.request):  # Django's have nowhere else to keep any.
                return None
            return privacy.has_messages(self.request) or None
        if item != USER:
            return None if self._session_key is None else session_reads.value_of(self._session, self._session_key, item)
        if self._may_be_personal:
            before = earlier.made_by(self.request)
            described = privacy.describe_user(self._user)
            self.reads_for_user = earlier.made_since(before, self.request)
            return described
        # Only guests have copies. Finding a guest took reads of its own, and those are compared too.
        return privacy.is_authenticated(self.request) or None

    def _value(self, item: str) -> Any:
        if item.startswith(_PERSONAL):
            return self._personal[item]
        if item.startswith(ATTRIBUTE):
            return self.attributes.digest_of(item.removeprefix(ATTRIBUTE))
        return self._cookies.get(item.removeprefix(COOKIE)) if item.startswith(COOKIE) else self._meta.get(item)

    def sent_own(self, items: Iterable[str]) -> bool:
        """Whether it has one of these that may tell visitors apart, such as a cookie, an address or an attribute."""
        return any(self._value(item) is not None for item in set(items) - OF_THE_SITE - _NEGOTIATED)

    def cookies_read(self) -> dict[str, list[str]]:
        """By item, the `repr` of each value that was found. Middleware may have changed one after reading it."""
        items = [item for item in self.items_read() if item.startswith(COOKIE)]
        return {item: self._earlier.get(item) or [repr(self._value(item))] for item in items}

    def checked_own_token(self) -> bool:
        """Whether the render authenticated the visitor. A hit would skip that, and so accept a revoked token."""
        if "HTTP_AUTHORIZATION" in self.reads.rendered and self._meta.get("HTTP_AUTHORIZATION"):
            return True
        return vars(self.request).get("user") is not self._user and privacy.is_authenticated(self.request)


def header_names(items: Iterable[str]) -> list[str]:
    """The `Vary` that tells browsers and other caches about these items."""
    names = set()
    for item in set(items) - OF_THE_SITE:
        if item == USER:
            names |= {"Cookie", "Authorization"}
        elif item.startswith((COOKIE, SESSION, MESSAGES)):
            names.add("Cookie")
        elif item.startswith("HTTP_") and item.isascii() and item.isidentifier():
            names.add(header_name(item))
    return sorted(names)
