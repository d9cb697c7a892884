"""Packages that keep their own data in the cache."""

import io

from django.core.cache import cache

from tests.support.callers import in_thread
from tests.support.rows import queries

from .project import project, warnings


@project("cachalot", apps=["cachalot"])
def test_cachalot_caches_a_query_until_a_write(relay):
    from django.contrib.auth.models import Group

    assert warnings() == {"cachalot.W001"}
    assert Group.objects.count() == 0
    with queries("default", 0):
        assert Group.objects.count() == 0
    Group.objects.create(name="staff")
    assert Group.objects.count() == 1


@project(
    "constance",
    apps=["constance"],
    CONSTANCE_BACKEND="constance.backends.database.DatabaseBackend",
    CONSTANCE_DATABASE_CACHE_BACKEND="default",
    CONSTANCE_CONFIG={"LIMIT": (1, "")},
)
def test_constance_shares_one_backend_among_threads(relay):
    from constance import config

    config.LIMIT = 5
    assert config.LIMIT == 5
    # These threads can't see the in-memory database, so only the cache can answer.
    readers = [in_thread(lambda: {config.LIMIT for _ in range(50)}) for _ in range(8)]
    assert [reader.result(30) for reader in readers] == [{5}] * 8


@project("django_select2", apps=["django_select2"])
def test_select2_stores_a_widget_and_sees_pickling_errors(relay):
    import pytest
    from django_select2.forms import HeavySelect2Widget

    widget = HeavySelect2Widget(data_url="/choices/")
    widget.render("field", None)
    assert cache.get(widget._get_cache_key())["url"] == "/choices/"
    widget.unpicklable = lambda: None
    with pytest.raises(NotImplementedError, match="set_to_cache"):
        widget.render("field", None)


@project("compressor", apps=["compressor"], COMPRESS_ENABLED=True)
def test_compressor_reuses_its_output(relay):
    from django.template import Context, Template

    template = Template("{% load compress %}{% compress js inline %}<script>var a  =  1;</script>{% endcompress %}")
    first = template.render(Context())
    assert "var a=1" in first
    hits = cache.counters()["hit"]
    assert template.render(Context()) == first
    assert cache.counters()["hit"] > hits


@project("waffle", apps=["waffle"])
def test_waffle_caches_a_switch_until_it_is_saved(relay):
    from waffle import switch_is_active
    from waffle.models import Switch

    switch = Switch.objects.create(name="sale", active=True)
    assert switch_is_active("sale")
    with queries("default", 0):
        assert switch_is_active("sale")
    switch.active = False
    switch.save()
    assert not switch_is_active("sale")


@project("sorl", apps=["sorl.thumbnail"])
def test_sorl_finds_a_thumbnail_without_a_query(relay):
    from django.core.files.storage import default_storage
    from PIL import Image
    from sorl.thumbnail import get_thumbnail

    Image.new("RGB", (40, 40)).save(file := io.BytesIO(), "PNG")
    name = default_storage.save("photo.png", file)
    made = get_thumbnail(name, "10x10")
    with queries("default", 0):
        found = get_thumbnail(name, "10x10")
    assert (found.name, found.width) == (made.name, 10)


@project("wagtail", apps=["wagtail", "wagtail.search", "taggit"])
def test_wagtail_caches_its_site_roots_until_a_site_is_saved(relay):
    from wagtail.models import Locale, Page, Site

    Locale.objects.create(language_code="en")
    site = Site.objects.create(hostname="one.test", root_page=Page.add_root(title="Home", slug="home"))
    Site.get_site_root_paths()
    with queries("default", 0):
        assert Site.get_site_root_paths()[0].root_url == "http://one.test"
    site.hostname = "two.test"
    site.save()
    assert Site.get_site_root_paths()[0].root_url == "http://two.test"
