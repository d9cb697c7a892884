import argparse
import json
import sys

from .promises import Promises
from .report import HEADING, sample_line, summary, table
from .run import Plan, run
from .subjects import SUBJECTS


def main():
    parser = argparse.ArgumentParser("python -m tests.chaos", description="Check the cache's promises under faults.")
    parser.add_argument("--subject", choices=SUBJECTS, default=Plan.subject, help="see tests/chaos/subjects.py")
    parser.add_argument("--operations", type=int, default=Plan.operations, help="at least this many")
    parser.add_argument("--faults", type=int, default=Plan.faults, help="at least this many")
    parser.add_argument("--seed", type=int, default=Plan.seed, help="fixes the faults, but not the interleaving")
    parser.add_argument(
        "--only", action="append", default=[], metavar="FAULT", help="named in tests/chaos/faults.py; may be repeated"
    )
    parser.add_argument("--options", type=json.loads, default={}, metavar="JSON", help="added to the alias's OPTIONS")
    parser.add_argument(
        "--staleness",
        type=float,
        metavar="SECONDS",
        help="how late an invalidation may reach other processes; by default, the subject's own bound",
    )
    parser.add_argument("--mark-lifetime", type=float, default=Promises.mark_lifetime, metavar="SECONDS")
    given = vars(parser.parse_args())
    staleness = given.pop("staleness")
    if staleness is None:
        staleness = SUBJECTS[given["subject"]].staleness
    promises = Promises(staleness=staleness, mark_lifetime=given.pop("mark_lifetime"))
    print(HEADING)
    result = run(Plan(**given, promises=promises), lambda sample: print(sample_line(sample), flush=True))
    print(*summary(result), "", *table(result), sep="\n")
    return 0 if result.passed else 1


if __name__ == "__main__":
    sys.exit(main())
