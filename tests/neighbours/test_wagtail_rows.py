"""One view serves all of Wagtail's pages, so they are counted by template."""

from django.test import Client

from . import wagtail_site
from .project import project
from .test_tracking import TRACK
from .test_wagtail import SITE, logged_in, warm


@project("wagtail", options=TRACK | {"STATS": True}, **SITE)
def test_each_kind_of_page_has_its_own_row_and_the_admin_is_no_miss(relay):
    from django.template import engines

    from django_resicache._ops.operations import figures, stats
    from django_resicache._ops.operations.keyspace import Keyspace

    from .wagtail_site.models import Home, Post

    wagtail_site.populate()
    engine = engines["django"].engine
    sources = {"home.html": "{{ page.title }}", "post.html": "A post"}
    engine.template_loaders.insert(0, engine.find_template_loader(("django.template.loaders.locmem.Loader", sources)))
    Home.template, Post.template = sources
    for path, hits in (("/", 3), ("/first/", 5)):
        warm(Client(), path)
        assert all("; hit" in Client().get(path)["Cache-Status"] for _ in range(hits))
    assert Client().get("/nowhere/").status_code == 404
    assert logged_in("editor", is_superuser=True).get("/admin/").status_code == 200

    stats.report_own_counts(keyspace := Keyspace("default"))
    rows = {one.name: one for one in figures.collect(keyspace).names if one.kind == "view"}
    assert rows["wagtail_serve (home.html)"].hits >= 3
    assert rows["wagtail_serve (post.html)"].hits >= 5
    for name in ("wagtail_serve", "wagtailadmin_home"):
        assert (rows[name].hits, rows[name].misses, rows[name].uncached) == (0, 0, 1)
