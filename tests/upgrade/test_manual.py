"""Programs and settings that follow the first release's README and manual still work."""

import pytest

from tests import test_docs


@pytest.fixture(scope="module")
def pages(first_tree):
    return [first_tree / "README.md", *sorted(first_tree.glob("docs/*.md"))]


def test_the_examples_run(pages, server, tmp_path_factory):
    with_programs = list(filter(test_docs.programs, pages))
    assert len(with_programs) == 12
    for page in with_programs:
        server.client.flushall()
        test_docs.test_the_examples_run(page, server, tmp_path_factory.mktemp(page.stem))


def test_the_settings_are_accepted(pages):
    with_settings = list(filter(test_docs.snippets, pages))
    assert len(with_settings) == 10
    for page in with_settings:
        test_docs.test_the_settings_are_accepted(page)
