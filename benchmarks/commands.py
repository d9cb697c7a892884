"""Peak memory of the command's long scans: `python -m benchmarks.commands`. It should not grow with the keys."""

import os
import resource
import sys
import time

import django
from django.conf import settings
from django.core.cache import cache
from django.core.management import call_command

from tests.support.servers import any_redis

from .harness import BACKENDS, describe, forking, print_table, sites_keys

SIZES = (100_000, 1_000_000)
BATCH = 50_000
COPY = "local v = redis.call('GET', KEYS[1]) for n = ARGV[1], ARGV[2] do redis.call('SET', ':1:item:' .. n, v) end"


def fill(server, count):
    cache.set("item:1", "x" * 50, None)
    for first in range(1, count, BATCH):
        server.client.eval(COPY, 1, ":1:item:1", first, first + BATCH - 1)
    assert sites_keys(server.client) == count


def start(*arguments):
    """In a process of its own. Gives a function that waits for its peak memory and time."""
    results, sender = forking.Pipe(duplex=False)

    def work():
        began = time.monotonic()
        with open(os.devnull, "w") as nowhere:
            call_command("resicache", *arguments, stdout=nowhere)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        sender.send(f"{peak:.1f} MiB, {time.monotonic() - began:.1f} s")

    forking.Process(target=work).start()
    sender.close()
    return results.recv


def main():
    with any_redis() as server:
        alias = {"BACKEND": BACKENDS["django-resicache"], "LOCATION": server.url, "OPTIONS": {"STATS": False}}
        settings.configure(CACHES={"default": alias}, INSTALLED_APPS=["django_resicache"])
        django.setup()
        describe(server)
        rows = []
        for count in SIZES:
            fill(server, count)
            readers = [start("keys", "--json"), start("top")]  # Together, to save time.
            rows.append([f"{count:,}", *(wait() for wait in readers), start("purge", "--pattern", "*", "--noinput")()])
            assert sites_keys(server.client) == 0
        print_table(["Keys", "`keys --json`", "`top`", "`purge --pattern`"], rows)


if __name__ == "__main__":
    main()
