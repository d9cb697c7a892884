"""The sites under gunicorn, beside other caches. Each contender has its own database, Redis and editor.

They take turns, and get the same warming, requests and edits. A turn with an editor lasts a whole number of edits.
"""

import itertools
import sys
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from benchmarks.harness import p99

from . import contenders, traffic
from .crowd import Result, fetch, visit
from .processes import Deployment
from .server import Server
from .sites import SITES

REQUESTS_PREPARED = 4000  # For each second of a turn. They are repeated if that is too few.
SETTLING_S = 2  # Each worker meets the popular pages for itself.
COLUMNS = ["Requests a second", "Ours ÷ this", "p99", "Queries a request", "Hit rate", "Stale responses"]


class Contender(NamedTuple):
    name: str
    settings: Callable[..., dict]
    caches_pages: bool = False


NO_CACHE = Contender("no cache", contenders.no_cache)
CACHALOT = Contender("django-cachalot", contenders.cachalot)
WAGTAIL_CACHE = Contender("wagtail-cache", contenders.wagtail_cache, caches_pages=True)
OURS = Contender("django-resicache", contenders.pages, caches_pages=True)


class Scenario(NamedTuple):
    title: str
    contenders: tuple[Contender, ...]
    turns: int
    turn_s: float
    edits_a_turn: int
    member_share: float = 0
    first_edit: int = 0  # Its place in the site's mix.


_PAIR = WAGTAIL_CACHE, OURS
# By site, and then by the name that the command line takes.
SCENARIOS = {
    "Wagtail": {
        "every-10-s": Scenario("Wagtail, guests, an edit every 10 s", _PAIR, 10, 10, 1),
        # The new title comes in the first turn, so that the run pays for every page that it changes.
        "every-second": Scenario(
            "Wagtail, guests, an edit every second", (NO_CACHE, CACHALOT, *_PAIR), 2, 5, 5, first_edit=5
        ),
        # To save time it has only the second five edits. Those include the new title, which costs us the most.
        "members": Scenario("Wagtail, 10% members, an edit every 10 s", _PAIR, 5, 10, 1, 0.1, first_edit=5),
        "no-writes": Scenario("Wagtail, guests, no writes", _PAIR, 20, 0.5, 0),
    },
    "Oscar": {
        "stock": Scenario("Oscar, 10% members, stock changes every second", (NO_CACHE, OURS), 2, 3, 3, 0.1),
    },
}


@contextmanager
def serving(original, everybody):
    """Gives a `Server` by contender."""
    with ExitStack() as stack:
        servers = {}
        for contender in everybody:
            deployment = stack.enter_context(Deployment(original, contender.settings))
            servers[contender] = stack.enter_context(Server(deployment, contender.settings))
        for server in servers.values():
            server.wait_until_ready()
        yield servers


def warm(server):
    """Gives the last responses by path. It takes two rounds, since we store a page at its second render."""
    paths = server.deployment.original.paths[SITES[server.deployment.site].warmed_paths]
    fetch(server, paths)
    return fetch(server, paths)


def run(scenario, original, servers):
    """Gives a `Result` by contender."""
    sessions = itertools.cycle(original.sessions)
    edits = itertools.islice(itertools.cycle(SITES[original.site].editing.mix), scenario.first_edit, None)

    def requests(count, seed):
        return traffic.http_requests(original.paths, sessions, scenario.member_share, count, seed)

    results, settling = {contender: Result() for contender in scenario.contenders}, requests(5000, seed=-1)
    for contender in results:
        warm(servers[contender])
        visit(servers[contender], settling, Result(), SETTLING_S)
    for turn in range(scenario.turns):
        prepared = requests(int(REQUESTS_PREPARED * scenario.turn_s), seed=turn)
        due = list(itertools.islice(edits, scenario.edits_a_turn))
        for contender, result in results.items():
            editing = servers[contender].edit(due, within_s=scenario.turn_s, seed=f"{scenario.title} {turn}")
            visit(servers[contender], itertools.cycle(prepared), result, scenario.turn_s)
            editing.result()
            progress = f"{scenario.title}: {contender.name}, {result.per_second:,.0f} a second"
            print(progress, file=sys.stderr, flush=True)
    return results


def rows(results):
    """Under `COLUMNS`."""
    for contender, result in results.items():
        yield [
            contender.name,
            f"{result.per_second:,.0f}",
            "" if contender == OURS else f"{results[OURS].per_second / result.per_second:.2f}",
            f"{p99(result.waits_s) * 1000:.1f} ms",
            f"{result.queries / result.requests:.2f}",
            f"{result.hits / result.requests:.1%}" if contender.caches_pages else "",
            f"{result.stale:,} of {result.requests:,}",
        ]
