"""`manage.py resicache purge`."""

import io

import pytest
from django.core.management import CommandError

from tests.support.callers import Loader, Stepper
from tests.support.commands import resicache, resicache_json
from tests.support.outages import cut_off

KEYS = {"a:1", "a:2", "b:1", "b:2"}
TARGETS = [
    (["a:1"], {"a:1"}),
    (["shop:1:a:1"], {"a:1"}),
    (["--pattern", "a:*"], {"a:1", "a:2"}),
    (["--pattern", "*"], KEYS),
    (["--tag", "one"], {"b:1"}),
    (["--tagged"], {"b:1", "b:2"}),
    (["a:2", "--tag", "two"], {"a:2", "b:2"}),
    (["blog:1:a:1"], set()),
    (["shop:eu:1:a:1"], set()),
]


def fill(cache):
    cache.set_many({"a:1": "v", "a:2": "v"})
    cache.set("b:1", "v", tags="one")
    cache.set("b:2", "v", tags="two")
    return cache


@pytest.mark.topologies("single", "cluster")
@pytest.mark.parametrize(("target", "gone"), TARGETS, ids=[" ".join(target) for target, _ in TARGETS])
def test_a_purge_removes_what_a_dry_run_showed_and_no_other_prefixs_key(make_cache, target, gone):
    ours, *others = (fill(make_cache(params={"KEY_PREFIX": prefix})) for prefix in ("shop", "shop:eu", "blog"))
    shown = resicache_json("purge", *target, "--dry-run")["targets"]
    assert {key for found in shown for key in found["sample"]} == {f"shop:1:{key}" for key in gone}
    assert set(ours.get_many(KEYS)) == KEYS
    resicache("purge", *target, "--noinput")
    assert set(ours.get_many(KEYS)) == KEYS - gone
    assert [set(other.get_many(KEYS)) for other in others] == [KEYS, KEYS]


@pytest.mark.parametrize("target", [["k"], ["--pattern", "k*"], ["--tag", "t"]])
def test_a_load_under_way_is_not_stored(backend, target):
    call = Stepper.get_or_set(backend, "k", Loader(), tags="t").past_load()
    resicache("purge", *target, "--noinput")
    call.finish()
    assert backend.get("k") is None


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_only_a_yes_purges(backend, monkeypatch, capsys, answer):
    backend.set("k", "v")
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    with pytest.raises(CommandError, match="--noinput") as raised:
        resicache("purge", "k")
    assert (raised.value.returncode, backend.get("k")) == (1, "v")
    assert "key k: 1 found" in capsys.readouterr().err
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    resicache("purge", "k")
    assert backend.get("k") is None


@pytest.mark.parametrize("target", [[], ["--url", "ftp://host/"], ["--tag", ""]])
def test_a_wrong_target_removes_nothing(backend, target):
    backend.set("k", "v")
    with pytest.raises(CommandError) as raised:
        resicache("purge", *(["k", *target] if target else []), "--noinput")
    assert (raised.value.returncode, backend.get("k")) == (2, "v")


@pytest.mark.parametrize("target", [["k"], ["--pattern", "*"], ["--tag", "t"], ["--url", "/"], ["--tagged"]])
def test_an_outage_is_never_taken_for_success(make_cache, relay, target):
    make_cache(location=relay.url, IGNORE_EXCEPTIONS=True)
    with cut_off(relay), pytest.raises(CommandError) as raised:
        resicache("purge", *target, "--noinput")
    assert raised.value.returncode == 3


@pytest.mark.parametrize("target", [["k"], ["--tag", "t"], ["--url", "/"], ["--all-pages"]])
def test_a_purge_that_finds_nothing_says_so(backend, target):
    assert resicache("purge", *target, "--noinput").startswith("Nothing is stored for")
