"""`inspect` and `purge` with a URL."""

import pytest
from django.core.management import CommandError
from django.views.decorators.cache import cache_page as djangos_cache_page

from django_resicache.decorators import cache_page
from tests.support.commands import resicache, resicache_json
from tests.support.site import site_fixture  # noqa: F401

pytestmark = [pytest.mark.topologies("single", "cluster"), pytest.mark.parametrize("site", ["wsgi"], indirect=True)]


def test_inspect_shows_a_pages_tags_and_their_state(site, backend):
    site.serve(cache_page(60, tags=["catalog", "prices"]))
    site.get("/tea?b=2&a=1")
    site.get("/coffee")
    (page,) = resicache_json("inspect", "/tea?a=1&b=2")
    assert (page["state"], page["tags"]["catalog"]) == ("fresh", "valid")
    backend.invalidate_tags("prices")
    (page,) = resicache_json("inspect", "http://testserver/tea?a=1&b=2")
    assert (page["state"], page["tags"]["catalog"], page["tags"]["prices"]) == ("invalidated", "valid", "invalidated")
    assert "tag prices: invalidated" in resicache("inspect", "/tea?a=1&b=2")


def test_djangos_pages_need_the_whole_url(site):
    site.serve(djangos_cache_page(60))
    site.get("/tea")
    (page,) = resicache_json("inspect", "http://testserver/tea")
    assert page["state"] == "fresh"
    with pytest.raises(CommandError, match="whole URL") as raised:
        resicache("inspect", "/tea")
    assert raised.value.returncode == 1


@pytest.mark.parametrize("decorator", [cache_page, djangos_cache_page], ids=["ours", "Django's"])
def test_purge_drops_one_url(site, decorator):
    site.serve(decorator(60))
    assert (site.text("/tea"), site.text("/coffee")) == ("1", "2")
    assert resicache_json("purge", "--url", "http://testserver/tea", "--dry-run")["targets"][0]["entries"] == 1
    assert site.text("/tea") == "1"
    resicache("purge", "--url", "http://testserver/tea", "--noinput")
    assert (site.text("/tea"), site.text("/coffee")) == ("3", "2")


def test_a_near_url_is_suggested_and_a_pasted_one_is_understood(site):
    site.serve(cache_page(60))
    site.get("/item/1/")
    said = resicache("purge", "--url", "/Item/1", "--noinput")
    assert said.strip() == "Nothing is stored for URL /Item/1 (on all hosts). Did you mean /item/1/?"
    with pytest.raises(CommandError, match=r"Did you mean /item/1/\?"):
        resicache("inspect", "/item/1/?page=1")
    assert len(resicache_json("inspect", "item/1/")) == 1
    assert "Purged" in resicache("purge", "--url", " localhost:8000/item/1/#top", "--noinput")
    assert site.text("/item/1/") == "2"
