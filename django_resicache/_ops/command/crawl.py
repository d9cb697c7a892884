"""Follow the site's links and sitemap, roll that back, and say which pages would be hits, and why the others not."""

import json
import logging
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from typing import Any

from django.core.management import CommandError

from django_resicache._core import parsing
from django_resicache._ops.operations import crawl
from django_resicache._ops.operations.crawl import Crawl, Page
from django_resicache._ops.operations.suggested_rules import SuggestedRule
from django_resicache._ops.operations.visits import Identity
from django_resicache._ops.operations.wording import counted

from .explain import add_timeout
from .terminal import INTERRUPTED, NOT_FOUND, Invocation, plain

MOST_GROUPS_SHOWN = 20  # In each section.
MOST_VIEWS_SHOWN = 5  # In each group.


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("urls", nargs="*", metavar="URL", help="pages or sitemaps; by default / and /sitemap.xml[.gz]")
    parser.add_argument(
        "--limit", type=parsing.count, default=crawl.DEFAULT_LIMIT, help="stop after so many URLs (%(default)s)"
    )
    parser.add_argument("--user", metavar="NAME", help="crawl as this user, and not as a guest")
    add_timeout(parser)


def run(session: Invocation, *, urls: list[str], limit: int, user: str | None, timeout: float, **_: Any) -> None:
    with redirect_stdout(sys.stderr), _without_logged_404s():  # What a view prints is no part of the report.
        found = crawl.crawl(session.keyspace, urls, Identity(user, timeout_s=timeout), limit=limit)
    if session.as_json:
        session.json(_as_json(found))
    else:
        _show(session, found, user, limit)
    if found.is_interrupted:
        raise CommandError("The crawl was interrupted, so its report is partial.", returncode=INTERRUPTED)
    if not any(page.status == 200 for page in found.pages):
        raise CommandError("No page answered 200. Give the URL of one, or --user.", returncode=NOT_FOUND)


@contextmanager
def _without_logged_404s() -> Iterator[None]:
    """The report lists the site's own, and "Not Found: /sitemap.xml" would read as a failure. Tracebacks stay."""

    def is_logged(record: logging.LogRecord) -> bool:
        return getattr(record, "status_code", None) != 404

    logger = logging.getLogger("django.request")
    logger.addFilter(is_logged)
    try:
        yield
    finally:
        logger.removeFilter(is_logged)


def _as_json(found: Crawl) -> dict[str, object]:
    hits, misses = len(found.having("hit")), len(found.having("miss"))
    share = hits / (hits + misses) if hits + misses else None
    counts = {"never_cached": len(found.having("never")), "errors": len(found.having("error"))}
    return {"hit_share": share, "hits": hits, "misses": misses} | counts | asdict(found)


def _show(session: Invocation, found: Crawl, user: str | None, limit: int) -> None:
    hits, misses = found.having("hit"), found.having("miss")
    session.say(f"Crawled {counted(len(found.pages), 'URL')} as {user or 'a guest'}.")
    for warning in _warnings(found, limit):
        session.show(plain(warning, "yellow"))
    if hits or misses:
        total = len(hits) + len(misses)
        headline = f"{len(hits)} of {counted(total, 'page')} would be hits ({100 * len(hits) // total}%)."
        if helped := sum(page.has_rule for page in misses):
            headline += f" With the rules below, {len(hits) + helped} would."
        session.show(plain(headline, "bold"))
    _show_groups(session, "Not stored", misses)
    _show_groups(session, "Hits with a short life", [page for page in hits if page.life])
    _show_rules(session, found.rules)
    _show_briefly(session, "Errors", found.having("error"))
    _show_briefly(session, "Never cached, as intended", found.having("never"))
    if found.left_out:
        _line(session, "")
        _line(session, f"Links were left out where there were many of one kind, such as {found.left_out}")


def _warnings(found: Crawl, limit: int) -> list[str]:
    warnings = []
    if found.is_interrupted:
        warnings.append("This report is partial: it covers the pages that were seen before Ctrl-C.")
    if not found.has_middleware:
        warnings.append(
            "PageCacheMiddleware is not installed, so only views with our cache_page can be hits. "
            'Add "django_resicache.middleware.PageCacheMiddleware" to the end of MIDDLEWARE, and crawl again.'
        )
    if not found.has_tracking:
        warnings.append(
            "TRACK is not set, so a page would stay as it is after an edit, until its timeout. "
            'Add "TRACK": "__all__" to the cache\'s OPTIONS.'
        )
    if found.is_cut_short:
        warnings.append(f"The limit of {limit} cut the crawl short. Raise --limit to see the rest.")
    if found.other_hosts:
        warnings.append(
            f"A sitemap or a start URL leads to {', '.join(found.other_hosts)}, which was not followed. "
            "If that is this site, give a start URL on that host."
        )
    return warnings


def _show_groups(session: Invocation, title: str, pages: list[Page]) -> None:
    """By reason, and then by view."""
    _heading(session, title, pages)
    groups = crawl.grouped(pages, crawl.fate_of)
    for group in groups[:MOST_GROUPS_SHOWN]:
        for number, sentence in enumerate(_sentences(group[0])):
            _line(session, f"{'  ' if number else '- '}{sentence}")
        views = crawl.grouped(group, lambda page: page.view)
        for same in views[:MOST_VIEWS_SHOWN]:
            _line(session, f"    {same[0].view}: {_examples(same)}")
        _say_hidden(session, "    ", views[MOST_VIEWS_SHOWN:])
    _say_hidden(session, "- ", groups[MOST_GROUPS_SHOWN:])


def _sentences(page: Page) -> Iterator[str]:
    if page.life:
        yield f"It lasts {max(1, round(page.life.seconds))} s: it {page.life.text}."
    for reason in page.reasons:
        yield f"It {reason.text}. {'' if page.has_rule else reason.remedy}".rstrip()
    if page.has_rule:
        yield "A rule below mends that."


def _show_briefly(session: Invocation, title: str, pages: list[Page]) -> None:
    """A line for each reason, whatever the view."""
    _heading(session, title, pages)
    for group in crawl.grouped(pages, crawl.fate_of):
        _line(session, f"- It {group[0].reasons[0].text}: {_examples(group)}")


def _say_hidden(session: Invocation, indent: str, groups: list[list[Page]]) -> None:
    if groups:
        _line(session, f"{indent}{counted(sum(map(len, groups)), 'more page')}, which --json lists")


def _show_rules(session: Invocation, rules: list[SuggestedRule]) -> None:
    if not rules:
        return
    session.say("")
    session.show(plain("Rules that worked when tried. Put them before any that you have.", "bold"))
    _line(session, "RESICACHE_PAGES = {")
    gives_up = None
    for rule in rules:
        if rule.gives_up != gives_up:
            gives_up = rule.gives_up
            _line(session, f"    # The price: {gives_up}.")
        options = ", ".join(f'"{name}": {_literal(value)}' for name, value in rule.options.items())
        note = counted(rule.pages, "page") + ("; it replaces your rule with this key" if rule.replaces else "")
        _line(session, f"    {_literal(rule.key)}: {{{options}}},  # {note}")
    _line(session, "}")


def _literal(value: object) -> str:
    """As Python, with the double quotes of the manual."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, (str, list)) else repr(value)


def _heading(session: Invocation, title: str, pages: list[Page]) -> None:
    if pages:
        session.say("")
        session.show(plain(f"{title}: {len(pages)}", "bold"))


def _examples(pages: list[Page]) -> str:
    return pages[0].url + (f" and {len(pages) - 1} more" if len(pages) > 1 else "")


def _line(session: Invocation, text: str) -> None:
    """Unfolded, so that a URL or a rule can be copied."""
    session.say_unfolded(plain(text).plain)
