"""The credit rule under traffic of Zipf popularity, in several processes, where each write ends every page."""

import itertools
import random
from types import SimpleNamespace

import pytest

from django_resicache._core.load import contention, credit

PAGES, REQUESTS = 200, 6000


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Each look at it takes 2 ms."""
    clock = SimpleNamespace(monotonic=itertools.count(step=0.002).__next__)
    monkeypatch.setattr(contention, "time", clock)
    monkeypatch.setattr(credit, "time", clock)


def shares(*, processes, requests_per_write, writes_stop_at=REQUESTS):
    """Of the later half of the requests: those that were stored, and those that passed by."""
    chance, memories = random.Random(0), [contention.Contention() for _ in range(processes)]
    keys = chance.choices([b"%d" % rank for rank in range(PAGES)], [1 / (1 + n) for n in range(PAGES)], k=REQUESTS)
    stored, outcomes = set(), []
    for number, key in enumerate(keys):
        if number % requests_per_write == 0 and number < writes_stop_at:
            stored.clear()
        memory = chance.choice(memories)
        if memory.passes_by(key, None, has_read=False) or (key not in stored and memory.passes_by(key, "view")):
            outcomes.append("passed")
        elif key in stored:
            memory.note_hit(key)
            outcomes.append("hit")
        else:
            memory.note_load(key, "view", contention.time.monotonic(), is_tracked=True)
            stored.add(key)
            outcomes.append("stored")
    later = outcomes[REQUESTS // 2 :]
    return later.count("stored") / len(later), later.count("passed") / len(later)


@pytest.mark.parametrize("processes", [1, 4, 8])
@pytest.mark.parametrize("requests_per_write", [50, 1000])
def test_pages_that_would_get_hits_do_not_pass_by(processes, requests_per_write):
    _, passed = shares(processes=processes, requests_per_write=requests_per_write)
    assert passed < 0.02


@pytest.mark.parametrize("processes", [1, 4, 8])
def test_few_pages_are_stored_when_hardly_any_gets_a_hit(processes):
    stored, _ = shares(processes=processes, requests_per_write=2)
    assert stored < 0.1


@pytest.mark.parametrize("processes", [1, 4, 8])
def test_caching_resumes_when_the_writes_stop(processes):
    _, passed = shares(processes=processes, requests_per_write=1, writes_stop_at=REQUESTS // 3)
    assert passed < 0.02


def test_a_page_whose_every_render_meets_a_write_soon_passes_by():
    memory, loads = contention.Contention(), 0
    while not memory.passes_by(b"key", "view"):
        loads += 1
        began = contention.time.monotonic()
        memory.note_load(b"key", "view", began, is_tracked=True, unstable_under=loads, has_met_write=True)
    assert loads == 9


def test_spent_credit_allows_a_try_now_and_then_until_a_hit():
    balance = credit.Credit(2, hit_earns=1)
    balance.spend()
    assert balance.allows_try()
    balance.spend()
    assert sum(balance.allows_try() for _ in range(3 * credit.TRY_EVERY)) == 3
    balance.earn()
    assert all(balance.allows_try() for _ in range(3))


def test_tries_get_rarer_up_to_a_bound_and_a_hit_undoes_that(monkeypatch):
    monkeypatch.setattr(credit, "TRY_AFTER_S", 1000)
    balance = credit.Credit(1, hit_earns=1)

    def calls_until_a_try():
        balance.spend()
        return next(calls for calls in itertools.count(1) if balance.allows_try())

    assert [calls_until_a_try() for _ in range(6)] == [40, 40, 40, 80, 160, 160]
    balance.earn()
    assert calls_until_a_try() == 40
