"""Requests a page through the site's middleware, in a dry run, until it is clear what the cache would do with it.

`explain` and `crawl` both work through it. Nothing goes over a network. Not for a running server: see `dry_run`.
"""

import os
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from asgiref.sync import async_to_sync
from django.conf import settings
from django.contrib import auth
from django.contrib.sessions.backends.base import SessionBase
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import request_finished
from django.db import close_old_connections
from django.http.request import split_domain_port, validate_host
from django.test import Client, override_settings
from django.urls import ResolverMatch

from django_resicache._core.load.reasons import Reason
from django_resicache._pages import rules
from django_resicache._pages.http import status
from django_resicache._pages.http.status import Miss
from django_resicache._pages.inputs import stability
from django_resicache._pages.request import stand_ins

from . import dry_run, pasted_urls, time_limit

MOST_RENDERS = 4
MOST_BYTES_READ = 5_000_000  # Of one response.
DEFAULT_TIMEOUT_S = 30  # For one request.
SESSION_LIFE_S = 3600  # It is deleted after each page. This is for a command that is killed first.

# A first render may fill the site's own caches, make a thumbnail's row, or show us a `Vary`.
_MAY_PASS = ("cache-write", "database-write", "vary", "untracked", "overtaken", "marked", "context", "too-many")
_COMPARISONS = (stability.FIRST_RENDER, stability.CHANGED)  # The middleware needs two equal renders.
_SITEMAP_TYPES = ("application/xml", "text/xml", "application/gzip", "application/x-gzip")
_BROWSER = {"accept": "text/html,*/*;q=0.8", "user-agent": "Mozilla/5.0 (compatible; resicache)"}
_ADDRESS = "192.0.2.1"  # Reserved for examples, so it is not among INTERNAL_IPS.
_LOCAL_HOSTS = (".localhost", "127.0.0.1", "[::1]")  # Django allows these under DEBUG.


@dataclass(frozen=True, slots=True)
class Identity:
    """Who asks, and how long they wait for an answer. By default it is a guest with no cookies."""

    username: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # By names in lower case.
    cookies: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout_s: float = DEFAULT_TIMEOUT_S


@dataclass(slots=True)
class Visit:
    """The last of a page's renders, which tells how the page fares from then on."""

    status: int
    response: Any = None  # None if Django let the view's error through. A stream is closed.
    match: ResolverMatch | None = None  # None if the request reached no view.
    path_info: str = ""
    miss: Miss | None = None  # None if no page cache was reached.
    error: str = ""  # The class of what the view raised.
    body: bytes = b""  # Its start, if it is long. Empty for a stream that can't be a sitemap.
    overdue: str = ""  # If it was stopped, words for when and where.
    earlier_reason: Reason | None = None  # Why a first render was refused, comparisons aside.

    @property
    def location(self) -> str:
        """Where it redirects to, if it does."""
        return str(self.response.get("Location", "")) if self.status in range(300, 400) else ""

    @property
    def reasons(self) -> list[Reason]:
        """Every reason that the page cache has not to store it."""
        return [self.miss.reason, *self.miss.other_reasons] if self.miss and self.miss.reason else []


class Browser:
    """It sends only GET, follows no redirect and keeps no cookie. Each visit has its own transaction and session.

    Args:
        identity: Who asks.
        page_rules: Stands in for `RESICACHE_PAGES`, to try a rule out.

    Raises:
        ImproperlyConfigured: There is no such user, or they can't log in.
    """

    def __init__(self, identity: Identity, page_rules: Mapping[str, Any] | None = None) -> None:
        self._identity = identity
        self._login = {} if identity.username is None else _login_of(identity.username)
        self._client = Client(enforce_csrf_checks=True, raise_request_exception=False, REMOTE_ADDR=_ADDRESS)
        self._cookies: dict[str, str] = {}
        self._session_keys: set[str] = set()  # Those that this visit has made.
        stand_ins.start()  # The page's fragments would do so only after this process's first request has been built.
        with override_settings(**({} if page_rules is None else {rules.SETTING: page_rules})):
            # Ours hooks other caches' classes, and the dry run must call those hooks.
            self._client.handler.load_middleware()

    def visit(self, url: str) -> Visit:
        """The URL is one that `absolute` gave, or on the same host."""
        self._cookies = dict(self._identity.cookies)
        try:
            with dry_run.harmless(self._log_in):
                return self._settle(url)
        finally:
            self._delete_sessions()

    def _settle(self, url: str) -> Visit:
        visit, earlier_reason = self._request(url), None
        for renders in range(1, MOST_RENDERS + 1):
            passing = [reason for reason in visit.reasons if reason.code in _MAY_PASS or reason in _COMPARISONS]
            if not passing or (renders == MOST_RENDERS and passing != [stability.FIRST_RENDER]):
                break
            if earlier_reason is None and passing[0] not in _COMPARISONS:
                earlier_reason = passing[0]
            visit = self._request(url)
        visit.earlier_reason = earlier_reason
        return visit

    def _request(self, url: str) -> Visit:
        try:
            with time_limit.of(self._identity.timeout_s):
                return self._get(url)
        except time_limit.Overdue as stopped:
            where = f" at `{stopped.line}`" if stopped.line else ""
            return Visit(504, overdue=f"gave no answer in {self._identity.timeout_s:g} s, and was stopped{where}")

    def _get(self, url: str) -> Visit:
        parts = urlsplit(url)
        prefix = (settings.FORCE_SCRIPT_NAME or "").rstrip("/")  # A web server would take it off.
        path = parts.path.removeprefix(prefix) if parts.path.startswith(f"{prefix}/") else parts.path
        headers = {**_BROWSER, **self._identity.headers, "host": parts.netloc}
        self._client.cookies.clear()
        headers["cookie"] = "; ".join(f"{name}={value}" for name, value in self._cookies.items())
        headers = {name: os.fsencode(value).decode("latin-1") for name, value in headers.items()}  # As WSGI has them.
        with status.listening(is_dry_run=True) as misses:
            try:
                response: Any = self._client.get(
                    parts._replace(path=path).geturl(), secure=parts.scheme == "https", headers=headers
                )
            except Exception as error:  # The site's 500 page has failed too, or it has DEBUG_PROPAGATE_EXCEPTIONS.
                return Visit(500, miss=deciding(misses), error=type(error).__name__)
        request = response.wsgi_request
        self._note_new_session(getattr(request, "session", None), sent=" ".join([url, *headers.values()]))
        body = _read_and_close(response) if response.streaming else response.content[:MOST_BYTES_READ]
        raised = response.exc_info[0].__name__ if response.exc_info else ""
        return Visit(
            response.status_code, response, request.resolver_match, request.path_info, deciding(misses), raised, body
        )

    def _log_in(self) -> None:
        """Not by `login()`, whose signal sets `last_login` and may do anything else."""
        if self._login:
            session = import_module(settings.SESSION_ENGINE).SessionStore()
            session.update(self._login)
            session.set_expiry(SESSION_LIFE_S)
            session.save()
            self._session_keys.add(session.session_key)
            self._cookies[settings.SESSION_COOKIE_NAME] = session.session_key

    def _note_new_session(self, session: object, sent: str) -> None:
        """One that the request named, in whatever way, was there before, and may be a real visitor's."""
        if isinstance(session, SessionBase) and session.modified and (key := session.session_key) and key not in sent:
            self._session_keys.add(key)

    def _delete_sessions(self) -> None:
        """No rollback reaches a session in a cache or a file."""
        made, self._session_keys = self._session_keys, set()
        for key in made:
            with dry_run.uncounted():
                import_module(settings.SESSION_ENGINE).SessionStore().delete(key)


def _login_of(username: str) -> dict[str, str]:
    """What Django keeps in the session of this user once they have logged in."""
    users: Any = auth.get_user_model()
    try:
        user = users._default_manager.get_by_natural_key(username)
    except users.DoesNotExist:
        raise ImproperlyConfigured(f"There is no user whose {users.USERNAME_FIELD} is {username!r}.") from None
    for path in settings.AUTHENTICATION_BACKENDS:
        backend = auth.load_backend(path)
        if hasattr(backend, "get_user") and backend.get_user(user.pk):
            return {
                auth.SESSION_KEY: user._meta.pk.value_to_string(user),
                auth.BACKEND_SESSION_KEY: path,
                auth.HASH_SESSION_KEY: user.get_session_auth_hash(),
            }
    raise ImproperlyConfigured(f"No authentication backend accepts the user {username!r}. Are they active?")


def _read_and_close(response: Any) -> bytes:
    """Only what may be a sitemap is read. Another stream may be a long download, or never end."""
    try:
        is_named_as_packed = response.wsgi_request.path.endswith(".gz")
        if not (is_named_as_packed or response.get("Content-Type", "").lower().startswith(_SITEMAP_TYPES)):
            return b""
        return (async_to_sync(_astart_of) if response.is_async else _start_of)(response.streaming_content)
    except Exception:  # A browser would get a broken download.
        return b""
    finally:
        _close(response)


def _start_of(chunks: Iterable[bytes]) -> bytes:
    read = bytearray()
    for chunk in chunks:
        read += chunk
        if len(read) >= MOST_BYTES_READ:
            break
    return bytes(read)


async def _astart_of(chunks: AsyncIterable[bytes]) -> bytes:
    read = bytearray()
    async for chunk in chunks:
        read += chunk
        if len(read) >= MOST_BYTES_READ:
            break
    return bytes(read)


def _close(response: Any) -> None:
    request_finished.disconnect(close_old_connections)  # It would close the dry run's transaction.
    try:
        response.close()
    finally:
        request_finished.connect(close_old_connections)


def deciding(misses: Sequence[Miss]) -> Miss | None:
    """Of one request's. The middleware may have left the page to a `cache_page` further in."""
    own = [miss for miss in misses if not (miss.reason and miss.reason.code == "cache-page")]
    return own[0] if own else None


def absolute(url: str) -> str:
    """A path gets the first of ALLOWED_HOSTS.

    Raises:
        ValueError: It is neither a path nor a URL on one of ALLOWED_HOSTS.
    """
    parts = urlsplit(pasted_urls.parse(url))
    allowed = settings.ALLOWED_HOSTS or (_LOCAL_HOSTS if settings.DEBUG else ())
    named = [host.lstrip(".") for host in allowed if host != "*"]
    host = parts.netloc or (named[0] if named else "localhost")
    if not (domain := split_domain_port(host)[0]):
        raise ValueError(f"{host!r} is not a host, or a host and a port.")
    if not validate_host(domain, allowed):
        raise ValueError(f"The host {host!r} is not in ALLOWED_HOSTS.")
    scheme = parts.scheme or ("https" if settings.SECURE_SSL_REDIRECT else "http")
    return urlunsplit((scheme, host, parts.path, parts.query, ""))
