"""Wagtail and Oscar: under load beside other caches, after single edits, and where writes leave no hits."""

import argparse
from pathlib import Path

from benchmarks.harness import describe, print_table
from tests.support.postgres import any_postgres
from tests.support.servers import any_redis

from . import cpu, load, plot, single_edits
from .processes import Deployment, original
from .sites import SITES

PARTS = ("load", "edits", "writes")
CASES = [name for scenarios in load.SCENARIOS.values() for name in scenarios]
PLOT = Path(__file__).parents[2] / "docs" / "real-sites.svg"
PACKAGES = ("psycopg", "gunicorn", "wagtail", "django-oscar", "django-cachalot", "wagtail-cache")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--site", choices=SITES, action="append")
    parser.add_argument("--case", choices=CASES, action="append", help="run only this case under load")
    parser.add_argument("--rounds", type=int, default=1, help="how many times each case goes through its turns")
    parser.add_argument("--plot", type=Path, default=PLOT, help="drawn only by a run of every case")
    arguments = parser.parse_args()
    parts = arguments.only or (["load"] if arguments.case else PARTS)
    with any_redis() as redis:
        describe(redis, *PACKAGES)
    tables, write_rows = {}, []
    with any_postgres() as postgres:
        for site in arguments.site or SITES:
            scenarios = [
                scenario._replace(turns=scenario.turns * arguments.rounds)
                for name, scenario in load.SCENARIOS[site].items()
                if "load" in parts and name in (arguments.case or CASES)
            ]
            if not scenarios and parts == ["load"]:
                continue
            with original(site, postgres) as content:
                tables |= _under_gunicorn(content, scenarios, has_single_edits="edits" in parts and site == "Wagtail")
                if "writes" in parts:
                    with Deployment(content) as deployment:
                        write_rows += cpu.writes(deployment)
    if write_rows:
        print_table(cpu.WRITES, write_rows)
    if tables and not (arguments.site or arguments.case):
        plot.draw({scenario: each for scenario, each in tables.items() if scenario.edits_a_turn}, arguments.plot)


def _under_gunicorn(content, scenarios, has_single_edits):
    """Prints the tables, and gives each scenario's results."""
    everybody = {contender for scenario in scenarios for contender in scenario.contenders}
    if has_single_edits:
        everybody.add(load.OURS)
    tables = {}
    with load.serving(content, everybody) as servers:
        for scenario in scenarios:
            tables[scenario] = load.run(scenario, content, servers)
            print_table([scenario.title, *load.COLUMNS], load.rows(tables[scenario]))
        if has_single_edits:
            print_table(single_edits.COLUMNS, single_edits.rows(servers[load.OURS]))
    return tables


if __name__ == "__main__":
    main()
