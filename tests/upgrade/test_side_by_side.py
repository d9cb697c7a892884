"""During a deploy, both releases run on one Redis, one database and one broker."""

import pytest

from tests.support.servers import eventually

from .releases import ALIASES

pytestmark = pytest.mark.usefixtures("nothing_logged")
# A copy in LOCAL ends a moment after another process's write, so no test could say what the next read must give.
every_alias = pytest.mark.parametrize("alias", [alias for alias in ALIASES if alias != "local"])


@pytest.fixture(scope="module")
def releases(site):
    with site.running("old") as old, site.running("new") as new:
        for release in (old, new):
            site.migrate(release)
        yield old, new


@pytest.fixture
def old(releases):
    return releases[0]


@pytest.fixture
def new(releases):
    return releases[1]


@pytest.fixture(params=["old-new", "new-old"])
def pair(request, old, new):
    return (old, new) if request.param == "old-new" else (new, old)


@pytest.fixture
def key(request):
    return request.node.name.replace(" ", "")


def settled(releases, read):
    """What each release reads once both have hits."""
    for release in releases * 2:
        release(read)
    values = [release(read) for release in releases]
    assert [release(read) for release in releases] == values, "They keep replacing each other's entry."
    return values


def assert_ends(pair, read, write):
    """One's write ends what either had cached, whichever reads first."""
    for readers in (pair, pair[::-1]):
        before = settled(pair, read)
        pair[0](write)
        assert not {release(read) for release in readers} & set(before), write


@every_alias
def test_exact_calls_are_shared(pair, alias, key):
    one, other = pair
    cache = f"caches[{alias!r}]"
    one(f"{cache}.set({key!r}, ['long ' * 100])")
    assert other(f"{cache}.get({key!r}), {cache}.add({key!r}, 0)") == [["long " * 100], False]
    assert other(f"{cache}.touch({key!r}, 7200), {cache}.delete({key!r})") == [True, True]
    assert one(f"{cache}.add({key!r}, 1)")
    assert [release(f"{cache}.incr({key!r})") for release in (other, one)] == [2, 3]


@every_alias
@pytest.mark.parametrize("loader", ["load", "query"])
def test_what_one_loaded_is_a_hit_for_the_other(pair, alias, loader, key):
    one, other = pair
    read = f"caches[{alias!r}].get_or_set({key!r}, {loader}, tags=['shared'])"
    assert one(read) == other(f"caches[{alias!r}].get({key!r})") == other(read)


@every_alias
@pytest.mark.parametrize("loader", ["load", "query", "translated", "nested"])
def test_neither_keeps_replacing_the_others_function_result(pair, old, alias, loader):
    function = f"function({loader}, {alias!r})"
    old(f"{function}.invalidate()")
    values = dict(zip((release.name for release in pair), settled(pair, f"{function}()"), strict=True))
    assert values["new"].startswith("new")


@every_alias
def test_a_value_that_used_another_alias_is_loaded_once_more_and_then_shared(old, new, alias, key):
    read = f"caches[{alias!r}].get_or_set({key!r}, nested)"
    new(read)
    assert old(read) == new(read) == old(read)


@pytest.mark.parametrize("alias", ["default", "cluster"])
def test_one_waits_for_the_others_load(site, pair, alias, key):
    one, other = pair
    redis, read = site.redis.client, f"caches[{alias!r}].get_or_set({key!r}, query)"
    number = redis.incr("loads") + 1
    redis.set("hold", 1)
    try:
        one.begin(read)
        eventually(lambda: int(redis.get("loads")) == number)
        scripts_run = site.scripts_run()
        other.begin(read)
        eventually(lambda: site.scripts_run() > scripts_run + 10)  # It keeps asking for the lease.
    finally:
        redis.delete("hold")
    assert [one.result(), other.result()] == [f"{one.name} {number}"] * 2


@pytest.mark.parametrize("alias", ["default", "cluster"])
@pytest.mark.parametrize("write", ["delete(KEY)", "invalidate_tags(KEY)"])
def test_ones_invalidation_refuses_the_others_fill(site, pair, alias, write, key):
    one, other = pair
    redis, cache = site.redis.client, f"caches[{alias!r}]"
    number = redis.incr("loads") + 1
    redis.set("hold", 1)
    try:
        one.begin(f"{cache}.get_or_set({key!r}, query, tags=[{key!r}])")
        eventually(lambda: int(redis.get("loads")) == number)
        other(f"{cache}.{write.replace('KEY', repr(key))}")
    finally:
        redis.delete("hold")
    assert one.result() == f"{one.name} {number}"
    assert [release(f"{cache}.get({key!r})") for release in pair] == [None, None]


@every_alias
def test_ones_invalidations_end_the_others_entries(pair, alias, key):
    cache = f"caches[{alias!r}]"
    for write in (
        f"{cache}.delete({key!r})",
        f"{cache}.invalidate_tags({key!r})",
        f"atomically(lambda: {cache}.invalidate({key!r}))",
        f"atomically(lambda: {cache}.invalidate_tags({key!r}))",
        f"{cache}.delete_pattern('test_ones_*')",
        f"{cache}.clear()",
        f"resicache('purge', '--tag', {key!r}, '--cache', {alias!r}, '--noinput')",
    ):
        read = f"{cache}.get_or_set({key!r}, query, tags=[{key!r}])"
        pair[1](read)
        assert_ends(pair, read, write)


@pytest.mark.parametrize("alias", ["default", "cluster", "restricted"])
def test_ones_invalidations_end_the_others_function_results(pair, alias):
    function = f"function(query, {alias!r})"
    for write in (
        f"{function}.invalidate()",
        f"{function}.invalidate_all()",
        f"{function}.refresh()",
        f"caches[{alias!r}].delete({function}.key())",
        f"caches[{alias!r}].invalidate_tags('functions')",
    ):
        assert_ends(pair, f"{function}()", write)


def test_the_old_release_invalidates_a_result_in_every_language(old, new):
    read = "in_language('de', function(translated)), in_language('fr', function(translated))"
    for first in (new, old):
        old("function(translated).invalidate()")
        first("function(translated)()")
        before = new(read)
        assert new(read) == before
        old("function(translated).invalidate()")
        assert not set(new(read)) & set(before)


@pytest.mark.parametrize(
    "write",
    ["purge_page('/page/')", "cache.invalidate_tags('pages')", "resicache('purge', '--url', '/page/', '--noinput')"],
)
def test_ones_purge_ends_the_others_pages(pair, write):
    assert_ends(pair, "get('/page/')", write)


def test_djangos_own_pages_are_shared(pair):
    one, other = pair
    assert one(f"get('/djangos/?{one.name}')") == other(f"get('/djangos/?{one.name}')")


def test_one_holds_a_lock_against_the_other(pair, key):
    assert [release(f"cache.lock({key!r}, timeout=3600).acquire(blocking=False)") for release in pair] == [True, False]


@pytest.mark.parametrize("manager", ["objects", "on_stale", "on_cluster", "on_restricted"])
def test_ones_writes_end_the_others_rows(pair, manager):
    writer, reader = pair
    manager = f"Product.{manager}"
    pk, price = writer("Product.objects.create().pk"), 0
    for read in (f"row({manager}, pk={pk})", f"{manager}.in_bulk_cached([{pk}, 0])[{pk}]"):
        for rows in (f"pk={pk}", "price__gte=0"):
            assert settled(pair, f"{read}.price") == [price] * 2
            assert [release(f"count_queries(lambda: {read})") for release in pair] == [0, 0]
            price += 1
            writer(f"Product.objects.filter({rows}).update(price={price})")
            assert reader(f"{read}.price") == price
    assert reader(f"row({manager}, slug='s{pk}')") is None
    writer(f"Product.objects.filter(pk={pk}).update(slug='s{pk}')")
    assert reader(f"row({manager}, slug='s{pk}').pk") == pk
    writer(f"Product.objects.filter(pk={pk}).delete()")
    assert reader(f"row({manager}, slug='s{pk}'), row({manager}, pk={pk})") == [None, None]


def test_ones_write_through_ends_the_others_row(pair):
    writer, reader = pair
    pk = writer("Stock.objects.create().pk")
    for count in (1, 2):
        assert reader(f"row(Stock.objects, pk={pk}).count") == count - 1
        writer(f"Stock(pk={pk}, count={count}).save()")


def test_neither_filter_denies_the_others_rows(pair):
    builder, writer = pair
    builder("resicache('bloom', 'rebuild')")
    for release in (writer, builder):
        pk = release("Ticket.objects.create().pk")
        assert [reader(f"row(Ticket.objects, pk={pk}).pk") for reader in pair] == [pk, pk]


def test_both_show_and_write_each_queued_change_once(pair):
    one, other = pair
    pk = one("Post.objects.create().pk")
    for total, flusher in ((0, other), (3, one)):
        for release in (one, other, one):
            release(f"add_view({pk})")
        assert [release(f"views({pk})") for release in pair] == [[total + 3, total]] * 2
        assert flusher("flush()") == 1
        assert [release(f"views({pk})") for release in pair] == [[total + 3, total + 3]] * 2


def test_ones_worker_runs_the_others_tasks(site, pair, key):
    sender, other = pair
    pk = sender("Post.objects.create().pk")
    read = f"caches['async'].get_or_set({key!r}, query)"
    sender(f"{read}, make_due('async', {key!r}), {read}, caches['async'].drain(60)")
    sender(f"add_view({pk}), tasks.flush.delay()")
    with site.running(other.name, "worker"):
        eventually(lambda: sender(f"views({pk})") == [1, 1], 120)
        assert 0 < sender(f"caches['async'].ttl({key!r})") <= 120


def test_ones_commands_read_the_others_data(pair, key):
    one, other = pair
    one(f"cache.get_or_set({key!r}, query, tags=['t']), get('/page/'), function(query)(), row(Product.objects, pk=0)")
    assert key in other("resicache('keys', '--json')")
    assert other(f"resicache_json('inspect', {key!r})")
    assert other("resicache_json('top')")
    assert other("resicache_json('stats')")
