"""Generated input against invariants, real Redis, and django-redis as the model."""

from contextlib import suppress
from itertools import product

import pytest
from django_redis.cache import RedisCache
from hypothesis import given
from hypothesis import strategies as st

from django_resicache._core import envelope
from django_resicache._core.envelope import Entry
from django_resicache._core.policy import Policy
from django_resicache._redis.globs import matcher as glob_matcher
from tests.support.properties import examples

ENTRIES = st.builds(
    Entry,
    payload=st.builds(bytes.__add__, st.binary(max_size=60), st.sampled_from([b"", envelope.MAGIC])),
    timeout_ms=st.integers(0, 2**63 - 1),
    window_ms=st.integers(0, 2**32 - 1),
    load_ms=st.integers(0, 2**32 - 1),
    flags=st.sampled_from([0, 1, 3, 16]),
    tokens=st.lists(st.tuples(st.binary(min_size=1, max_size=19), st.binary(min_size=8, max_size=8)), max_size=2).map(
        tuple
    ),
    signature=st.just(b"") | st.binary(min_size=32, max_size=32),
)


@examples(300)
@given(entry=ENTRIES)
def test_an_envelope_gives_back_what_went_in_under_a_new_version(entry):
    back = envelope.unpack(envelope.pack(entry))
    for field in ("payload", "timeout_ms", "window_ms", "load_ms", "tokens", "signature"):
        assert getattr(back, field) == getattr(entry, field)
    assert back.flags & ~(envelope.TAGGED | envelope.SIGNED) == entry.flags
    assert len({envelope.unpack(envelope.pack(entry)).version for _ in range(10)}) == 10


@examples(200)
@given(entry=ENTRIES, byte=st.integers(0, 255), cut=st.integers(0, 200))
def test_a_damaged_envelope_raises_nothing_but_undecodable(entry, byte, cut):
    whole = envelope.pack(entry)
    for position in range(len(whole)):
        damaged = whole[:position] + bytes([byte]) + whole[position + 1 :]
        for raw in (damaged, damaged[cut % len(whole) :]):
            with suppress(envelope.Undecodable):
                assert raw.startswith(envelope.unpack(raw).payload)


SHARES = st.floats(0, 1, exclude_max=True)


@examples(500)
@given(
    policy=st.builds(Policy, jitter=SHARES, early_threshold=SHARES, grace=st.floats(0.001, 100)),
    timeout_ms=st.integers(1, 10**10),
    load_ms=st.integers(1, 10**5),
)
def test_a_lifetime_stays_within_its_bounds(policy, timeout_ms, load_ms):
    ttl_ms, window_ms = policy.lifetime(timeout_ms, load_ms)
    assert max(1, timeout_ms * (1 - policy.jitter)) <= ttl_ms <= timeout_ms
    assert 0 <= window_ms <= ttl_ms / 2
    assert 1 <= policy.grace_of(Entry(b"", window_ms=window_ms, load_ms=load_ms)) <= max(1, window_ms / 2)


ORDINARY = [*"abc*?!^-]", "\\*", "\\[", "\\\\", "\\a", "[ab]", "[^a]", "[a-c]", "[!a]", "[\\]a]", "[^a-b]", "[*?]"]


@pytest.mark.parametrize("parts", [ORDINARY, "abc*?[[]]^-!\\"], ids=["ordinary", "odd"])
def test_globs_match_what_redis_matches(server, parts):
    keys = {bytes(key) for length in (1, 2, 3) for key in product(b"abc*?[]^-!\\\n", repeat=length)}
    server.client.mset(dict.fromkeys(keys, 1))

    @examples(500)
    @given(glob=st.lists(st.sampled_from(parts), min_size=1, max_size=5).map("".join).map(str.encode))
    def check(glob):
        assert set(filter(glob_matcher(glob), keys)) == set(server.client.keys(glob))

    check()


@st.composite
def calls(draw):
    key, other, _ = draw(st.permutations("abc"))
    value = draw(st.sampled_from([1, -5, "text", 2.5, [1], True]))
    timeout = draw(st.sampled_from([None, 0, -1, 1000, 5000]))
    choices = [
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
    return draw(st.sampled_from(choices))


def outcome(cache, name, *arguments):
    try:
        result = getattr(cache, name)(*arguments)
    except (ValueError, TypeError) as error:
        return type(error)
    if name == "ttl":
        return result and round(result, -3)
    return sorted(result) if name == "keys" else result


@examples(50)
@given(history=st.lists(calls(), min_size=20, max_size=60))
def test_exact_calls_answer_as_django_redis_does(cache, server, history):
    server.client.flushall()
    model = RedisCache(server.url, {"KEY_PREFIX": "model"})
    for call in history:
        assert outcome(cache, *call) == outcome(model, *call), call
