"""Finding the tracked tables takes work in proportion to the site's models, and a migration doesn't repeat it."""

import sys

import pytest
from django.apps import apps
from django.db import connection, migrations, models
from django.db.migrations.state import ProjectState

from django_resicache._tracking import tables

SETTINGS = {"TRACK": "__all__", "TRACK_IGNORE": ["library.Author.rank"]}


@pytest.fixture
def add_models():
    """Defines more models in the site's registry, for this test only."""
    names = []

    def add(count):
        for _ in range(count):
            names.append(f"extra{len(names)}")
            fields = {f"number{index}": models.IntegerField() for index in range(5)}
            type(names[-1], (models.Model,), {"__module__": "tests.library.models", **fields})

    yield add
    for name in names:
        del apps.all_models["library"][name]
    apps.clear_cache()
    tables.forget()


def lines_run_by(function):
    """How many lines the module that finds the tables runs in this thread.

    A profiler's count of its calls would include the garbage collector's callbacks, which come at any time.
    """
    lines = []

    def note(frame, event, argument):
        if frame.f_code.co_filename != tables.__file__:
            return None
        if event == "line":
            lines.append(frame.f_lineno)
        return note

    earlier = sys.gettrace()
    sys.settrace(note)
    try:
        function()
    finally:
        sys.settrace(earlier)
    return len(lines)


def test_each_further_model_adds_the_same_work(make_cache, add_models):
    options = make_cache("default", **SETTINGS)._engine.runtime.options
    work = []
    for _ in range(4):
        add_models(20)
        work.append(lines_run_by(lambda: tables.tracked_by(options)))
    assert work[3] - work[2] == work[2] - work[1] > 0  # The first round also fills other memos.


@pytest.mark.django_db(transaction=True)
def test_a_migration_does_not_find_the_tables_again(make_cache):
    cache = make_cache("default", **SETTINGS)
    cache.get_or_set("used", int)  # Until then, writes to a test database are not followed.
    migration = migrations.Migration("passing", "other")
    migration.operations = [
        migrations.CreateModel("Passing", [("id", models.AutoField(primary_key=True))]),
        migrations.AddField("Passing", "number", models.IntegerField(default=0)),
        migrations.DeleteModel("Passing"),
    ]

    def migrate():
        with connection.schema_editor() as editor:
            migration.apply(ProjectState(), editor)

    migrate()
    assert lines_run_by(migrate) == 0


def test_a_model_that_is_defined_late_is_tracked(make_cache, add_models):
    options = make_cache("default", **SETTINGS)._engine.runtime.options
    assert "library_extra0" not in tables.tracked_by(options).tables
    add_models(1)
    assert "library_extra0" in tables.tracked_by(options).tables
