"""Seeded random input against invariants, real Redis, and django-redis as the model."""

import random
from contextlib import suppress

import pytest
from django_redis.cache import RedisCache

from django_resicache._core import envelope
from django_resicache._core.envelope import Entry
from django_resicache._core.policy import Policy
from django_resicache._redis.globs import matcher as glob_matcher


@pytest.fixture
def rng():
    return random.Random(1)


def any_entry(rng):
    tokens = tuple((rng.randbytes(rng.randrange(1, 20)), rng.randbytes(8)) for _ in range(rng.randrange(3)))
    payload = rng.randbytes(rng.randrange(60)) + rng.choice([b"", envelope.MAGIC])
    times = rng.getrandbits(63), rng.getrandbits(32), rng.getrandbits(32)
    return Entry(payload, None, *times, rng.choice([0, 1, 3, 16]), tokens, rng.randbytes(rng.choice([0, 32])))


def test_an_envelope_gives_back_what_went_in_under_a_new_version(rng):
    versions = set()
    for _ in range(1000):
        entry = any_entry(rng)
        back = envelope.unpack(envelope.pack(entry))
        for field in ("payload", "timeout_ms", "window_ms", "load_ms", "tokens", "signature"):
            assert getattr(back, field) == getattr(entry, field)
        assert back.flags & ~(envelope.TAGGED | envelope.SIGNED) == entry.flags
        versions.add(back.version)
    assert len(versions) == 1000


def test_a_damaged_envelope_raises_nothing_but_undecodable(rng):
    for _ in range(20_000):
        raw = bytearray(envelope.pack(any_entry(rng)))
        raw[rng.randrange(len(raw))] = rng.randrange(256)
        raw = bytes(raw[rng.choice([0, rng.randrange(len(raw))]) :])
        with suppress(envelope.Undecodable):
            assert raw.startswith(envelope.unpack(raw).payload)


def test_a_lifetime_stays_within_its_bounds(rng):
    for _ in range(5000):
        policy = Policy(jitter=rng.random(), early_threshold=rng.random(), grace=rng.uniform(0.001, 100))
        timeout, load_time = int(10 ** rng.uniform(0, 10)), int(10 ** rng.uniform(0, 5))
        ttl, window = policy.lifetime(timeout, load_time)
        assert max(1, timeout * (1 - policy.jitter)) <= ttl <= timeout
        assert 0 <= window <= ttl / 2
        assert 1 <= policy.grace_of(Entry(b"", window_ms=window, load_ms=load_time)) <= max(1, window / 2)


ORDINARY = [*"abc*?!^-]", "\\*", "\\[", "\\\\", "\\a", "[ab]", "[^a]", "[a-c]", "[!a]", "[\\]a]", "[^a-b]", "[*?]"]


@pytest.mark.parametrize("parts", [ORDINARY, "abc*?[[]]^-!\\"], ids=["ordinary", "odd"])
def test_globs_match_what_redis_matches(rng, server, parts):
    keys = {"".join(rng.choices("abc*?[]^-!\\\n", k=rng.randint(1, 3))).encode() for _ in range(600)}
    server.client.mset(dict.fromkeys(keys, 1))
    globs = {"".join(rng.choices(parts, k=rng.randint(1, 5))).encode() for _ in range(800)}
    wrong = [glob for glob in globs if set(filter(glob_matcher(glob), keys)) != set(server.client.keys(glob))]
    assert sorted(wrong, key=len) == []


def any_call(rng):
    key, other = rng.sample("abc", 2)
    value, timeout = rng.choice([1, -5, "text", 2.5, [1], True]), rng.choice([None, 0, -1, 1000, 5000])
    return rng.choice(
        [
            *[(name, key) for name in ("get", "has_key", "delete", "ttl", "persist", "incr", "decr", "incr_version")],
            *[(name, key, value, timeout) for name in ("set", "set", "add", "get_or_set")],
            ("set", key, value, timeout, None, None, False, True),
            ("set_many", {key: value, other: 0}, timeout),
            ("get_many", [key, other]),
            ("delete_many", [key, other]),
            ("get", key, "default", 2),
            ("touch", key, timeout or 0),  # With None we follow Django: True for a key that has no expiry.
            ("expire", key, timeout or 0),
            ("delete_pattern", f"[{key}{other}]"),
            ("keys", "*"),
        ]
    )


def outcome(cache, name, *arguments):
    try:
        result = getattr(cache, name)(*arguments)
    except (ValueError, TypeError) as error:
        return type(error)
    if name == "ttl":
        return result and round(result, -3)
    return sorted(result) if name == "keys" else result


def test_exact_calls_answer_as_django_redis_does(rng, cache, server):
    model, history = RedisCache(server.url, {"KEY_PREFIX": "model"}), []
    for _ in range(2000):
        history.append(call := any_call(rng))
        assert outcome(cache, *call) == outcome(model, *call), history[-10:]
