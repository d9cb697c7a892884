"""Which view a URL leads to, and what the settings say about storing its pages.

It calls no view and no middleware, so it is safe in a running server. Only `explain` learns what a render would meet.
"""

from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.urls import Resolver404, ResolverMatch, get_script_prefix, get_urlconf, resolve
from django.utils import translation
from django.utils.module_loading import import_string

from django_resicache._pages import rules
from django_resicache._pages.decorator import has_own_cache_page
from django_resicache._pages.refused_views import why_never_cached
from django_resicache._pages.row_names import is_row_of
from django_resicache.checks import is_page_cache
from django_resicache.middleware import PageCacheMiddleware

from .figures import Named


@dataclass(frozen=True, slots=True)
class UrlView:
    """What is known of a URL without asking for it. In the sentences, backticks surround names."""

    name: str | None  # None if no URL pattern matches.
    obstacle: str = ""  # What keeps its pages out of this cache, if the code or the settings show that.
    doubt: str = ""  # What may keep them out.
    seems_uncovered: bool = False  # No page cache is seen for it. Another decorator may hide a `cache_page`.

    def rows_among(self, names: list[Named]) -> list[Named]:
        """The view's figures. A view that serves many kinds of page has a row for each template."""
        return [one for one in names if one.kind == "view" and self.name and is_row_of(self.name, one.name)]


def describe(url: str, alias: str) -> UrlView:
    match = match_of(url)
    if match is None:
        return UrlView(None, obstacle="No URL pattern matches it.")
    name = match.view_name
    if has_own_cache_page(match.func):
        return UrlView(name)
    middleware = _page_middleware()
    if middleware is None:
        return UrlView(name, seems_uncovered=True)
    for rule in rules.from_settings():
        if rules.options_for([rule], name, _path_info(url)) is None:
            return UrlView(name, obstacle=f"`{rules.where(rule.glob)}` is `False`, so the middleware leaves it alone.")
    if reason := why_never_cached(match.func, match):
        fact = "is part of the admin" if reason.code == "admin" else "has `never_cache`"
        return UrlView(name, obstacle=f"The view {fact}, so its pages are not stored.")
    if alias != settings.CACHE_MIDDLEWARE_ALIAS:
        return UrlView(name, doubt=f"The middleware stores its pages in the cache `{settings.CACHE_MIDDLEWARE_ALIAS}`.")
    if middleware.should_cache is not PageCacheMiddleware.should_cache:
        return UrlView(name, doubt=f"`{middleware.__name__}.should_cache` may turn it away.")
    return UrlView(name)


def match_of(url: str) -> ResolverMatch | None:
    """In the current URLconf. Middleware may choose another for the URL's own requests."""
    if not (get_urlconf() or getattr(settings, "ROOT_URLCONF", None)):
        return None
    path = _path_info(url)
    # Under `i18n_patterns`, only the active language's URLs match, and that is the operator's.
    with translation.override(translation.get_language_from_path(path) or settings.LANGUAGE_CODE):
        try:
            return resolve(path)
        except Resolver404:
            return None


def _path_info(url: str) -> str:
    path, root = unquote(urlsplit(url).path), get_script_prefix()
    return f"/{path.removeprefix(root)}" if path.startswith(root) else path


def _page_middleware() -> type[PageCacheMiddleware] | None:
    return next(map(import_string, filter(is_page_cache, settings.MIDDLEWARE)), None)
