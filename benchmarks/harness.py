"""What the benchmarks share: a server with each backend on it, a crowd of callers, a stopwatch and a table."""

import multiprocessing
import os
import platform
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version

import django
from django.conf import settings
from django.core.cache import caches
from django.core.management import call_command

from django_resicache._store.names import MARKER
from tests.neighbours import project
from tests.support.relay import Relay
from tests.support.servers import any_redis

BACKENDS = {"django-redis": "django_redis.cache.RedisCache", "django-resicache": "django_resicache.cache.ResiCache"}
PROCESSES, THREADS = 4, 16
PATIENCE = 60

# Forked children inherit the settings, and can be given closures.
forking = multiprocessing.get_context("fork")


def describe(server, *more_packages):
    names = ("Django", "django-redis", "redis", "hiredis", *more_packages)
    packages = ", ".join(f"{name} {version(name)}" for name in names)
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; "
        f"Redis {server.client.info()['redis_version']}; Python {platform.python_version()}, {packages}\n"
    )


def configure(aliases):
    dummy = {"BACKEND": "django.core.cache.backends.dummy.DummyCache"}
    settings.configure(CACHES={"default": dummy} | aliases, ALLOWED_HOSTS=["*"], SECRET_KEY="for benchmarks only")
    django.setup()


def configure_tracked_site(url, database, urlconf, more_middleware=(), **options):
    """A new project on SQLite, with `TRACK`."""
    options |= {"TRACK": "__all__"}
    settings.configure(
        CACHES={"default": {"BACKEND": BACKENDS["django-resicache"], "LOCATION": url, "OPTIONS": options}},
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database, "CONN_MAX_AGE": None}},
        INSTALLED_APPS=project.APPS,
        TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
        MIDDLEWARE=[*project.MIDDLEWARE, *more_middleware],
        ROOT_URLCONF=urlconf,
        ALLOWED_HOSTS=["*"],
        SECRET_KEY="for benchmarks only",
    )
    django.setup()
    call_command("migrate", verbosity=0)


@contextmanager
def site(backends=BACKENDS):
    """Django with an alias for each backend, on a new server. Gives the relay that `round_trips` needs."""
    with any_redis() as server, Relay(server.port) as relay:
        aliases = {}
        for name, backend in backends.items():
            aliases[name] = {"BACKEND": backend, "LOCATION": server.url, "KEY_PREFIX": name}
            aliases[f"{name} relayed"] = aliases[name] | {"LOCATION": relay.url}
        configure(aliases)
        describe(server)
        yield relay


def crowd(work, prepare=lambda: None, processes=PROCESSES, threads=THREADS):
    """Run `work` on every thread of every process, starting together once all have prepared. Gives the results."""
    start, results = forking.Barrier(processes * threads), forking.Queue()

    def caller():
        prepare()
        start.wait(PATIENCE)
        return work()

    def process():
        with ThreadPoolExecutor(threads) as pool:
            results.put([call.result() for call in [pool.submit(caller) for _ in range(threads)]])

    children = [forking.Process(target=process, daemon=True) for _ in range(processes)]
    for child in children:
        child.start()
    gathered = [result for _ in children for result in results.get(timeout=PATIENCE)]
    for child in children:
        child.join()
    return gathered


class SlowLoader:
    """Counts its calls across processes, and notes when the last one ended."""

    def __init__(self, seconds):
        self._seconds = seconds
        self.calls, self.ended = forking.Value("i", 0), forking.Value("d", 0)

    def __call__(self):
        with self.calls.get_lock():
            self.calls.value += 1
        time.sleep(self._seconds)
        self.ended.value = time.monotonic()
        return "loaded"


def round_trips(relay, name, call):
    """Of `call(cache)`, once its connection is open."""
    cache = caches[f"{name} relayed"]
    call(cache)
    with relay.recorded() as writes:
        call(cache)
    return len(writes)


def microseconds(calls, rounds=21, repeats=300):
    """Each call's median time. They take turns, so that a change in the machine's load hits them all."""
    samples = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples, strict=True):
            began = time.perf_counter()
            for _ in range(repeats):
                call()
            times.append((time.perf_counter() - began) / repeats * 1e6)
    return [statistics.median(times) for times in samples]


def sites_keys(client):
    """How many there are, without the cache's own records, such as its figures."""
    return client.dbsize() - sum(1 for _ in client.scan_iter(b"*" + MARKER + b"*", count=100_000))


def p99(samples):
    return statistics.quantiles(samples, n=100, method="inclusive")[-1]


def print_table(header, rows):
    """In Markdown."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print()
