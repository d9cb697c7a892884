"""What an earlier release's middleware left: its pages, their records for re-checks, the budget and the figures."""

import pytest

from tests.support.servers import eventually

from .releases import SINCE_RECHECKS, SINCE_TRACKING

pytestmark = pytest.mark.usefixtures("nothing_logged")

COUNTED, UNCHANGED, CHANGED = SHELVES = 1, 2, 3  # One for each test.
STORED, HIT, RECHECKED, OVER_BUDGET = "fwd=miss; stored", "hit", "hit; detail=rechecked", "fwd=miss; detail=budget"


def visit(release, shelf):
    return tuple(release(f"visit('/undecorated/{shelf}/')"))


def save(release, shelf, text):
    release(f"Review(pk={shelf}, shelf_id={shelf}, text={text!r}).save()")


@pytest.fixture(scope="module", params=SINCE_TRACKING)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def left(site, version):
    """The hits and misses that the earlier release counted, by name."""
    settings = site.settings
    site.add_options(RELEASE="unchanged")
    settings["CACHES"]["default"]["OPTIONS"]["TRACK"] = "__all__"
    settings["STATIC_URL"] = "/static/"
    settings["INSTALLED_APPS"] += ["django.contrib.admin", "django.contrib.sessions"]
    settings["TEMPLATES"][0]["OPTIONS"]["loaders"].append("django.template.loaders.app_directories.Loader")
    settings["TEMPLATES"][0]["OPTIONS"]["context_processors"].append("django.contrib.auth.context_processors.auth")
    settings["MIDDLEWARE"] += [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django_resicache.middleware.PageCacheMiddleware",
    ]
    if version in SINCE_RECHECKS:
        settings["CACHES"]["signed"]["OPTIONS"]["PAGE_BUDGET"] = 1_000_000
    with site.running("old") as old:
        site.migrate(old)
        for shelf in SHELVES:
            save(old, shelf, "first")
        visits = [visit(old, shelf) for shelf in SHELVES for _ in range(3)]
        assert visits[2::3] == [(HIT, "first")] * len(SHELVES)
        if version in SINCE_RECHECKS:
            save(old, UNCHANGED, "first")
            visits.append(visit(old, UNCHANGED))
            assert visits[-1] == (RECHECKED, "first")
            assert old("[visit(f'/large/?{n}')[0] for n in range(15)]")[::14] == [STORED, OVER_BUDGET]
        old("[cached_reviews(1) for _ in range(3)], resicache('stats')")  # The command sends the process's counts.
    hits = sum(status.startswith(HIT) for status, _ in visits)
    return {"undecorated": [hits, len(visits) - hits], "reviews": [2, 1]}


@pytest.fixture(scope="module")
def new(site, left):
    with site.running("new") as new:
        yield new


def test_the_figures_go_on_from_where_they_were(new, left):
    """It comes first, since the other tests add to them."""
    assert visit(new, COUNTED) == (HIT, "first")
    new("cached_reviews(1)")
    assert new("hits_and_misses()") == {name: [hits + 1, misses] for name, (hits, misses) in left.items()}


def test_the_dashboard_shows_the_figures_and_a_stored_page(new):
    assert "undecorated" in new("dashboard('')")
    assert "undecorated" in new("dashboard('names/')")
    assert "site.Review" in new("dashboard('names/detail/?kind=view&name=undecorated')")
    assert "site.Review" in new(f"dashboard('lookup/?q=/undecorated/{COUNTED}/')")


def test_a_page_is_rendered_after_its_first_write_and_rechecked_after_later_ones(new):
    """An earlier release's record for re-checks has another format, and must not count."""
    assert visit(new, UNCHANGED) == (HIT, "first")
    # Storing another page teaches this process the query, and Redis our scripts. Either lack would cause a render too.
    assert [visit(new, 0) for _ in range(2)][-1] == (STORED, "")
    save(new, UNCHANGED, "first")
    assert visit(new, UNCHANGED)[0].startswith("fwd=miss")
    assert [visit(new, UNCHANGED) for _ in range(2)][-1] == (HIT, "first")
    save(new, UNCHANGED, "first")
    assert visit(new, UNCHANGED) == (RECHECKED, "first")


def test_a_page_shows_a_write_that_changes_it(new):
    assert visit(new, CHANGED) == (HIT, "first")
    save(new, CHANGED, "edited")
    assert [visit(new, CHANGED)[1] for _ in range(3)] == ["edited"] * 3


def test_old_pages_count_against_the_budget_until_they_are_purged(version, new):
    if version not in SINCE_RECHECKS:
        pytest.skip("That release had no budget.")
    assert new("visit('/large/?0')[0], visit('/large/?new')[0]") == [HIT, OVER_BUDGET]
    new("[purge_page(f'/large/?{n}', cache='signed') for n in range(15)]")
    eventually(lambda: new("visit('/large/?new')[0]") == HIT, 60)
