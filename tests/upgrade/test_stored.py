"""An earlier release stores and queues, and stops. Today's code then takes the changelog's steps, and finds it all."""

import itertools

import pytest

from tests.support.servers import eventually

from .releases import ALIASES, COMMITS

pytestmark = pytest.mark.usefixtures("nothing_logged")
every_alias = pytest.mark.parametrize("alias", ALIASES)
EXACT = {"text": "long " * 500, "digits": "5", "number": 5, "none": None, "nested": {"a": [1.5, True]}}
# Whose function results, pages and rows are served. The changelog says why those of 0.1.0 are loaded again.
SERVED = dict.fromkeys(COMMITS, "old") | {"0.1.0": "new"}
KEY_ENDINGS = {
    "deleted": "delete('deleted')",
    "invalidated": "invalidate('invalidated')",
    "swept": "delete_pattern('sw*')",
}
FUNCTION_ENDINGS = {"load": "invalidate()", "query": "invalidate_all()", "nested": "refresh()"}
PAGE_PURGES = {"/page/?a": "purge_page('/page/?a')", "/tagged/": "cache.invalidate_tags('tagged page')"}
MANAGERS = ["objects", "on_cluster", "on_restricted"]
ROW_WRITES = {
    1: "Product(pk=1, slug='s1', price=9).save()",
    2: "Product.objects.filter(pk=2).update(price=9)",
}


@pytest.fixture(scope="module")
def left(site, version):
    """What the earlier release left behind, by name."""
    if version != "0.1.0":
        site.add_options(RELEASE="unchanged")  # By default, an upgrade of any package ends the pages.
    left = {}
    with site.running("old") as old:
        site.migrate(old)
        for alias in ALIASES:
            cache = f"caches[{alias!r}]"
            old(f"{cache}.set_many({EXACT!r}), {cache}.set('lasting', 'kept', None), {cache}.set('counter', 5)")
            old(f"{cache}.get_or_set('dead', load, tags=['ended']), {cache}.invalidate_tags('ended')")
            old(f"{cache}.get_or_set('null', lambda: None, null_timeout=HOUR)")
            old(f"{cache}.get_or_set_many(['found', 'absent'], lambda keys: {{'found': 1}}, null_timeout=HOUR)")
            left[alias] = old(f"{cache}.get_or_set('loaded', query), {cache}.get_or_set('tagged', query, tags=['t'])")
            old(f"in_language('de', function(translated, {alias!r}))")
            for loader in FUNCTION_ENDINGS:
                old(f"function({loader}, {alias!r})()")
            for key in KEY_ENDINGS:
                old(f"{cache}.get_or_set({key!r}, query)")
        left["session"] = old("[s := SessionStore(), s.update({'cart': [1]}), s.save(), s.session_key][-1]")
        old("cache.lock('lock', timeout=HOUR).acquire(token='owner'), cache.add('guard', 'used')")
        old("cache.sadd('set', 'member'), cache.hset('hash', 'field', 'value')")
        left["expired"] = old("caches['stale'].get_or_set('expired', load), expire('stale', 'expired')")[0]
        old("cache.get_or_set('untagged', load)")
        left["djangos"] = old("get('/djangos/')")
        old(f"[get(url) for url in {list(PAGE_PURGES)}]")
        old(f"[Product.objects.create(pk=pk, slug=f's{{pk}}', price=8) for pk in {list(ROW_WRITES)}]")
        for manager, pk in itertools.product(MANAGERS, ROW_WRITES):
            old(f"[(row(Product.{manager}, pk={pk}), row(Product.{manager}, slug='s{pk}')) for _ in range(2)]")
        old("row(Product.objects, slug='absent')")
        old("Ticket.objects.create(pk=1), resicache('bloom', 'rebuild'), Ticket.objects.create(pk=2)")
        read = "caches['async'].get_or_set('due', query)"
        old(f"{read}, make_due('async', 'due'), {read}, caches['async'].drain(60), tasks.flush.delay()")
    return left


@pytest.fixture(scope="module")
def new(site, version, left):
    with site.running("new") as new:
        # Its processes may start before the migration has run.
        assert new("cache.get_or_set('loaded', fail), Stock.objects.create().pk") == [left["default"][0], 1]
        if version == "0.1.0":
            site.migrate(new)
            assert new("row(Ticket.objects, pk=2).pk") == 2
            new("resicache('bloom', 'rebuild')")
        new("call_command('check', fail_level='WARNING', stdout=sys.stderr)")
        yield new


@every_alias
def test_exact_entries(new, alias):
    cache = f"caches[{alias!r}]"
    assert new(f"{cache}.get_many({list(EXACT)})") == EXACT
    assert new(f"{cache}.get('lasting'), {cache}.ttl('lasting'), {cache}.incr('counter')") == ["kept", None, 6]
    assert 0 < new(f"{cache}.ttl('text')") <= 3600


@every_alias
def test_loaded_entries(new, left, alias):
    cache = f"caches[{alias!r}]"
    assert new(f"{cache}.get_or_set('loaded', fail), {cache}.get_or_set('null', fail)") == [left[alias][0], None]
    assert new(f"{cache}.get_or_set_many(['found', 'absent'], lambda keys: fail())") == {"found": 1}


@every_alias
def test_tagged_entries(new, left, alias):
    cache = f"caches[{alias!r}]"
    assert new(f"{cache}.get_or_set('tagged', fail, tags=['t']), {cache}.get('dead')") == [left[alias][1], None]
    new(f"{cache}.invalidate_tags('t')")
    assert new(f"{cache}.get('tagged')") is None


@every_alias
@pytest.mark.parametrize(("key", "call"), KEY_ENDINGS.items())
def test_a_loaded_entry_ends_with_each_invalidation(new, alias, key, call):
    cache = f"caches[{alias!r}]"
    assert new(f"{cache}.get_or_set({key!r}, fail)").startswith("old")
    new(f"{cache}.{call}")
    assert new(f"{cache}.get_or_set({key!r}, query)").startswith("new")


def test_an_entry_that_lacks_one_of_a_calls_tags_is_a_miss(new):
    assert new("cache.get_or_set('untagged', load, tags=['t'])").startswith("new")


def test_sessions(new, left):
    assert new(f"SessionStore({left['session']!r}).load()") == {"cart": [1]}


def test_locks(new):
    assert new("cache.lock('lock').acquire(blocking=False), cache.add('guard', 'again')") == [False, False]
    new("cache.lock('lock').do_release(b'owner')")
    assert new("cache.lock('lock').acquire(blocking=False)")


def test_sets_and_hashes(new):
    assert new("list(cache.smembers('set')), cache.hkeys('hash')") == [["member"], ["field"]]


def test_stale_copies(site, new, left):
    assert new("caches['stale'].get_or_set('expired', fail)") == left["expired"]
    assert "RuntimeError" in "".join(site.take_complaints())


def test_djangos_own_pages(new, left):
    assert new("get('/djangos/')") == left["djangos"]


@every_alias
def test_a_function_result_is_served_only_in_its_own_language(version, new, alias):
    english, german = (f"in_language({language!r}, function(translated, {alias!r}))" for language in ("en", "de"))
    found = new(f"{english}, {german}")
    # 0.1.0's result doesn't say which language it is in.
    assert [(value[:3], value[-2:]) for value in found] == [("new", "en"), (SERVED[version], "de")]
    assert new(f"{english}, {german}, {english}") == [*found, found[0]]
    new(f"function(translated, {alias!r}).invalidate()")
    assert not set(new(f"{english}, {german}")) & set(found)


@every_alias
@pytest.mark.parametrize(("loader", "call"), FUNCTION_ENDINGS.items())
def test_a_function_result_ends_with_each_invalidation(version, new, alias, loader, call):
    function = f"function({loader}, {alias!r})"
    before = new(f"{function}()")
    assert before.startswith(SERVED[version])
    new(f"{function}.{call}")
    assert new(f"{function}()") != before


@pytest.mark.parametrize(("url", "purge"), PAGE_PURGES.items())
def test_a_page_ends_with_each_purge(version, new, url, purge):
    page = new(f"get({url!r})")
    assert (page[:3], new(f"get({url!r})")) == (SERVED[version], page)
    new(purge)
    assert new(f"get({url!r})") != page


@pytest.mark.parametrize(("pk", "write"), ROW_WRITES.items())
def test_a_row_ends_with_each_write(version, new, pk, write):
    managers = [f"Product.{name}" for name in MANAGERS]
    reads = [f"row({manager}, {lookup})" for manager in managers for lookup in (f"slug='s{pk}'", f"pk={pk}")]
    assert (new(f"count_queries(lambda: [{', '.join(reads)}])") == 0) == (SERVED[version] == "old")
    for read in reads:
        assert new(f"{read}.price, count_queries(lambda: {read})") == [8, 0]
    new(write)
    assert [new(f"{read}.price") for read in reads] == [9] * len(reads)


def test_an_absent_row_ends_with_its_insert(version, new):
    read = "row(Product.objects, slug='absent')"
    assert (new(f"count_queries(lambda: {read})") == 0) == (SERVED[version] == "old")
    new("Product.objects.create(pk=100, slug='absent')")
    assert new(f"{read}.pk") == 100


def test_the_bloom_filter(new):
    assert new("[row(Ticket.objects, pk=pk).pk for pk in (1, 2)]") == [1, 2]
    assert new("count_queries(lambda: row(Ticket.objects, pk=500))") == 0
    new("Ticket.objects.create(pk=500)")
    assert new("row(Ticket.objects, pk=500).pk") == 500


def test_the_changelogs_purge_frees_the_first_releases_filter(site, version, new):
    tag = "resicache.bloom.default.site_ticket"
    assert len(site.redis.client.keys(f"*{tag}")) == (version == "0.1.0")
    new(f"resicache('purge', '--tag', {tag!r}, '--noinput')")
    assert site.redis.client.keys(f"*{tag}") == []
    assert new("count_queries(lambda: row(Ticket.objects, pk=501))") == 0


def test_queued_tasks(site, new):
    with site.running("old") as old:
        pk = old("Post.objects.create().pk")
        old(f"add_view({pk}), views({pk})")
    assert new("caches['async'].ttl('due')") > 120
    with site.running("new", "worker"):
        eventually(lambda: new(f"views({pk})") == [1, 1], 120)
    assert 0 < new("caches['async'].ttl('due')") <= 120


@pytest.mark.parametrize(("killed_at", "written"), [("_write", 0), ("_forget_cached_rows", 2)])
def test_pending_changes_and_a_half_finished_batch(site, new, killed_at, written):
    with site.running("old") as old, site.running("old") as flusher:
        pk = old("Post.objects.create().pk")
        old(f"add_view({pk}), add_view({pk}), views({pk})")
        flusher.begin(f"flush_until({killed_at!r})")
        assert flusher.process.wait() == 1
        old(f"add_view({pk}), Post.objects.update_later({pk}, note='pending')")
    assert new(f"views({pk}), row(Post.objects, pk={pk}).note") == [[3, written], "pending"]
    new("flush()")
    assert new(f"views({pk}), Post.objects.get(pk={pk}).note, flush()") == [[3, 3], "pending", 0]
