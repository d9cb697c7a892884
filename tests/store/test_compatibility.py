"""A rolling deploy and a rollback work, from django-redis. tests/upgrade has our own releases."""

import pytest
from django_redis.cache import RedisCache

from tests.support.callers import Loader, Stepper, entry_of, make_due

SERIALIZERS = ["pickle.PickleSerializer", "json.JSONSerializer", "msgpack.MSGPackSerializer"]
COMPRESSORS = ["identity.IdentityCompressor", "zlib.ZlibCompressor", "lzma.LzmaCompressor", "gzip.GzipCompressor"]
VALUES = ["", "5", "long " * 500, 5, 2.5, True, None, {"a": [1, 2]}]


@pytest.fixture(params=[(s, c) for s in SERIALIZERS for c in COMPRESSORS], ids=lambda pair: "+".join(pair))
def codec(request):
    serializer, compressor = request.param
    if "msgpack" in serializer:
        pytest.importorskip("msgpack")
    return {
        "SERIALIZER": f"django_redis.serializers.{serializer}",
        "COMPRESSOR": f"django_redis.compressors.{compressor}",
    }


def test_each_reads_what_the_other_writes(make_cache, server, codec):
    ours, theirs = make_cache(**codec), RedisCache(server.url, {"OPTIONS": codec})
    for number, value in enumerate(VALUES):
        theirs.set("theirs", value)
        ours.set("ours", value)
        ours.get_or_set(f"loaded{number}", Loader(value))
        found = [ours.get("theirs", "missing"), ours.get_or_set("theirs", Loader("missing"))]
        found += [theirs.get("ours", "missing"), theirs.get(f"loaded{number}", "missing")]
        assert [(type(item), item) for item in found] == [(type(value), value)] * 4


def test_with_protection_forced_on_both_forms_are_read(make_cache, server, codec):
    on, off = make_cache(PROTECT=True, **codec), make_cache(PROTECT=False, **codec)
    for value in VALUES:
        on.set("wrapped", [value])
        off.set("bare", [value])
        assert entry_of(on, "wrapped").version
        assert off.get("wrapped") == on.get("bare") == [value]


def test_django_redis_can_count_with_our_integers(backend, server):
    theirs = RedisCache(server.url, {})
    backend.set("set", 1)
    backend.get_or_set("loaded", lambda: 1)
    assert [theirs.incr("set"), theirs.incr("loaded"), backend.incr("set"), backend.incr("loaded")] == [2, 2, 3, 3]


def test_the_kill_switch_writes_bare_values_and_takes_no_lease(make_cache, drive, server):
    cache = drive(make_cache(PROTECT=False))
    assert cache.get_or_set("loaded", lambda: server.client.keys(), 1000) == []
    cache.set("set", [])
    assert server.client.mget(":1:loaded", ":1:set") == [cache.client.encode([])] * 2
    assert cache.ttl("loaded") > 995


def test_the_kill_switch_still_revokes_leases(backend, make_cache):
    slow = Stepper.get_or_set(backend, "k", Loader()).past_load()
    make_cache(PROTECT=False).delete("k")
    slow.finish()
    assert not backend.has_key("k")


def test_the_kill_switch_reloads_nothing_early_and_stores_nothing_tagged(backend, make_cache):
    off = make_cache(PROTECT=False)
    backend.get_or_set("k", Loader(), 100, early_expiration="sync")
    make_due(backend, "k")
    assert off.get_or_set("k", Loader("new"), early_expiration="sync") == "loaded"
    assert off.get_or_set("tagged", Loader(), tags=["t"]) == "loaded"
    assert not off.has_key("tagged")


def test_a_tag_that_looks_like_a_stored_fact_is_still_a_tag(backend):
    tag = ":~resicache~\1language:"
    assert [backend.get_or_set("k", Loader(value), tags=[tag]) for value in "ab"] == ["a", "a"]
    backend.invalidate_tags(tag)
    assert backend.get("k") is None
