"""Whether a page may be shown to anybody but the visitor it was rendered for.

Django has no public way to ask what a view has read, so this looks at the traces that each read leaves. A flag that is
missing counts as set. Where a missing trace is normal, `self_test.py` makes sure that Django still leaves it.
"""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

from django.conf import settings
from django.contrib.messages import get_messages
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpRequest
from django.utils.functional import SimpleLazyObject, empty

from django_resicache._core import parsing

# Those of analytics scripts, consent banners, CDNs and load balancers. Any other may log somebody in, as a JWT does.
_HARMLESS_COOKIES = (
    *(
        "_ga",
        "_ga_*",
        "_gac_*",
        "_gat",
        "_gat_*",
        "_gcl_*",
        "_gid",
        "_fb[cp]",
        "_pk_*",
        "_hj[A-Z]*",
        "__utm*",
        "_cl[cs]k",
        "_uet*",
    ),
    *("Optanon*", "CookieConsent", "cookieyes-consent", "euconsent-v2"),
    *(
        "__cf_bm",
        "__cflb",
        "_cfuvid",
        "cf_clearance",
        "AWSALB",
        "AWSALBCORS",
        "AWSALBTG*",
        "AWSELB",
        "AWSELBCORS",
        "ARRAffinity*",
        "GCLB",
        "ak_bmsc",
        "bm_s[vz]",
        "_abck",
    ),
)
_HARMLESS_HEADERS = ("User-Agent", "Sec-Fetch-User", "Sec-WebSocket-Key", "X-CSRFToken", "SSL_CLIENT_VERIFY")
_CREDENTIAL = re.compile(
    r"REMOTE_USER|SSL_CLIENT|HTTP_.*(AUTH|TOKEN|KEY|SECRET|PASSW|CREDENTIAL|BEARER|SESSION|CERT|JWT|SIGNATURE|ASSERTION"
    r"|USER|PRINCIPAL|IDENTITY|EMAIL)"
)


def _with_setting(name: str, built_in: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return built_in + parsing.named(name, getattr(settings, name, ()), parsing.names)
    except ValueError as error:
        raise ImproperlyConfigured(str(error)) from None


@functools.lru_cache(maxsize=1024)
def _is_credential(variable: str) -> bool:
    harmless = [
        name.upper().replace("-", "_") for name in _with_setting("RESICACHE_HARMLESS_HEADERS", _HARMLESS_HEADERS)
    ]
    return bool(_CREDENTIAL.match(variable)) and not any(
        fnmatchcase(variable.removeprefix("HTTP_"), name) for name in harmless
    )


@functools.lru_cache(maxsize=1024)
def _is_credential_cookie(cookie: str) -> bool:
    harmless = (
        settings.CSRF_COOKIE_NAME,
        settings.LANGUAGE_COOKIE_NAME,
        *_with_setting("RESICACHE_HARMLESS_COOKIES", _HARMLESS_COOKIES),
    )
    return cookie == settings.SESSION_COOKIE_NAME or not any(fnmatchcase(cookie, name) for name in harmless)


@receiver(setting_changed)
def _forget_verdicts(**kwargs: Any) -> None:
    _is_credential.cache_clear()
    _is_credential_cookie.cache_clear()


def session_cookie(request: HttpRequest) -> str | None:
    return dict.get(request.COOKIES, settings.SESSION_COOKIE_NAME)


def is_guest(request: HttpRequest) -> bool:
    """Somebody asked who the user is, and it is nobody."""
    user = known_user(request)
    return user is not empty and not getattr(user, "is_authenticated", False)


def credential_headers(request: HttpRequest) -> list[tuple[str, Any]]:
    meta = request.META
    return [(name, meta[name]) for name in sorted(filter(_is_credential, meta))]


def known_user(request: HttpRequest) -> Any:
    """The user, if anybody has asked who it is; else `empty`. Asking here would load the session."""
    attributes = vars(request)
    user = attributes.get("user", empty)
    if type(user) is SimpleLazyObject:
        user = user._wrapped
    return attributes.get("_cached_user", attributes.get("_acached_user", empty)) if user is empty else user


def has_credentials(request: HttpRequest) -> bool:
    return (
        any(map(_is_credential_cookie, dict.keys(request.COOKIES)))
        or any(map(_is_credential, request.META))
        or bool(getattr(known_user(request), "is_authenticated", False))
        or vars(request).get("auth") is not None  # REST framework's.
    )


def read_identity(request: HttpRequest) -> bool:
    """Whether anybody has read the user or the session.

    Middleware counts too: it may have left what it learned on the request, where the view reads it unseen.
    """
    return known_user(request) is not empty or _has_flag(vars(request).get("session"), "accessed")


def _has_flag(holder: object, name: str) -> bool:
    return holder is not None and bool(getattr(holder, name, True))


def used_csrf_token(request: HttpRequest) -> bool:
    return "CSRF_COOKIE_NEEDS_UPDATE" in request.META


def used_csp_nonce(request: HttpRequest) -> bool:
    return bool(vars(request).get("_csp_nonce"))  # True once used, in Django and in django-csp.


def used_messages(storage: object) -> bool:
    if isinstance(storage, list):  # What `get_messages` gives on a site that lacks the middleware.
        return False
    return hasattr(storage, "_loaded_data") or _has_flag(storage, "added_new")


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
    "__eq__",
    "__or__",
    "pop",
    "setdefault",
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
    """Notes what one render reads of the visitor: cookies, session and user."""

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
    def read_identity(self) -> bool:
        if self._session_spy._wrapped is not empty:
            return True
        if vars(self._request).get("session") is not self._session_spy:
            return read_identity(self._request)
        # Looking through the spy would itself count as a read.
        return known_user(self._request) is not empty or _has_flag(self._session, "accessed")

    def never_shared(self, response: Any) -> str | None:
        """The reason why not even `vary_on` permits storing this."""
        request = self._request
        if response.cookies or _has_flag(self._session, "modified"):
            return "cookie"
        if used_csrf_token(request):
            return "csrf-token"
        if used_csp_nonce(request):
            return "csp-nonce"
        if used_messages(get_messages(request)):
            return "messages"
        return None
