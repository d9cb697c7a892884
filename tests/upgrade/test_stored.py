"""The first release stores and queues, and stops. Today's code then follows the changelog's steps, and finds it all."""

import pytest

from tests.support.servers import eventually

from .releases import ALIASES

pytestmark = pytest.mark.usefixtures("nothing_logged")
every_alias = pytest.mark.parametrize("alias", ALIASES)
EXACT = {"text": "long " * 500, "digits": "5", "number": 5, "none": None, "nested": {"a": [1.5, True]}}


@pytest.fixture(scope="module")
def left(site):
    """What the first release left behind, by name."""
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
        left["session"] = old("[s := SessionStore(), s.update({'cart': [1]}), s.save(), s.session_key][-1]")
        old("cache.lock('lock', timeout=HOUR).acquire(token='owner'), cache.add('guard', 'used')")
        old("cache.sadd('set', 'member'), cache.hset('hash', 'field', 'value')")
        left["expired"] = old("caches['stale'].get_or_set('expired', load), expire('stale', 'expired')")[0]
        old("cache.get_or_set('untagged', load)")
        left["djangos"] = old("get('/page/'), get('/djangos/')")[1]
        old("Product.objects.create(pk=1, slug='tea', price=8), row(Product.objects, slug='tea')")
        old("Ticket.objects.create(pk=1), resicache('bloom', 'rebuild'), Ticket.objects.create(pk=2)")
        read = "caches['async'].get_or_set('due', query)"
        old(f"{read}, make_due('async', 'due'), {read}, caches['async'].drain(60), tasks.flush.delay()")
    return left


@pytest.fixture(scope="module")
def new(site, left):
    with site.running("new") as new:
        # Its processes may start before the migration has run.
        assert new("cache.get_or_set('loaded', fail), Stock.objects.create().pk") == [left["default"][0], 1]
        site.migrate(new)
        assert new("row(Ticket.objects, pk=2).pk") == 2
        new("resicache('bloom', 'rebuild'), call_command('check', fail_level='WARNING', stdout=sys.stderr)")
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
def test_a_function_result_is_a_miss_since_it_may_be_in_any_language(new, alias):
    english, german = (f"in_language({language!r}, function(translated, {alias!r}))" for language in ("en", "de"))
    found = new(f"{english}, {german}")
    assert [(value[:3], value[-2:]) for value in found] == [("new", "en"), ("new", "de")]
    assert new(f"{english}, {german}, {english}") == [*found, found[0]]


def test_a_page_and_a_row_are_misses_once(new):
    page = new("get('/page/')")
    assert (page[:3], new("get('/page/')")) == ("new", page)
    read = "row(Product.objects, slug='tea')"
    assert new(f"count_queries(lambda: {read})") > 0
    assert new(f"{read}.price, count_queries(lambda: {read})") == [8, 0]


def test_the_bloom_filter(new):
    assert new("[row(Ticket.objects, pk=pk).pk for pk in (1, 2)]") == [1, 2]
    assert new("count_queries(lambda: row(Ticket.objects, pk=500))") == 0


def test_queued_tasks(site, new):
    with site.running("old") as old:
        pk = old("Post.objects.create().pk")
        old(f"add_view({pk})")
    assert new("caches['async'].ttl('due')") > 120
    with site.running("new", "worker"):
        eventually(lambda: new(f"views({pk})") == [1, 1], 120)
    assert 0 < new("caches['async'].ttl('due')") <= 120


@pytest.mark.parametrize(("killed_at", "written"), [("_write", 0), ("_forget_cached_rows", 2)])
def test_pending_changes_and_a_half_finished_batch(site, new, killed_at, written):
    with site.running("old") as old, site.running("old") as flusher:
        pk = old("Post.objects.create().pk")
        old(f"add_view({pk}), add_view({pk})")
        flusher.begin(f"flush_until({killed_at!r})")
        assert flusher.process.wait() == 1
        old(f"add_view({pk}), Post.objects.update_later({pk}, note='pending')")
    assert new(f"views({pk}), row(Post.objects, pk={pk}).note") == [[3, written], "pending"]
    new("flush()")
    assert new(f"views({pk}), Post.objects.get(pk={pk}).note, flush()") == [[3, 3], "pending", 0]
