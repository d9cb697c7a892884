"""The manual agrees with the code. Run as a module, this file executes one page's examples."""

import ast
import importlib
import os
import re
import subprocess
import sys
import types
from pathlib import Path
from textwrap import dedent

import django
import pytest
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django_redis.cache import RedisCache

from django_resicache._runtime import options
from tests import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
BACKEND = "django_resicache.cache.ResiCache"
# Stands for the reader's own app, in examples that import from one.
SHOP_MODELS = """
from django.db import models

from django_resicache.models import CachedManager


class Product(models.Model):
    name = models.CharField(max_length=100)

    objects = CachedManager()
"""


def examples(page):
    return [dedent(code) for code in re.findall(r"^ *```python\n(.*?)^ *```", page.read_text(), re.S | re.M)]


def is_settings(code):
    statements = ast.parse(code).body
    return all(isinstance(s, ast.Assign | ast.AugAssign) and re.match(r"[A-Z_]+\b", ast.unparse(s)) for s in statements)


def programs(page):
    return [code for code in examples(page) if not is_settings(code)]


def snippets(page):
    return [code for code in examples(page) if is_settings(code)]


def pages_with(blocks):
    return pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)


def found(pattern, files):
    matches = {match for file in files for match in re.findall(pattern, file.read_text(), re.M)}
    assert matches
    return matches


@pages_with(programs)
def test_the_examples_run(page, server, tmp_path):
    # A page defines models, receivers and Celery apps, so it gets a process of its own.
    command = [sys.executable, "-m", __name__, page, server.url]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=250)
    assert result.returncode == 0, result.stdout + result.stderr


@pages_with(snippets)
def test_the_settings_are_accepted(page):
    names = {"INSTALLED_APPS": [], "MIDDLEWARE": []}
    for code in snippets(page):  # One may add to the settings of those before it.
        exec(code, names)
        for alias, entry in names.get("CACHES", {}).items():
            if entry["BACKEND"] == BACKEND:
                assert not options.parse(alias, entry["LOCATION"], entry).unknown


def test_every_test_that_a_guarantee_names_exists():
    named = found(r"`(test_\w+)`", [DOCS / "guarantees.md", DOCS / "architecture.md"])
    assert not named - found(r"def (test_\w+)", ROOT.glob("tests/**/*.py"))


def django_settings_read():
    sources = list(ROOT.glob("django_resicache/**/*.py"))
    by_name = found(r'(?:\bsettings\.|attr\(settings, ")([A-Z][A-Z_]+)\b', sources)
    return by_name | found(r'"(RESICACHE_[A-Z_]+)"', sources)


def test_every_option_has_a_row():
    rows = " ".join(found(r"^\| (`.*?) \|", [DOCS / "options.md"]))
    assert not [name for name in [*options.KNOWN, *django_settings_read()] if f"`{name}`" not in rows]


def test_every_check_has_a_row():
    ids = found(r'"(resicache\.[A-Z]\d+)"', ROOT.glob("django_resicache/**/*.py"))
    assert ids == found(r"^\| <a id=.*?`(resicache\.\w+)` \|", [DOCS / "checks.md"])


def test_the_readme_lists_every_page():
    assert found(r"^\| \[.*?\]\(docs/(.*?)\)", [ROOT / "README.md"]) == {page.name for page in DOCS.glob("*.md")}


def test_the_readme_names_every_floor():
    pins = subprocess.run([sys.executable, ROOT / ".ci" / "floors"], capture_output=True, text=True, check=True).stdout
    readme = (ROOT / "README.md").read_text()
    assert "Django==" in pins
    assert not [pin for pin in pins.split() if pin.replace("==", " ") not in readme]


def test_after_the_rollback_recipe_django_redis_serves_nothing_invalidated(backend, make_cache, server):
    theirs = RedisCache(server.url, {})
    backend.set("session", "kept")
    backend.get_or_set("report", lambda: "old", tags=["sales"])
    backend.invalidate_tags("sales")
    assert theirs.get("report") == "old"
    make_cache("default", PROTECT=False)
    call_command("resicache", "purge", "--tagged", "--noinput")
    assert theirs.get_many(["session", "report"]) == {"session": "kept"}


def run_page(page, url):
    save(Path("shop/models.py"), SHOP_MODELS)
    settings.configure(
        CACHES={"default": {"BACKEND": BACKEND, "LOCATION": url, "OPTIONS": {"FALLBACK_AFTER": 5}}},
        CELERY_BROKER_URL=url,
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        INSTALLED_APPS=["django_resicache", "shop", "tests.support"],
        SECRET_KEY="manual",
    )
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)
    name = "tests.support.manual"  # Inside an installed app, for the models' sake.
    names = vars(sys.modules.setdefault(name, types.ModuleType(name)))
    for code in programs(page):
        if heading := re.match(r"# (\w+/\w+\.py)\n", code):
            save(Path(heading[1]), code)
            importlib.import_module(heading[1].removesuffix(".py").replace("/", "."))
        else:
            exec(code, names)
        create_tables()
    call_command("check")
    if any("def test_" in code for code in programs(page)):
        Path("test_page.py").write_text(f"from {name} import *")
        sys.exit(pytest.main(["-q", "-p", "no:django", "test_page.py"]))


def save(path, code):
    path.parent.mkdir(exist_ok=True)
    path.write_text(code)
    importlib.invalidate_caches()


def create_tables():
    for model in apps.get_app_config("support").get_models():
        if model._meta.db_table not in connection.introspection.table_names():
            with connection.schema_editor() as editor:
                editor.create_model(model)


if __name__ == "__main__":
    run_page(Path(sys.argv[1]), sys.argv[2])
