"""Finds the URLs that a response leads to, and chooses which of them a crawl visits next."""

import heapq
import html
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import SplitResult, urljoin, urlsplit

from django.conf import settings
from django.utils.encoding import iri_to_uri

from django_resicache._pages import rules

from .visits import MOST_BYTES_READ, Visit

MOST_QUEUED = 50_000
MOST_QUERIES_FOR_PATH = 3  # Filters and sort orders multiply without end.
DEEPEST = 10  # In links from a start URL. A calendar always has a next month.
MOST_NEVER_CACHED = 5  # In a section with no other page. An admin's lists would use the limit up.
LONGEST_URL = 2000

_SITEMAP = re.compile(r"<(urlset|sitemapindex)[\s>]")
_LOCATION = re.compile(r"<loc>\s*(?:<!\[CDATA\[)?([^<>\s]+?)(?:\]\]>)?\s*</loc>")
_GZIP_START = b"\x1f\x8b"
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.base = ""
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        target = (dict(attrs).get("href") or "").strip()
        if tag == "base":
            self.base = self.base or target
        elif tag in ("a", "area") and target:
            self.targets.append(target)


def in_page(url: str, visit: Visit) -> list[str]:
    """The whole URLs of its links, on any host."""
    anchors = _Anchors()
    with suppress(AssertionError):  # The parser's answer to some broken declarations. The links so far will do.
        anchors.feed(_text_of(visit, "html"))
    return [link for base in joined(url, [anchors.base]) for link in joined(base, anchors.targets)]


def in_sitemap(url: str, visit: Visit) -> list[str] | None:
    """None if it is no sitemap, and no index of them."""
    text = _unpacked(visit.body) if visit.body.startswith(_GZIP_START) else _text_of(visit, "xml")
    return joined(url, map(html.unescape, _LOCATION.findall(text))) if _SITEMAP.search(text) else None


def joined(base: str, targets: Iterable[str]) -> list[str]:
    """Without those that are no URLs."""
    urls = []
    for target in targets:
        with suppress(ValueError):
            urls.append(urljoin(base, target))
    return urls


def _text_of(visit: Visit, kind: str) -> str:
    """Empty if it is of another kind."""
    if visit.response is None or kind not in visit.response.get("Content-Type", "").lower():
        return ""
    return visit.body.decode(errors="replace")


def _unpacked(packed: bytes) -> str:
    """Only the start, since a small file can unpack to gigabytes. Empty if it is damaged."""
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(packed, MOST_BYTES_READ).decode(errors="replace")
    except zlib.error:
        return ""


class Link(NamedTuple):
    turn: int  # How many URLs of its shape came before it.
    number: int
    url: str
    depth: int


class Frontier:
    """The URLs that are still to be visited. Only those on the start URLs' hosts get in.

    The sections of a site take turns, so that a crawl that is cut short has still seen each kind of page.
    """

    def __init__(self, starts: Iterable[str], *, limit: int) -> None:
        self.left_out: str | None = None  # The first link that was dropped as one of too many of its kind.
        self._limit = limit
        self._overflowed: set[str] = set()  # The sections that had more links than there was room for.
        self._queue: list[Link] = []
        self._seen: set[str] = set()
        self._shapes, self._queries = Counter[tuple[str, int]](), Counter[str]()
        self._never_cached = Counter[str]()  # By section.
        self._cacheable: set[str] = set()  # Sections.
        start_parts = [_normal(url) for url in starts]
        self._hosts = {parts.netloc for parts in start_parts}
        for parts in start_parts:
            self._push(parts.geturl(), turn=-1, depth=0)

    @property
    def has_more(self) -> bool:
        return bool(self._queue) or not all(map(self._is_given_up, self._overflowed))

    def pop(self) -> Link | None:
        while self._queue:
            link = heapq.heappop(self._queue)
            if link.depth == 0 or not self._is_given_up(_section_of(link.url)):
                return link
            self.left_out = self.left_out or link.url
        return None

    def _is_given_up(self, section: str) -> bool:
        return section not in self._cacheable and self._never_cached[section] >= MOST_NEVER_CACHED

    def note_page(self, link: Link, *, forbids_caching: bool) -> None:
        if forbids_caching:
            self._never_cached[_section_of(link.url)] += 1
        else:
            self._cacheable.add(_section_of(link.url))

    def add(self, urls: Iterable[str], found_on: Link, *, is_redirect: bool = False) -> set[str]:
        """Gives the other hosts that these URLs are on."""
        other_hosts = set()
        for url in urls:
            with suppress(ValueError):
                parts = _normal(url)
                if parts.scheme not in _DEFAULT_PORTS or len(url) > LONGEST_URL:
                    continue
                if parts.netloc not in self._hosts:
                    other_hosts.add(parts.netloc)
                elif not _is_file(parts.path):
                    # A site links to one page by both schemes. If that matters, it will redirect.
                    scheme = parts.scheme if is_redirect else urlsplit(found_on.url).scheme
                    self._add(parts._replace(scheme=scheme), found_on.depth + 1)
        return other_hosts

    def _add(self, parts: SplitResult, depth: int) -> None:
        url = parts.geturl()
        if url in self._seen:
            return
        if depth > DEEPEST or (parts.query and self._queries[parts.path] >= MOST_QUERIES_FOR_PATH):
            self.left_out = self.left_out or url
            return
        slashes = parts.path.strip("/").count("/")
        shape = (_section_of(url) if slashes else "", slashes)
        # More than the limit would never be visited, and would take the room of other sections.
        if self._shapes[shape] >= self._limit or len(self._queue) >= MOST_QUEUED:
            self._overflowed.add(shape[0])
            return
        self._push(url, self._shapes[shape], depth)
        self._shapes[shape] += 1
        self._queries[parts.path] += bool(parts.query)

    def _push(self, url: str, turn: int, depth: int) -> None:
        if url not in self._seen:
            self._seen.add(url)
            heapq.heappush(self._queue, Link(turn, len(self._seen), url, depth))


def _normal(url: str) -> SplitResult:
    """One spelling for each page, with no fragment and no password."""
    parts = urlsplit(iri_to_uri(url))
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS.get(parts.scheme, ""))
    return SplitResult(parts.scheme, host, parts.path or "/", parts.query, "")


def _section_of(url: str) -> str:
    """Such as "blog", for "/en/blog/tea/"."""
    return rules.without_language(urlsplit(url).path).strip("/").partition("/")[0]


def _is_file(path: str) -> bool:
    """A web server answers for these, and not Django."""
    return any(
        prefix and prefix != "/" and path.startswith(prefix) for prefix in (settings.STATIC_URL, settings.MEDIA_URL)
    )
