"""Programs and settings that follow an earlier release's README and manual still work."""

import pytest

from tests import test_docs


@pytest.fixture(scope="module")
def pages(old_tree):
    return [old_tree / "README.md", *sorted(old_tree.glob("docs/*.md"))]


def test_the_examples_run(version, pages, server, tmp_path_factory):
    with_programs = list(filter(test_docs.programs, pages))
    assert len(with_programs) == {"0.1.0": 12, "0.2.0": 14, "0.3.0": 15}[version]
    for page in with_programs:
        server.client.flushall()
        test_docs.test_the_examples_run(page, server, tmp_path_factory.mktemp(page.stem))


def test_the_settings_are_accepted(version, pages):
    with_settings = list(filter(test_docs.snippets, pages))
    assert len(with_settings) == {"0.1.0": 10, "0.2.0": 5, "0.3.0": 6}[version]
    for page in with_settings:
        test_docs.test_the_settings_are_accepted(page)
