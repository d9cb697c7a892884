"""A page follows the keys that it reads with exact calls, and lasts no longer than the values that it uses."""

import itertools

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group, User
from django.core.cache import caches
from django.template import Context, Template
from django.utils import timezone

from django_resicache._core.envelope import version_of
from django_resicache._core.load.scope import scopes
from django_resicache._dependencies import earlier_keys
from django_resicache.decorators import cache_page, cached
from django_resicache.tasks import shorten_ttl
from tests.support.callers import make_due, raw_client
from tests.support.servers import eventually
from tests.support.site import MIDDLEWARE, is_hit, status, template_response
from tests.support.site import site_fixture as site_fixture

from .ways import PAGE_CACHE, as_page

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(name="keys")
def keys_fixture(site, make_cache, settings):
    """The default alias, under the middleware."""
    settings.MIDDLEWARE = [*MIDDLEWARE, PAGE_CACHE]
    settings.CACHE_MIDDLEWARE_SECONDS = 600
    earlier_keys._overwritten.clear()  # What the process has learned from other tests.
    return make_cache("default", TRACK="__all__")


def show(site, read, decorate=as_page):
    site.serve(decorate, lambda request: str(read()))


def warm(site):
    """Gives the text of the first hit."""
    for _ in range(5):
        if is_hit(response := site.get()):
            return response.content.decode()
    raise AssertionError(status(response))


def life_s(site):
    """How long the stored page has to live."""
    warm(site)
    raw = caches["default"].client.get_client()
    (name,) = [name for name in raw.keys("*resicache.page.*") if b"~" not in name and raw.type(name) == b"string"]
    return raw.pttl(name) / 1000


def render(text):
    return Template(text).render(Context())


READS = {
    "get": lambda cache: cache.get("k"),
    "aget": lambda cache: async_to_sync(cache.aget)("k"),
    "get_many": lambda cache: cache.get_many(["other", "k"]),
    "aget_many": lambda cache: async_to_sync(cache.aget_many)(["k"]),
    "client": lambda cache: cache.client.get("k"),
    "own client": lambda cache: cache.get("k", client=cache.client.get_client()),
}
WRITES = {
    "set": lambda cache: cache.set("k", 2),
    "set_many": lambda cache: cache.set_many({"k": 2}),
    "incr": lambda cache: cache.incr("k"),
    "incr_version": lambda cache: cache.incr_version("k"),
    "delete": lambda cache: cache.delete("k"),
    "touch": lambda cache: cache.touch("k", 0),
    "expire": lambda cache: cache.expire("k", 0),
    "delete_pattern": lambda cache: cache.delete_pattern("k"),
    "clear": lambda cache: cache.clear(),
    "invalidate": lambda cache: cache.invalidate("k"),
    "tag": lambda cache: cache.invalidate_tags("t"),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_each_read_follows_a_key_that_comes_and_goes(site, keys, read):
    show(site, lambda: read(keys))
    for change in (lambda: None, lambda: keys.add("k", 1), lambda: keys.delete("k")):
        change()
        assert site.text() == warm(site) == str(read(keys))


HAS_KEY = {"has_key": lambda cache: cache.has_key("k"), "ahas_key": lambda cache: async_to_sync(cache.ahas_key)("k")}
UNSEEN_WRITES = {"lock": lambda cache: cache.lock("k", timeout=60).acquire(), "set": lambda cache: cache.sadd("k", 1)}


@pytest.mark.parametrize("read", HAS_KEY.values(), ids=HAS_KEY)
def test_has_key_follows_a_key_that_it_found(site, keys, read):
    show(site, lambda: read(keys))
    assert site.text() == "False"
    keys.add("k", 1)
    assert site.text() == warm(site) == "True"
    keys.delete("k")
    assert site.text() == "False"


@pytest.mark.parametrize("decorate", [as_page, cache_page(60)], ids=["middleware", "decorator"])
@pytest.mark.parametrize("create", UNSEEN_WRITES.values(), ids=UNSEEN_WRITES)
def test_a_page_shows_a_lock_or_a_collection_that_comes_and_goes(site, keys, decorate, create):
    show(site, lambda: keys.has_key("k"), decorate)
    assert {site.text() for _ in range(3)} == {"False"}
    create(keys)
    assert {site.text() for _ in range(3)} == {"True"}
    keys.client.get_client().delete(keys.make_key("k"))  # As a lock's release does.
    assert site.text() == "False"


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_each_write_ends_the_page(site, keys, write):
    keys.set("k", 1, tags="t")
    show(site, lambda: keys.get("k"))
    assert warm(site) == "1"
    write(keys)
    assert site.text() == str(keys.get("k")) != "1"


@pytest.mark.every_topology
def test_a_tracked_cache_page_follows_its_keys_on_every_topology(site, make_cache):
    keys = make_cache("default", TRACK="__all__")
    show(site, lambda: keys.get_many(["a", "k"]), cache_page(60))
    assert warm(site) == "{}"
    keys.get_or_set("k", lambda: 1)
    assert warm(site) == "{'k': 1}"
    keys.set("a", 2)
    assert site.text() == str(keys.get_many(["a", "k"]))


def test_a_key_of_another_alias_is_followed(site, keys, make_cache):
    flags = make_cache("flags")
    show(site, lambda: flags.get("k"))
    assert warm(site) == "None"
    flags.set("k", 1)
    assert site.text() == "1"


def test_a_write_just_after_the_read_wins(site, keys):
    def read():
        found = keys.get("k")
        if found is None:
            outside = scopes.set(())
            keys.set("k", "new")
            scopes.reset(outside)
        return found

    show(site, read, cache_page(60))
    assert [site.text(), site.text()] == ["None", "new"]


def test_a_page_ends_with_the_rows_behind_an_entry_that_it_read(site, keys):
    Group.objects.create(name="old")
    eventually(lambda: keys.get_or_set("k", lambda: Group.objects.get().name) == keys.get("k"))
    show(site, lambda: keys.get("k"))
    assert warm(site) == "old"
    Group.objects.update(name="new")
    assert site.text() == "None"


@pytest.mark.parametrize("default", [1, lambda: 1], ids=["value", "loader"])
def test_filling_an_absent_key_ends_the_pages_that_missed_it(site, keys, default):
    show(site, lambda: keys.get("k"))
    assert warm(site) == "None"
    keys.get_or_set("k", default)
    assert site.text() == "1"


def test_a_render_that_fills_a_key_is_refused_and_a_later_one_follows_it(site, keys):
    source = ["old"]
    show(site, lambda: keys.get("k") or (keys.set("k", source[0]) and source[0]))
    assert status(site.get()) == "fwd=miss; detail=cache-write"
    assert warm(site) == "old"
    source[0] = "new"
    keys.delete("k")
    assert site.text() == "new"


@pytest.mark.parametrize("tags", [(), "t"])
def test_get_or_set_with_a_value_is_followed(site, keys, tags):
    show(site, lambda: keys.get_or_set("k", "old", tags=tags))
    assert warm(site) == "old"
    keys.set("k", "new", tags=tags)
    assert site.text() == "new"


def test_a_page_ends_when_djangos_fragment_is_deleted(site, keys):
    source = ["old"]
    template = Template("{% load cache %}{% cache 60 menu %}{{ source.0 }}{% endcache %}")
    show(site, lambda: template.render(Context({"source": source})))
    assert warm(site) == "old"
    source[0] = "new"
    keys.delete_pattern("template.cache.menu.*")
    assert site.text() == "new"


def test_a_fragment_and_the_page_around_it_follow_its_keys(site, keys):
    template = Template("{% load resicache %}{% cache 60 menu %}{{ read }}{% endcache %}")
    show(site, lambda: template.render(Context({"read": lambda: keys.get("k")})))
    for value in range(3):
        keys.set("k", value)
        assert site.text() == warm(site) == str(value)


def test_what_a_function_reads_for_itself_does_not_end_the_page(site, keys):
    keys.set("k", "old")
    show(site, lambda: keys.get_or_set("outer", lambda: keys.get("k")))
    warm(site)
    keys.set("k", "new")
    assert is_hit(site.get())


def test_a_followed_read_costs_no_extra_round_trip(site, keys, monkeypatch):
    executor, sent = keys._engine.runtime.executor, []
    send = executor.send

    def read():
        with monkeypatch.context() as patch:
            patch.setattr(executor, "send", lambda *args: sent.append(1) or send(*args))
            return [keys.get(f"k{n}") for n in range(70)], keys.get_many([f"m{n}" for n in range(70)])

    show(site, read)
    site.repeats = False
    site.get()
    assert len(sent) == 71


# How long a page lasts.


@cached(5)
def five_seconds():
    return 1


SHORT_LIVED = {
    "get": lambda cache: cache.get("set"),
    "has_key": lambda cache: cache.has_key("set"),
    "value": lambda cache: cache.get_or_set("quota", 1, 5),
    "loader": lambda cache: cache.get_or_set("quota", lambda: 1, 5),
    "many": lambda cache: cache.get_or_set_many(["quota"], lambda keys: dict.fromkeys(keys, 1), 5),
    "cached": lambda cache: five_seconds(),
    "fragment": lambda cache: render("{% load resicache %}{% cache 5 quota %}1{% endcache %}"),
}


@pytest.mark.parametrize("use", SHORT_LIVED.values(), ids=SHORT_LIVED)
def test_a_page_lasts_no_longer_than_a_value_that_it_used(site, keys, use):
    keys.set("set", 1, 5)
    show(site, lambda: use(keys))
    assert life_s(site) <= 5


def test_that_holds_for_a_value_that_the_stored_render_loaded(site, keys):
    names = itertools.count()
    show(site, lambda: keys.get_or_set(f"quota{next(names)}", lambda: 1, 30))
    assert life_s(site) <= 30


def test_a_value_that_is_never_kept_stops_the_page_from_being_stored(site, keys):
    show(site, lambda: keys.get_or_set("quota", lambda: 1, 0))
    assert not any(is_hit(site.get()) for _ in range(4))


def test_a_timeout_that_was_chosen_for_the_page_stands(site, keys):
    show(site, lambda: keys.get_or_set("quota", lambda: 1, 5), cache_page(600))
    assert life_s(site) > 60


# Reads that nothing follows.


UNFOLLOWED = {
    "ttl": lambda: caches["default"].ttl("k"),
    "apttl": lambda: async_to_sync(caches["default"].apttl)("k"),
    "keys": lambda: caches["default"].keys("k*"),
    "iter_keys": lambda: list(caches["default"].iter_keys("k*")),
    "set": lambda: caches["default"].smembers("set"),
    "has_key of a set": lambda: caches["default"].has_key("set"),
    "other get": lambda: caches["other"].get("k"),
    "other aget_many": lambda: async_to_sync(caches["other"].aget_many)(["k"]),
    "other has_key": lambda: caches["other"].has_key("k"),
}


def add_alias(settings, backend):
    settings.CACHES = settings.CACHES | {"other": {"BACKEND": f"django.core.cache.backends.{backend}"}}


@pytest.mark.parametrize("read", UNFOLLOWED.values(), ids=UNFOLLOWED)
def test_a_read_that_cannot_be_followed_is_a_service_unless_a_function_makes_it(site, keys, settings, read):
    keys.sadd("set", 1)
    add_alias(settings, "locmem.LocMemCache")
    show(site, read)
    assert status(site.get()) == "fwd=miss; detail=service"
    show(site, lambda: keys.get_or_set("outer", lambda: str(read())))
    warm(site)


def test_a_dummy_cache_is_no_service(site, keys, settings):
    add_alias(settings, "dummy.DummyCache")
    show(site, UNFOLLOWED["other get"])
    assert warm(site) == "None"


class CachingBackend:
    def has_perm(self, user, perm, obj=None):
        return bool(caches["other"].get("k") or caches["default"].get("k"))

    async def ahas_perm(self, user, perm, obj=None):
        return bool(await caches["other"].aget("k") or await caches["default"].aget("k"))


@pytest.mark.parametrize("alias", ["default", "other"])
def test_what_sessions_and_permissions_read_for_themselves_is_no_input(site, keys, settings, alias):
    add_alias(settings, "locmem.LocMemCache")
    settings.SESSION_ENGINE, settings.SESSION_CACHE_ALIAS = "django.contrib.sessions.backends.cache", alias
    settings.AUTHENTICATION_BACKENDS = [f"{__name__}.CachingBackend"]
    visitors = itertools.count()

    def ask(request):
        user, store = User(), request.session.__class__()
        key = f"visitor{next(visitors)}"
        return str([store.exists(key), async_to_sync(store.aexists)(key), user.has_perm("a")]) + str(
            async_to_sync(user.ahas_perm)("a")
        )

    site.hooks["request"] = lambda request: ask(request) and None
    site.serve(as_page, ask)
    warm(site)
    keys.set("k", 1)
    assert is_hit(site.get())


# Earlier middleware.


def show_from_middleware(site, read):
    site.hooks["request"] = lambda request: setattr(request, "banner", str(read()))
    site.serve(lambda view: view, lambda request: template_response(request, request.banner))


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_what_earlier_middleware_got_is_compared(site, keys, read):
    show_from_middleware(site, lambda: read(keys))
    for change in (lambda: None, lambda: keys.set("k", "a", tags="t"), lambda: keys.invalidate_tags("t")):
        change()
        assert site.text() == warm(site) == str(read(keys))


def test_storing_the_same_value_again_keeps_that_page(site, keys):
    keys.set("k", "a")
    show_from_middleware(site, lambda: keys.get("k"))
    warm(site)
    keys.set("k", "a")
    assert is_hit(site.get())


def test_a_page_lasts_no_longer_than_a_value_that_middleware_loaded(site, keys):
    show_from_middleware(site, lambda: keys.get_or_set("k", lambda: 1, 30))
    assert life_s(site) <= 30


LIMITERS = {
    "set": lambda cache: cache.set("n", cache.get("n", 0) + 1),
    "incr": lambda cache: (cache.add("n", 0), cache.incr("n"), cache.get("n")),
}


@pytest.mark.parametrize("limit", LIMITERS.values(), ids=LIMITERS)
def test_a_rate_limiter_does_not_end_the_page(site, keys, limit):
    show_from_middleware(site, lambda: limit(keys) and keys.get("k"))
    assert warm(site) == "None"
    assert is_hit(site.get())
    keys.set("k", 1)
    assert site.text() == "1"


def count_on_the_way_out(get_response):
    def middleware(request):
        response = get_response(request)
        caches["default"].incr("n")
        return response

    return middleware


def test_a_limiter_that_writes_on_the_way_out_does_not_end_the_page(site, keys, settings):
    keys.set("n", 0)
    show_from_middleware(site, lambda: keys.get("n") >= 0)
    settings.MIDDLEWARE = [f"{__name__}.count_on_the_way_out", *settings.MIDDLEWARE]
    assert warm(site) == "True"


def test_a_key_that_is_no_longer_written_is_compared_again(site, keys, settings):
    site.repeats = False
    keys.set("n", 0)
    show_from_middleware(site, lambda: keys.get("n") >= 0)
    settings.MIDDLEWARE = [f"{__name__}.count_on_the_way_out", *settings.MIDDLEWARE]
    assert [site.text(), site.text()] == ["True", "True"]
    settings.MIDDLEWARE = settings.MIDDLEWARE[1:]
    assert status(site.get()) == "fwd=miss"  # It equals the last render, and is still not stored.
    assert warm(site) == "True"
    keys.set("n", -1)
    assert site.text() == "False"


REFILLS = {
    "set": lambda cache, value: cache.get("k") or (cache.set("k", value), value)[1],
    "short set": lambda cache, value: cache.get("k") or (cache.set("k", value, 9), value)[1],
    "set_many": lambda cache, value: cache.get("k") or (cache.set_many({"k": value}), value)[1],
    "get_or_set": lambda cache, value: cache.get_or_set("k", value),
}


@pytest.mark.parametrize("refill", REFILLS.values(), ids=REFILLS)
def test_what_earlier_middleware_fills_a_key_with_is_compared(site, keys, refill):
    site.repeats, source = False, ["old"]
    show_from_middleware(site, lambda: refill(keys, source[0]))
    for source[0] in ("old", "old", "old", "new"):
        keys.delete("k")
        assert site.text() == source[0]


def test_a_key_that_earlier_middleware_only_renews_is_compared(site, keys):
    show_from_middleware(site, lambda: (banner := keys.get("k"), keys.set("k", banner))[0])
    for value in ("old", "new"):
        keys.set("k", value)
        assert site.text() == warm(site) == value


# Changes that come after the call.


@pytest.mark.topologies("single", "cluster")
def test_a_set_on_a_pipeline_ends_the_page_when_it_is_sent(site, make_cache):
    keys = make_cache("default", TRACK="__all__")
    keys.set("k", "old")
    show(site, lambda: keys.get("k"), cache_page(60))
    pipeline = keys.client.get_client().pipeline()
    keys.set("k", "new", client=pipeline)
    assert warm(site) == "old"
    assert pipeline.execute() == [True]
    assert site.text() == "new"


def test_a_page_ends_with_a_key_that_early_expiration_has_shortened(site, keys):
    keys.get_or_set("k", lambda: 1, 5000, early_expiration="async", early_threshold=0.1)
    make_due(keys, "k")
    show(site, lambda: keys.get("k"))
    warm(site)
    name = keys.make_key("k")
    assert shorten_ttl.run("default", name, version_of(raw_client(keys, "k").get(name)).hex(), 60_000) == "shortened"
    assert life_s(site) <= 60


ENDINGS = {
    "the clock": lambda cache: timezone.now(),
    "a key": lambda cache: cache.get("k"),
    "a value": lambda cache: cache.get_or_set("quota", lambda: 1, 30),
}


@pytest.mark.parametrize("read", ENDINGS.values(), ids=ENDINGS)
def test_no_stale_copy_outlasts_what_ends_its_page(site, keys, make_cache, read):
    keys = make_cache("default", STALE_IF_ERROR=3600)
    keys.set("k", 1, 30)
    show(site, lambda: read(keys) and "page")
    eventually(lambda: "; stored" in status(site.get()))
    raw = keys.client.get_client()
    assert all(raw.pttl(name) <= 30_000 for name in raw.keys("*resicache.page.*~stale"))
