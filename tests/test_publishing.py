"""The benchmarks write their own tables into the manual."""

import re

from benchmarks import publish
from tests import ROOT

PAGE = """<!-- machine -->
Linux x86_64, 2 cores, Django 6.1.
<!-- end -->
<!-- first -->
<!-- end -->
Text between.
<!-- second -->
| kept |
<!-- end -->
"""


def test_only_that_benchmarks_tables_are_replaced(tmp_path, monkeypatch):
    page = tmp_path / "performance.md"
    page.write_text(PAGE)
    monkeypatch.setattr(publish, "PAGES", [page])
    for figure in (1, 2):
        publish.publish("first", f"Linux x86_64, 2 cores, load 0.1; Django 6.1, wagtail 7\nwarming\n| {figure} |\n")
    assert page.read_text() == PAGE.replace("<!-- first -->\n", "<!-- first -->\n\n| 2 |\n\nWith wagtail 7.\n\n")


def test_every_benchmark_has_its_place():
    names = {path.stem for path in (ROOT / "benchmarks").glob("*.py")} - {"__init__", "harness", "paths", "publish"}
    places = [place for page in publish.PAGES for place in re.findall(r"<!-- (?!end)(\w+) -->", page.read_text())]
    assert sorted(places) == sorted([*names, "real_sites", "chaos", "machine"])
