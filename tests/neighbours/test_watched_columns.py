"""Which of Wagtail's watched columns a render is seen to read."""

import copy
import json
import pickle
from types import SimpleNamespace

from django.db import connection
from django.db.models import F
from django.db.models.signals import post_init
from django.forms import model_to_dict

from django_resicache._core.load.scope import Scope

from . import wagtail_site
from .project import project


def ignored_after(render):
    """For each statement that selects `numchild`, what a re-check would make of each column of that name."""
    from django_resicache._tracking.recheck import watched
    from django_resicache._tracking.recheck.watched_reads import ColumnReads

    reads, statements = ColumnReads(), []

    def record(execute, sql, params, many, context):
        places = watched.places_in(sql)
        result = execute(sql, params, many, context)
        statements.append((places, [column[0] for column in context["cursor"].description]))
        return result

    watched.install()
    page = Scope(None, frozenset(), [])
    page.recording = SimpleNamespace(column_reads=reads, pinned=set())
    with page.entered(), connection.execute_wrapper(record):
        render()
    found = []
    for places, columns in statements:
        left_out, zero_or_not = watched.unread(places, reads)
        for place in (place for place, name in enumerate(columns) if name.startswith("numchild")):
            found.append("ignored" if place in left_out else "zero or not" if place in zero_or_not else "counts")
    return found


@project("wagtail", **wagtail_site.SETTINGS)
def test_a_column_is_ignored_only_if_nothing_read_it(relay):
    from wagtail.models import Page, Site

    from .wagtail_site.models import Home

    wagtail_site.populate()
    pages = Page.objects.filter(slug="home")
    page = pages.get

    assert ignored_after(lambda: page().title) == ["ignored"]
    assert ignored_after(lambda: page().specific.locked) == ["ignored"] * 2
    assert ignored_after(lambda: page().specific_deferred.title) == ["ignored"]
    assert ignored_after(lambda: Site.objects.select_related("root_page").get().root_page.title) == ["ignored"]
    assert ignored_after(lambda: dir(page())) == ["ignored"]
    assert ignored_after(lambda: page().is_leaf()) == ["zero or not"]
    assert ignored_after(lambda: pages.annotate(numchildren=F("numchild")).get()) == ["ignored", "counts"]

    assert ignored_after(lambda: page().get_deferred_fields()) == ["ignored"]

    ways = {
        "attribute": lambda: page().numchild,
        "method": lambda: (page().is_leaf(), page().get_children_count()),
        "specific": lambda: page().specific.numchild,
        "deferred specific": lambda: page().specific_deferred.numchild,
        "deferred field": lambda: pages.only("title").get().numchild,
        "joined": lambda: Site.objects.select_related("root_page").get().root_page.numchild,
        "values": lambda: list(pages.values()),
        "values_list": lambda: list(pages.values_list("numchild")),
        "raw": lambda: list(Page.objects.raw("SELECT * FROM wagtailcore_page")),
        "same SQL": lambda: connection.cursor().execute(*pages.query.sql_with_params()),
        "another table": lambda: connection.cursor().execute("SELECT id AS numchild FROM wagtailcore_site"),
        "compiler": lambda: pages.query.get_compiler("default").execute_sql(),
        "pickle": lambda: pickle.dumps(page()),
        "copy": lambda: copy.copy(page()),
        "deepcopy": lambda: copy.deepcopy(page()),
        "model_to_dict": lambda: model_to_dict(page()),
        "item": lambda: page().__dict__["numchild"],
        "get": lambda: vars(page()).get("numchild"),
        "unpacked": lambda: {**vars(page())},
        "dict": lambda: dict(vars(page())),
        "union": lambda: {} | vars(page()),
        "printed": lambda: str(vars(page())),
        "JSON": lambda: json.dumps(vars(page()), default=str),
        "as C code reads a dict": lambda: list(dict.items(vars(page()))),
        "descriptor": lambda: Page.numchild.__get__(page()),
        "pickled dict": lambda: pickle.dumps(vars(page())),
    }
    assert {name: set(ignored_after(way)) for name, way in ways.items()} == {name: {"counts"} for name in ways}

    class Remembering(Home):
        class Meta:
            proxy = True
            app_label = "wagtail_site"

        @classmethod
        def from_db(cls, db, field_names, values):
            return super().from_db(db, field_names, values)

    assert ignored_after(Remembering.objects.get) == ["counts"]

    class Peeking(Home):
        class Meta:
            proxy = True
            app_label = "wagtail_site"

        def __getattribute__(self, name):
            return object.__getattribute__(self, name)

    assert ignored_after(Peeking.objects.get) == ["counts"]

    post_init.connect(lambda instance, **kwargs: instance.numchild, sender=Page, weak=False)
    assert ignored_after(page) == ["counts"]


@project("wagtail", **wagtail_site.SETTINGS)
def test_a_watched_page_behaves_as_any_other(relay):
    from wagtail.models import Page

    wagtail_site.populate()

    def use():
        page = Page.objects.get(slug="home")
        assert type(vars(pickle.loads(pickle.dumps(page)))) is type(copy.copy(vars(page))) is dict
        page.numchild = 7
        assert (page.numchild, vars(page)["numchild"], copy.copy(page).numchild) == (7, 7, 7)
        del page.numchild
        assert page.get_deferred_fields() == {"numchild"}
        assert page.numchild == 1
        assert list(Page.objects.filter(slug="absent")) == []

    ignored_after(use)
    use()
