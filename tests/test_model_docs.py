"""The examples on the model pages. Each page defines models, so it gets a process and a database of its own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from .support.servers import any_redis

ROOT = Path(__file__).parents[1]

RUNNER = """
import sys

import django
from django.apps import apps
from django.conf import settings
from django.core.cache import cache
from django.core.management import call_command
from django.db import connection

url, *examples = sys.argv[1:]
settings.configure(
    CACHES={"default": {"BACKEND": "django_resicache.cache.ResiCache", "LOCATION": url}},
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    INSTALLED_APPS=["django_resicache", "tests.support"],
)
django.setup()
call_command("migrate", verbosity=0)
names = {"__name__": "tests.support.manual"}
for example in examples:
    exec(example, names)
    for model in apps.get_app_config("support").get_models():
        if model._meta.db_table not in connection.introspection.table_names():
            with connection.schema_editor() as editor:
                editor.create_model(model)
call_command("check")
"""


@pytest.mark.parametrize("page", ["models", "write-behind", "bloom"])
def test_the_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.S)
    assert examples
    with any_redis() as server:
        command = [sys.executable, "-c", RUNNER, server.url, *examples]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
