"""Whether a page may be shown to anybody but the visitor it was rendered for."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.utils.functional import SimpleLazyObject, empty

# Any other cookie may log somebody in, as a JWT cookie does.
_ANALYTICS_COOKIE = re.compile(r"_(ga|gac|gat|gcl|gid|fbc|fbp|pk)(_|$)|_hj[A-Z]|__utm")
_CREDENTIAL = re.compile(
    r"REMOTE_USER|SSL_CLIENT|HTTP_.*(AUTH|TOKEN|KEY|SESSION|USER(?!_AGENT)|CERT|JWT|SIGNATURE|ASSERTION)"
)


@functools.lru_cache(maxsize=1024)
def _is_credential(variable: str) -> bool:
    return bool(_CREDENTIAL.match(variable)) and variable not in ("HTTP_SEC_FETCH_USER", "HTTP_X_CSRFTOKEN")


def credential_headers(request: HttpRequest) -> list[tuple[str, Any]]:
    meta = request.META
    return [(name, meta[name]) for name in sorted(filter(_is_credential, meta))]


def _known_user(request: HttpRequest) -> Any:
    """The user, if anybody has asked who it is; else `empty`. Asking here would load the session."""
    attributes = vars(request)
    user = attributes.get("user", empty)
    if type(user) is SimpleLazyObject:
        user = user._wrapped
    return attributes.get("_cached_user", attributes.get("_acached_user", empty)) if user is empty else user


def has_credentials(request: HttpRequest) -> bool:
    harmless = settings.CSRF_COOKIE_NAME, settings.LANGUAGE_COOKIE_NAME
    return (
        any(name not in harmless and not _ANALYTICS_COOKIE.match(name) for name in dict.keys(request.COOKIES))
        or any(map(_is_credential, request.META))
        or bool(getattr(_known_user(request), "is_authenticated", False))
        or vars(request).get("auth") is not None  # REST framework's.
    )


def asked_who(request: HttpRequest) -> bool:
    """Middleware counts too: it may have left what it learned on the request, where the view reads it unseen."""
    return _known_user(request) is not empty or getattr(vars(request).get("session"), "accessed", False)


class _WatchedCookies(dict[str, str]):
    read = False


def _noting(method: Callable[..., Any]) -> Callable[..., Any]:
    def noted(cookies: _WatchedCookies, *args: Any) -> Any:
        cookies.read = True
        return method(cookies, *args)

    return noted


for _name in (
    "__getitem__",
    "__contains__",
    "__iter__",
    "__len__",
    "__repr__",
    "get",
    "keys",
    "values",
    "items",
    "copy",
):
    setattr(_WatchedCookies, _name, _noting(getattr(dict, _name)))


class Observer:
    """Watches one render."""

    def __init__(self, request: HttpRequest) -> None:
        self._request = request
        self._cookies = request.COOKIES = _WatchedCookies(request.COOKIES)
        self._session = session = vars(request).get("session")
        # `session.accessed` stays false for a view that reads only `session.session_key`.
        self._session_spy: Any = SimpleLazyObject(lambda: session)

    @contextmanager
    def watching(self) -> Iterator[None]:
        attributes = vars(self._request)
        if self._session is not None and attributes.get("session") is self._session:
            attributes["session"] = self._session_spy
        try:
            yield
        finally:
            if attributes.get("session") is self._session_spy:
                attributes["session"] = self._session

    @property
    def read_cookies(self) -> bool:
        return self._cookies.read

    @property
    def asked_who(self) -> bool:
        if self._session_spy._wrapped is not empty:
            return True
        if vars(self._request).get("session") is not self._session_spy:
            return asked_who(self._request)
        # Looking through the spy would itself count as a read.
        return _known_user(self._request) is not empty or getattr(self._session, "accessed", False)

    def never_shared(self, response: Any) -> str | None:
        """The reason why not even `vary_on` permits storing this."""
        request = self._request
        messages = vars(request).get("_messages")
        if response.cookies or getattr(self._session, "modified", False):
            return "cookie"
        if "CSRF_COOKIE_NEEDS_UPDATE" in request.META:
            return "csrf-token"
        if vars(request).get("_csp_nonce"):  # True once used, in Django and in django-csp.
            return "csp-nonce"
        if hasattr(messages, "_loaded_data") or getattr(messages, "added_new", False):
            return "messages"
        return None
