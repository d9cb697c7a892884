"""`resicache explain` on Wagtail and django-oscar."""

import io
import json
from contextlib import suppress

from django.core.management import CommandError, call_command

from . import oscar_shop, wagtail_site
from .project import project
from .test_tracking import TRACK
from .test_whole_sites import with_page_cache


def explain(path):
    output = io.StringIO()
    with suppress(CommandError):
        call_command("resicache", "explain", path, "--json", stdout=output)
    return json.loads(output.getvalue())


@project("wagtail", options=TRACK, **with_page_cache(wagtail_site.SETTINGS))
def test_a_wagtail_page_would_be_stored_though_its_first_render_fills_a_cache(relay):
    wagtail_site.populate()
    found = explain("/first/")
    assert found["would_be_stored"]
    assert found["not_stored_at_first"]["code"] == "cache-write"
    assert "wagtailcore.Page, any row" in found["depends_on"]


@project("oscar", options=TRACK, **with_page_cache(oscar_shop.SETTINGS))
def test_oscars_product_page_says_why_not_and_counts_no_view(relay):
    from oscar.apps.analytics.models import ProductRecord

    product = oscar_shop.populate(3)[0]
    catalogue = explain("/catalogue/")
    assert catalogue["would_be_stored"]
    assert "cookie oscar_open_basket" in [one["item"] for one in catalogue["varies_on"]]
    assert explain(product.get_absolute_url())["not_stored"]["cause"] == "oscar_history"
    assert not ProductRecord.objects.exists()
    assert "`@csrf_protect`" in explain("/password-reset/")["not_stored"]["text"]
