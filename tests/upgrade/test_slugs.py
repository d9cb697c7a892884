"""Earlier releases followed a `SlugField` as a key only if it was unique. Today's writes still end their entries."""

import itertools

import pytest

from .releases import SINCE_TRACKING

pytestmark = pytest.mark.usefixtures("nothing_logged")

# Each case has an article of its own, whose id is N and whose section is "aN".
WRITES = {  # With the rows that each leaves, as their sections and texts.
    "Article(pk=N, section='aN', text='edited').save()": [("a", "edited")],
    "Article.objects.filter(section='aN').update(text='edited')": [("a", "edited")],
    "Article.objects.filter(section='aN').update(section='bN')": [("b", "first")],
    "Article.objects.filter(section='aN').delete()": [],
    "Article.objects.create(pk=N + 100, section='aN', text='second')": [("a", "first"), ("a", "second")],
}
FILTERS = ["section='aN'", "section='bN'", "pk__in=[N, N + 100]", "pk__in=[N, N + 100], section='aN'"]
# Those without today's reader come first, since the table's tag remembers one.
CASES = list(enumerate(itertools.product([False, True], WRITES), 1))


@pytest.fixture(scope="module", params=SINCE_TRACKING)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def releases(site):
    """Any write ends every case's entries by section. So the earlier release stays, to store each in its turn."""
    site.settings["CACHES"]["default"]["OPTIONS"] |= {"TRACK": "__all__", "QUERIES": "__all__"}
    with site.running("old") as old:
        site.migrate(old)
        old(f"[Article.objects.create(pk=n, section=f'a{{n}}', text='first') for n in range(1, {len(CASES) + 1})]")
        with site.running("new") as new:
            yield old, new


@pytest.mark.parametrize(("number", "case"), CASES)
def test_a_write_ends_what_was_read_by_a_slug_that_is_not_unique(releases, number, case):
    (old, new), (has_new_reader, write) = releases, case

    def numbered(code):
        return code.replace("N", str(number))

    def expected(rows):
        """What each filter gives, through `QUERIES` and then through `get_or_set`."""
        a, b, both = ([[f"{s}{number}", text] for s, text in rows if s in sections] for sections in ("a", "b", "ab"))
        return [a, b, both, a] * 2

    queries = [f"list(Article.objects.filter({by}).order_by('pk').values_list('section', 'text'))" for by in FILTERS]
    loads = [f"cache.get_or_set('N.{index}', lambda: {query})" for index, query in enumerate(queries)]
    reads = numbered(", ".join(queries + loads))
    old(reads)
    if has_new_reader:
        new(numbered("cache.get_or_set('todayN', Article.objects.filter(section='aN').count)"))
    assert new(f"count_queries(lambda: [{reads}]), [{reads}]") == [0, expected([("a", "first")])]
    new(numbered(write))
    assert new(reads) == expected(WRITES[write])
