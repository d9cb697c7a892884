"""What somebody may have meant by a URL at which nothing is stored."""

from dataclasses import dataclass
from itertools import islice, product
from urllib.parse import urlsplit, urlunsplit

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.urls import get_script_prefix, get_urlconf
from django.utils.translation import get_language_from_path

from django_resicache._pages.keys import url_key_of, url_tags
from django_resicache._runtime.drivers import run
from django_resicache._store import copies

from . import inspection
from .keyspace import Keyspace
from .url_views import match_of

MOST_SUGGESTED = 5
MOST_LANGUAGES = 12  # Django's default `LANGUAGES` has about a hundred.
MOST_COPIES_CHECKED = 500


@dataclass(frozen=True, slots=True)
class NearUrl:
    url: str  # It is not masked, since it has only what was typed.
    is_stored: bool  # If not, a URL pattern matches it, and none matches what was typed.


def find(keyspace: Keyspace, url: str) -> list[NearUrl]:
    """URLs that differ from this one in the last slash, the query, letter case or a language prefix. It never scans."""
    candidates = _candidates(url)
    if stored := _stored_among(keyspace, candidates):
        return [NearUrl(one, is_stored=True) for one in stored[:MOST_SUGGESTED]]
    if match_of(url):
        return []
    return [NearUrl(one, is_stored=False) for one in islice(filter(match_of, candidates), 1)]


def sentence(keyspace: Keyspace, near: list[NearUrl]) -> str:
    """The suggestion as plain text, or "" if there is none."""
    return f"Did you mean {' or '.join(keyspace.masked(one.url) for one in near)}?" if near else ""


def _candidates(url: str) -> list[str]:
    """The nearest come first."""
    parts = urlsplit(url)
    found = []
    for query, cased in product((parts.query, ""), (parts.path, parts.path.lower())):
        for path in _in_each_language(cased):
            with_other_end = (path.rstrip("/") or "/") if path.endswith("/") else f"{path}/"
            found += [urlunsplit(parts._replace(path=one, query=query)) for one in (path, with_other_end)]
    return [one for one in dict.fromkeys(found) if one != url]


def _in_each_language(path: str) -> list[str]:
    """The path itself, and then with its language prefix dropped, or with one added if it has none."""
    root = get_script_prefix() if path.startswith(get_script_prefix()) else "/"
    rest = path.removeprefix(root)
    if get_language_from_path(f"/{rest}"):
        return [path, root + rest.partition("/")[2]]
    urlconf = get_urlconf() or getattr(settings, "ROOT_URLCONF", None)
    if not (urlconf and is_language_prefix_patterns_used(urlconf)[0]):
        return [path]
    codes = [settings.LANGUAGE_CODE, settings.LANGUAGE_CODE.partition("-")[0], *dict(settings.LANGUAGES)]
    return [path, *(f"{root}{code}/{rest}" for code in islice(dict.fromkeys(codes), MOST_LANGUAGES))]


def _stored_among(keyspace: Keyspace, urls: list[str]) -> list[str]:
    by_url_key: dict[bytes | None, str] = {}
    for url in urls:
        for tag in sorted(url_tags(url)):
            by_url_key.setdefault(keyspace.engine.names.key(tag), url)
    listed = run(copies.read(keyspace.runtime.topology, list(filter(None, by_url_key))))
    names = list(islice(listed, MOST_COPIES_CHECKED))
    reports = run(inspection.describe(keyspace.runtime, names))
    present = {url_key_of(name) for name, report in zip(names, reports, strict=True) if report.state != "missing"}
    return list(dict.fromkeys(url for url_key, url in by_url_key.items() if url_key in present))
