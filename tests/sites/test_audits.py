"""`resicache crawl` on each site, as its owner would run it. What it foretells is compared with real requests."""

import functools
import io
import json
from urllib.parse import urlsplit

import pytest

from .running import MOST_REQUESTS_UNTIL_A_HIT, running
from .test_crawls import SITES


def crawl_with_rules(rules, *arguments):
    from django.core.management import call_command
    from django.test import override_settings

    output = io.StringIO()
    with override_settings(RESICACHE_PAGES=rules):
        call_command("resicache", "crawl", "--json", *arguments, stdout=output)
    return json.loads(output.getvalue())


def dump():
    from django.db import connection

    connection.ensure_connection()
    return list(connection.connection.iterdump())


@pytest.fixture(scope="module", params=SITES)
def site(request, shared_server, tmp_path_factory):
    """With no rules of its own."""
    shared_server.client.flushall()
    folder = tmp_path_factory.mktemp(request.param)
    with running(SITES[request.param], shared_server.url, folder, RESICACHE_PAGES={}) as site:
        site.name = request.param
        yield site


@pytest.fixture(scope="module")
def audit(site):
    """Gives a visitor's crawl, and whether it left the database as it was. A crawl is slow, so each is made once."""

    @functools.cache
    def audit(visitor):
        before = site.cached.call(dump)
        user = [] if visitor == "guest" else ["--user", visitor]
        return site.cached.call(crawl_with_rules, {}, "--limit", "12", *user), site.cached.call(dump) == before

    return audit


def by_path(found):
    return {urlsplit(page["url"])._replace(scheme="", netloc="").geturl(): page for page in found["pages"]}


@pytest.mark.parametrize("visitor", ["guest", "ann"])
def test_the_crawl_changes_nothing_and_foretells_which_pages_are_hits(site, audit, visitor):
    found, is_unchanged = audit(visitor)
    pages = by_path(found)
    assert is_unchanged
    assert len(pages) > 1
    if visitor == "guest":
        assert all(pages[path]["verdict"] == "hit" for path in pages.keys() & site.site.hits.get("guest", ()))
    for path, page in pages.items():
        is_momentary = page["life"] and page["life"]["seconds"] < 10  # A busy machine may miss such a hit.
        if page["status"] == 200 and not is_momentary:
            is_hit = any(site.get(visitor, path).is_hit for _ in range(MOST_REQUESTS_UNTIL_A_HIT))
            assert is_hit == (page["verdict"] == "hit"), page


def test_the_suggested_rules_make_their_pages_hits(site, audit):
    found, _ = audit("ann")
    helped = [page["url"] for page in found["pages"] if page["has_rule"]]
    assert bool(helped) == (site.name != "cms")
    if helped:
        rules = {rule["key"]: rule["options"] for rule in found["rules"]}
        after = site.cached.call(crawl_with_rules, rules, *helped, "--limit", str(len(helped)), "--user", "ann")
        assert {page["url"]: page["verdict"] for page in after["pages"]} == dict.fromkeys(helped, "hit")
