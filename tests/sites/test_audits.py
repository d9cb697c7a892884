"""`resicache crawl` on each site, as its owner would run it. What it foretells is compared with real requests."""

import io
import json
import re
from urllib.parse import urlsplit

import pytest

from .running import MOST_REQUESTS_UNTIL_A_HIT, running
from .test_crawls import SITES


def resicache_crawl(*arguments):
    from django.core.management import call_command

    output = io.StringIO()
    call_command("resicache", "crawl", "--limit", "12", *arguments, stdout=output)
    return output.getvalue()


def with_rules(rules, *arguments):
    from django.test import override_settings

    with override_settings(RESICACHE_PAGES=rules):
        return json.loads(resicache_crawl("--json", *arguments))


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


def by_path(found):
    return {urlsplit(page["url"])._replace(scheme="", netloc="").geturl(): page for page in found["pages"]}


@pytest.mark.parametrize("visitor", ["guest", "ann"])
def test_the_crawl_changes_nothing_and_foretells_which_pages_are_hits(site, visitor):
    before = site.cached.call(dump)
    pages = by_path(site.cached.call(with_rules, {}, *([] if visitor == "guest" else ["--user", visitor])))
    assert site.cached.call(dump) == before
    assert len(pages) > 1
    if visitor == "guest":
        assert all(pages[path]["verdict"] == "hit" for path in pages.keys() & site.site.hits.get("guest", ()))
    for path, page in pages.items():
        is_momentary = page["life"] and page["life"]["seconds"] < 10  # A busy machine may miss such a hit.
        if page["status"] == 200 and not is_momentary:
            is_hit = any(site.get(visitor, path).is_hit for _ in range(MOST_REQUESTS_UNTIL_A_HIT))
            assert is_hit == (page["verdict"] == "hit"), page


def test_the_printed_rules_make_their_pages_hits(site):
    text = site.cached.call(resicache_crawl, "--user", "ann")
    pasted = {"RESICACHE_PAGES": {}}
    exec("".join(re.findall(r"^RESICACHE_PAGES = \{$.*?^\}$", text, re.S | re.M)), pasted)
    before = by_path(site.cached.call(with_rules, {}, "--user", "ann"))
    after = by_path(site.cached.call(with_rules, pasted["RESICACHE_PAGES"], "--user", "ann"))
    helped = [path for path, page in before.items() if page["has_rule"]]
    assert bool(helped) == (site.name != "cms")
    assert [path for path in helped if after[path]["verdict"] != "hit"] == []
