"""CPU per request on real sites. The contenders take turns, so that a change in the machine's load hits them all."""

import argparse

from benchmarks.harness import describe, print_table
from tests.support.postgres import any_postgres

from . import contenders, traffic
from .processes import Deployment, Served, serve
from .sites import SITES

TURN = 10  # Requests.
WRITES_PER_SECOND = (1, 10, 100)


def take_turns(processes, paths):
    """Each process serves all the paths. Gives its means for a request."""
    turns = [
        [process.submit(serve, paths[start : start + TURN]).result() for process in processes]
        for start in range(0, len(paths), TURN)
    ]
    return [Served(*(sum(each) / len(paths) for each in zip(*own, strict=True))) for own in zip(*turns, strict=True)]


def hits(deployment, uncached, cached, requests):
    floor, paths = deployment.process(contenders.empty_view), traffic.popular_paths(deployment.paths, requests, seed=0)
    take_turns([uncached, floor], paths[:TURN])
    for _ in range(3):  # A first render fills the site's own caches, and so is not stored.
        cached.submit(serve, sorted(set(paths))).result()
    plain, hit, empty = take_turns([uncached, cached, floor], paths)
    return [
        deployment.site,
        f"{plain.cpu_s * 1000:.1f} ms, {plain.queries:.0f} queries",
        f"{hit.cpu_s * 1000:.2f} ms, {hit.queries:.0f} queries",
        f"{hit.hits:.0%}",
        f"{hit.cpu_s / plain.cpu_s:.3f}",
        f"{empty.cpu_s / plain.cpu_s:.3f}",
    ]


def writes(deployment, uncached, cached, requests):
    processes = [uncached, cached, deployment.process(contenders.pages_and_queries)]
    with deployment.writing(max(WRITES_PER_SECOND)):  # The table is of a site that has been busy for a while.
        take_turns(processes, deployment.paths + traffic.popular_paths(deployment.paths, requests // 2, seed=0))
    for rate in sorted(WRITES_PER_SECOND, reverse=True):
        with deployment.writing(rate):
            plain, *ours = take_turns(processes, traffic.popular_paths(deployment.paths, requests, seed=rate))
        yield [deployment.site, rate, *(f"{plain.cpu_s / each.cpu_s:.2f} ({each.hits:.0%} hits)" for each in ours)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("hits", "writes"))
    parser.add_argument("--site", choices=SITES, action="append")
    parser.add_argument("--requests", type=int, default=300, help="for each figure")
    arguments = parser.parse_args()
    hit_rows, write_rows = [], []
    with any_postgres() as postgres:
        for number, site in enumerate(arguments.site or SITES):
            with Deployment(site, postgres) as deployment:
                if number == 0:
                    describe(deployment.redis, "psycopg", "wagtail", "django-oscar")
                processes = deployment.process(contenders.no_cache), deployment.process(contenders.pages)
                if arguments.only != "writes":
                    hit_rows.append(hits(deployment, *processes, arguments.requests))
                if arguments.only != "hits":
                    write_rows += writes(deployment, *processes, arguments.requests)
    if hit_rows:
        print_table(["A guest's request, CPU", "No cache", "Cached", "Hits", "Ratio", "An empty view's"], hit_rows)
    if write_rows:
        print_table(
            ["Requests per CPU second, over no cache's", "Writes a second", "Pages", "With `QUERIES`"], write_rows
        )


if __name__ == "__main__":
    main()
