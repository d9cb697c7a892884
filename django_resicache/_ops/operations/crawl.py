"""Follows a site's own links and sitemap, and tells what the cache would do with its pages.

`visits` requests each page, `links` chooses the next, and `rule_trials` and `suggested_rules` find what would help.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.parse import urljoin

from django.conf import settings

from django_resicache import _aliases
from django_resicache._core.load.reasons import Reason, is_on_purpose
from django_resicache._pages.decorator import has_own_cache_page
from django_resicache.checks import is_page_cache

from . import figures, links, listing, short_lives, suggested_rules, visits
from .explain import NOT_COVERED, failure_of
from .figures import Refusal
from .keyspace import Advance, Keyspace
from .links import Frontier, Link
from .rule_trials import Trials
from .short_lives import ShortLife
from .suggested_rules import Need, SuggestedRule
from .visits import Browser, Identity, Visit

DEFAULT_LIMIT = 200
SITEMAPS = ("/sitemap.xml", "/sitemap.xml.gz")  # The second is tried if the first is a 404.
SHORT_LIFE_S = 120
MOST_HOSTS_NAMED = 5

# "never" is on purpose, or by its nature. "miss" is a page that could be a hit.
Verdict = Literal["hit", "miss", "never", "error"]

_IDS = re.compile(r"[0-9a-f]{8,}|\d+(?=.*, which expires)")  # Each page may read a key of its own.
_LEFT_ALONE = Refusal("left-alone", "", 1, "is left alone by a rule or should_cache", "")
_NO_VIEW = Refusal("no-view", "", 1, "is answered by middleware", "")
_OWN_CACHE = Refusal("own-cache", "", 1, "is left to its package's own page cache", "")


@dataclass(frozen=True, slots=True)
class Page:
    """Session ids are masked."""

    url: str
    status: int
    view: str | None
    verdict: Verdict
    reasons: list[Refusal]
    life: ShortLife | None  # If it is a hit, but not for long.
    has_rule: bool  # Whether one of the suggested rules helps it.


@dataclass(slots=True)
class Crawl:
    has_middleware: bool
    has_tracking: bool
    pages: list[Page] = field(default_factory=list)
    rules: list[SuggestedRule] = field(default_factory=list)
    is_cut_short: bool = False  # By the limit.
    is_interrupted: bool = False  # By Ctrl-C.
    left_out: str | None = None  # The first link that was not followed, as one of too many of its kind.
    other_hosts: list[str] = field(default_factory=list)  # Where a sitemap or a start URL leads.

    def having(self, verdict: Verdict) -> list[Page]:
        return [page for page in self.pages if page.verdict == verdict]


def crawl(keyspace: Keyspace, urls: Sequence[str], identity: Identity, *, limit: int = DEFAULT_LIMIT) -> Crawl:
    """With no `urls`, it starts at "/" and at the sitemap. Not for a running server: see `dry_run`.

    Raises:
        ValueError: One is neither a path nor a URL on one of ALLOWED_HOSTS.
    """
    starts = [visits.absolute(url) for url in urls or ["/"]]
    for alias in _aliases.ours():  # So that an outage raises, and doesn't pass for the pages' fault.
        listing.copies_at(Keyspace(alias), starts[0])
    return _Crawler(keyspace, identity).run(starts, limit, guesses_sitemap=not urls)


def grouped(pages: Iterable[Page], by: Callable[[Page], Hashable]) -> list[list[Page]]:
    """The largest group first."""
    alike: dict[Hashable, list[Page]] = defaultdict(list)
    for page in pages:
        alike[by(page)].append(page)
    return sorted(alike.values(), key=len, reverse=True)


def fate_of(page: Page) -> Hashable:
    """The same for pages that have the same reasons, or a short life for the same cause."""
    return tuple(page.reasons), page.life and _IDS.sub("*", page.life.text), page.has_rule


class _Crawler:
    def __init__(self, keyspace: Keyspace, identity: Identity) -> None:
        self._keyspace, self._browser = keyspace, Browser(identity)
        self._needs: list[Need] = []
        self._other_hosts: set[str] = set()
        has_middleware = any(map(is_page_cache, settings.MIDDLEWARE or ()))
        alias = settings.CACHE_MIDDLEWARE_ALIAS if has_middleware else keyspace.alias
        self._found = Crawl(has_middleware, has_tracking=bool(_aliases.engine_of(alias).config.tracked_as))
        self._trials = Trials(identity, has_tracking=self._found.has_tracking)

    def run(self, starts: list[str], limit: int, *, guesses_sitemap: bool) -> Crawl:
        frontier = Frontier(starts, limit=limit)
        try:
            with self._keyspace.progress("Crawling", None) as advance:
                for path in SITEMAPS if guesses_sitemap else ():
                    guess = Link(0, 0, urljoin(starts[0], path), depth=0)
                    advance(0, now_at=guess.url)
                    if self._try_sitemap(frontier, guess) != 404:
                        break
                self._visit_pages(frontier, limit, advance)
        except KeyboardInterrupt:  # The page that was under way has been rolled back, and is left out.
            self._found.is_interrupted = True
        return replace(
            self._found,
            rules=suggested_rules.suggest(self._needs),
            is_cut_short=frontier.has_more and not self._found.is_interrupted,
            left_out=frontier.left_out and self._keyspace.masked(frontier.left_out),
            other_hosts=sorted(self._other_hosts),
        )

    def _visit_pages(self, frontier: Frontier, limit: int, advance: Advance) -> None:
        for _ in range(limit):
            if (link := frontier.pop()) is None:
                break
            advance(0, now_at=self._keyspace.masked(link.url))
            visit = self._browser.visit(link.url)
            if not self._follow_sitemap(frontier, link, visit):
                self._follow_links(frontier, link, visit)
                self._found.pages.append(self._judge(link.url, visit))
            advance(1)

    def _try_sitemap(self, frontier: Frontier, guess: Link) -> int:
        """Gives its status. A site need not have one, so only a failure is reported."""
        visit = self._browser.visit(guess.url)
        if visit.location:
            self._follow_links(frontier, guess, visit)
        elif visit.status >= 500:
            self._found.pages.append(self._judge(guess.url, visit))
        else:
            self._follow_sitemap(frontier, guess, visit)
        return visit.status

    def _follow_sitemap(self, frontier: Frontier, link: Link, visit: Visit) -> bool:
        """Gives whether it is one."""
        listed = links.in_sitemap(link.url, visit) if visit.status == 200 else None
        self._note_hosts(frontier.add(listed or (), link))
        return listed is not None

    def _follow_links(self, frontier: Frontier, link: Link, visit: Visit) -> None:
        if visit.location:
            hosts = frontier.add(links.joined(link.url, [visit.location]), link, is_redirect=True)
            self._note_hosts(hosts if link.depth == 0 else ())
        elif visit.status == 200:  # A debug page's links are not the site's.
            frontier.note_page(link, forbids_caching=any(reason.code == "cache-control" for reason in visit.reasons))
            frontier.add(links.in_page(link.url, visit), link)

    def _note_hosts(self, hosts: Iterable[str]) -> None:
        self._other_hosts.update(sorted(hosts)[: MOST_HOSTS_NAMED - len(self._other_hosts)])

    def _judge(self, url: str, visit: Visit) -> Page:
        masked = self._keyspace.masked
        verdict, refusals = self._verdict(visit)
        lifted = frozenset[str]()
        if verdict in ("hit", "miss") and visit.miss and self._found.has_middleware:
            trial = self._trials.run(url, visit)
            refusals = _refusals(trial.reasons, masked)
            lifted = trial.lifted if masked(visit.path_info) == visit.path_info else lifted  # A rule may show its path.
        if visit.status == 200 and self._found.has_middleware:
            self._needs.append(suggested_rules.need_of(visit, lifted))
        life = visit.miss.life if visit.miss and verdict == "hit" else None
        return Page(
            url=masked(url),
            status=visit.status,
            view=visit.match.view_name if visit.match else None,
            verdict=verdict,
            reasons=[] if verdict == "hit" else refusals,
            life=short_lives.describe(life, masked) if life and life.seconds <= SHORT_LIFE_S else None,
            has_rule=bool(lifted),
        )

    def _verdict(self, visit: Visit) -> tuple[Verdict, list[Refusal]]:
        if failure := failure_of(visit):
            return "error", [failure]
        reasons = [Reason("status", str(visit.status))] if visit.status != 200 else visit.reasons
        if visit.miss is None and visit.status == 200:
            return self._verdict_without_page_cache(visit)
        if reasons and is_on_purpose(reasons[0]):  # The dashboard counts by the first reason too.
            return "never", [figures.refusal(reasons[0])]
        return "miss" if reasons else "hit", _refusals(reasons, self._keyspace.masked)

    def _verdict_without_page_cache(self, visit: Visit) -> tuple[Verdict, list[Refusal]]:
        if visit.match is None:
            return "never", [_NO_VIEW]
        if not self._found.has_middleware:
            return "miss", [replace(NOT_COVERED, remedy="")]
        return "never", [_OWN_CACHE if has_own_cache_page(visit.match.func) else _LEFT_ALONE]


def _refusals(reasons: Iterable[Reason], masked: Callable[[str], str]) -> list[Refusal]:
    return [figures.refusal(reason._replace(cause=masked(reason.cause))) for reason in reasons]
