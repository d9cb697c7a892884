"""Where a page is stored, and how all the copies of a URL are found."""

import fnmatch
import functools
import hashlib
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_plus, urlsplit

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.cache import DEFAULT_CACHE_ALIAS
from django.http import HttpRequest
from django.urls import get_resolver
from django.utils.encoding import escape_uri_path, iri_to_uri
from django.utils.timezone import get_current_timezone_name
from django.utils.translation import get_language

from django_resicache._aliases import engine_for_feature
from django_resicache._backend.engine import Engine
from django_resicache._backend.observers import report_write
from django_resicache._core import extensions
from django_resicache._core.digests import digest
from django_resicache._core.load.ports import Listing
from django_resicache._core.steps import Steps
from django_resicache._runtime.drivers import run
from django_resicache._runtime.site_thread import on_site_thread
from django_resicache._store.copies import Copy

from . import rules
from .request.host import host_of

PREFIX = "resicache.page."
ALL_PAGES = PREFIX + "all"  # A tag that every page and fragment carries.
VARY_ON = "vary_on:"  # Stands among a listed copy's items.

_COPY = re.compile(rb"(resicache\.page\.[0-9a-f]+)\.[0-9a-z.-]+")

_filters: dict[tuple[str, ...], re.Pattern[str]] = {}  # Of every decorated view and every rule.


def parameter_filter(patterns: tuple[str, ...]) -> re.Pattern[str] | None:
    return _filters.setdefault(patterns, re.compile("|".join(map(fnmatch.translate, patterns)))) if patterns else None


def query_without(query: str, ignored: re.Pattern[str] | None) -> str:
    if not (query and ignored):
        return query
    return "&".join(part for part in query.split("&") if not ignored.match(unquote_plus(part.partition("=")[0])))


@functools.lru_cache(maxsize=1024)
def url_tag(path: str, query: str) -> str:
    """It leaves out the host and the parameters' order, so that a purge needs neither."""
    return PREFIX + digest(f"{path}?{sorted(parse_qsl(query, keep_blank_values=True)) if query else []}")


def page_names(
    view_request: Any, request: HttpRequest, query: str, key_prefix: str, owner: str, release: str
) -> tuple[str, str]:
    """The URL's tag, and the page's key. That tells its copies apart by host, language, format, owner and release.

    `view_request` is the request as the view gets it. An API framework's wrapper knows the negotiated format.
    """
    url = request.scheme, host_of(request), request.path, query
    locale = get_language(), vars(request).get("LANGUAGE_CODE"), get_current_timezone_name()
    if view_request is request:
        return _recall_names(key_prefix, url, locale, (), owner, release)
    negotiated = tuple(getattr(view_request, name, "") for name in extensions.negotiated_attributes)
    return _names(key_prefix, url, locale, negotiated, owner, release)  # Those may be objects of any kind.


def _names(
    key_prefix: str, url: tuple[Any, ...], locale: object, negotiated: object, owner: str, release: str
) -> tuple[str, str]:
    _, _, path, query = url
    tag = url_tag(path, query)
    return tag, f"{tag}.{digest(repr((key_prefix, url, locale, negotiated, owner, release)))}"


_recall_names = functools.lru_cache(maxsize=2048)(_names)


def url_key_of(copy_key: bytes) -> bytes | None:
    """From a copy's name in Redis, that of the key beside which it is listed. None for any other entry."""
    url_key, found = _COPY.subn(rb"\1", copy_key, count=1)
    return url_key if found else None


class Address:
    """Where a page is being rendered, for its URL's list of copies. Made before the view can change the request."""

    def __init__(self, engine: Engine, request: HttpRequest, query: str, *, has_owner: bool) -> None:
        self.engine, self._tag, self._language = engine, url_tag(request.path, query), get_language()
        self._url = f"{request.scheme}://{request.get_host()}{escape_uri_path(request.path)}{query and '?'}{query}"
        self._items = (VARY_ON,) if has_owner else ()

    def listing(self, items: Iterable[str]) -> Steps[Listing]:
        name = functools.partial(self.engine.names.key, self._tag)
        url_key = (yield from on_site_thread(name)) if self.engine.has_key_function else name()
        return Copy(self._url, self._language, [*items, *self._items]).listed_under(url_key)


def vary_names(vary: str) -> tuple[str, ...]:
    """As `request.META` names them."""
    names = {name.strip().upper().replace("-", "_") for name in vary.split(",")} - {""}
    return tuple(sorted(name if name in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{name}" for name in names))


def url_tags(url: Any) -> set[str]:
    parts = urlsplit(str(url))
    if not (parts.netloc or parts.path.startswith("/")):
        raise ValueError(f'A URL must be absolute or start with "/", not {str(url)!r}.')
    if parts.query and getattr(settings, "ROOT_URLCONF", None):
        _ = get_resolver().url_patterns  # Imports the views, whose decorators say which parameters they ignore.
    for rule in rules.from_settings() if parts.query else ():  # A worker that purges has no middleware to say.
        parameter_filter((rule.options or {}).get("ignore_params", ()))
    return {
        url_tag(unquote(parts.path) or "/", query_without(parts.query, ignored))
        for ignored in (None, *_filters.values())
    }


def copies_of(url: str) -> list[str]:
    """Patterns for the keys of a URL's pages. Those of Django's own `cache_page` need the scheme and the host."""
    djangos = hashlib.md5(iri_to_uri(url).encode(), usedforsecurity=False).hexdigest()
    ours = [f"{tag}.*" for tag in sorted(url_tags(url))]
    return [*ours, f"views.decorators.cache.cache_page.*.{djangos}.*"] if urlsplit(url).netloc else ours


def purge_page(url: str, *, cache: str | None = None) -> None:
    """Drop every copy of a URL or path, even one being rendered: on all hosts, for all users, languages and formats.

    It acts now, and again when the surrounding transaction commits. It never raises in an outage.

    Args:
        url: An absolute URL, or a path that starts with "/". Its query counts, in any order.
        cache: The alias that `cache_page` was given, if not "default".
    """
    tags = url_tags(url)
    report_write()
    if engine := engine_for_feature(cache or DEFAULT_CACHE_ALIAS):
        run(engine.invalidate_tags(tags))


async def apurge_page(url: str, *, cache: str | None = None) -> None:
    """As `purge_page`."""
    await sync_to_async(purge_page)(url, cache=cache)
