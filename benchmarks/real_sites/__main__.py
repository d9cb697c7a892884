"""Wagtail and Oscar: under load beside other caches, and the CPU time of a request."""

import argparse
from pathlib import Path

from benchmarks.harness import describe, print_table
from tests.support.postgres import any_postgres
from tests.support.servers import any_redis

from . import contenders, cpu, load, plot
from .processes import Deployment, original
from .sites import SITES

PARTS = ("load", "hits", "writes")
PLOT = Path(__file__).parents[2] / "docs" / "real-sites.svg"
PACKAGES = ("psycopg", "gunicorn", "wagtail", "django-oscar", "django-cachalot", "django-cacheops", "wagtail-cache")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--site", choices=SITES, action="append")
    parser.add_argument("--rounds", type=int, default=2, help="turns under load for each figure")
    parser.add_argument("--plot", type=Path, default=PLOT, help="drawn only by a run of both sites")
    arguments = parser.parse_args()
    parts = [arguments.only] if arguments.only else PARTS
    with any_redis() as redis:
        describe(redis, *PACKAGES)
    tables, hit_rows, write_rows = {}, [], []
    with any_postgres() as postgres:
        for site in arguments.site or SITES:
            with original(site, postgres) as content:
                if "load" in parts:
                    tables |= load.measure(content, arguments.rounds)
                if parts == ["load"]:
                    continue
                with Deployment(content) as deployment:
                    processes = deployment.process(contenders.no_cache), deployment.process(contenders.pages)
                    if "hits" in parts:
                        hit_rows.append(cpu.hits(deployment, *processes))
                    if "writes" in parts:
                        write_rows += cpu.writes(deployment, *processes)
    for scenario, results in tables.items():
        print_table([scenario.title, *load.COLUMNS], load.rows(results))
    if hit_rows:
        print_table(cpu.HITS, hit_rows)
    if write_rows:
        print_table(cpu.WRITES, write_rows)
    if tables and not arguments.site:
        plot.draw({scenario: results for scenario, results in tables.items() if scenario.is_plotted}, arguments.plot)


if __name__ == "__main__":
    main()
