"""`make demo`: starts Redis, a Celery worker and the shop, shows what the cache does, and stops them again."""

import argparse
import json
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from redis import Redis

from .servers import HOST, eventually, free_port, is_listening, temporary_redis

BURST = 32
VIEWS = SCANNED = 50
PATIENCE = 60  # Seconds for a process to start, on a busy machine.
DUE_BELOW = 8.9  # A timeout of 20 s, less the most jitter, has an early window of 9 s.
VISITS = {  # How often `--stay` asks for each.
    "/": 30,
    "/products/{slug}/": 25,
    "/products/{slug}/details/": 5,
    "/bestsellers/{category}/": 10,
    "/reports/{category}/": 5,
    "/api/products/{slug}/": 20,
    "/api/products/2/viewed/": 5,
}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class Stage:
    """Starts the shop's processes, and stops them when `stack` closes."""

    def __init__(self, stack):
        self._stack = stack
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="resicache-demo-")))
        self.redis_url = stack.enter_context(temporary_redis())
        self._redis = stack.enter_context(Redis.from_url(self.redis_url, protocol=2))
        self._environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": "config.settings",
            "SHOP_REDIS_URL": self.redis_url,
            "SHOP_FALLBACK_AFTER": "5",
            "SHOP_DATABASE": str(self._folder / "db.sqlite3"),
            # Celery prefers these to the settings, and the caller's may name a real broker.
            **dict.fromkeys(("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"), self.redis_url),
            "CELERY_RESULT_BACKEND": "",
        }

    def _options(self, **environment):
        return {"cwd": Path(__file__).parent, "env": self._environment | environment, "stdin": subprocess.DEVNULL}

    def manage(self, *arguments, stdout=None):
        subprocess.run([sys.executable, "manage.py", *arguments], check=True, stdout=stdout, **self._options())

    def start(self, name, command, **environment):
        log = self._folder / f"{name}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, "-u", *command.split()], stdout=file, stderr=file, **self._options(**environment)
            )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return Service(name, process, log)

    def ttl(self, category):
        return self._redis.pttl(f"shop:1:report:{category}") / 1000

    def stored_views(self, pk):
        with closing(sqlite3.connect(self._environment["SHOP_DATABASE"])) as database:
            return database.execute("SELECT views FROM shop_product WHERE id = ?", [pk]).fetchone()[0]


class Service:
    def __init__(self, name, process, log):
        self.name, self.process, self._log = name, process, log

    def times_logged(self, text):
        return self._log.read_text().count(text)

    def wait_for(self, condition, what):
        def holds():
            if self.process.poll() is not None:
                sys.exit(f"{self.name} has ended:\n{self._log.read_text()}")
            return condition()

        eventually(holds, PATIENCE, f"{self.name} {what}")

    def wait_for_log(self, text):
        self.wait_for(lambda: self.times_logged(text), f"logs {text}")


class UnexpectedStatus(Exception):
    pass


class Reply(NamedTuple):
    body: str
    ms: float
    cache_status: str | None
    queries: int


class Shop:
    def __init__(self, stage, name, **environment):
        self._port = free_port()
        self.url = f"http://{HOST}:{self._port}"
        self.service = stage.start(name, f"manage.py runserver --noreload {HOST}:{self._port}", **environment)

    def listens(self):
        return is_listening(self._port)

    def request(self, path, method="GET", barrier=None, form=None, status=200):
        with closing(HTTPConnection(HOST, self._port, timeout=PATIENCE)) as connection:
            connection.connect()
            if barrier:
                barrier.wait(PATIENCE)
            began = time.monotonic()
            connection.request(method, path, form, FORM if form else {})
            response = connection.getresponse()
            if response.status != status:
                raise UnexpectedStatus(f"{method} {path} gave {response.status}")
            body, ms = response.read().decode(), (time.monotonic() - began) * 1000
            return Reply(body, ms, response.getheader("Cache-Status"), int(response.getheader("X-Queries", 0)))

    def builds(self, category):
        return self.service.times_logged(f"Building the {category} report")

    def tasks_published(self):
        return json.loads(self.request("/counters/").body)["task_published"]


def show_burst(shops):
    print(f"\n1. {BURST} requests at once for a report that is not cached")
    for shop in shops:
        barrier = threading.Barrier(BURST)
        with ThreadPoolExecutor(BURST) as pool:
            calls = [pool.submit(shop.request, "/reports/tea/", barrier=barrier) for _ in range(BURST)]
        slowest = max(call.result().ms for call in calls)
        print(f"   {shop.service.name:<17} loader calls: {shop.builds('tea'):<3} slowest request: {slowest:.0f} ms")


def show_shortening(stage, shop, worker):
    print("\n2. A request in the early window has the worker shorten the TTL")
    print(f"   TTL {stage.ttl('tea'):4.1f} s  waiting for the window")
    eventually(lambda: stage.ttl("tea") < DUE_BELOW, PATIENCE)
    ttl, took = stage.ttl("tea"), shop.request("/reports/tea/").ms
    print(f"   TTL {ttl:4.1f} s  a request gets the cached report in {took:.0f} ms, and a task is published")
    worker.wait_for_log("'shortened'")
    print(f"   TTL {stage.ttl('tea'):4.1f} s  the task answered 'shortened'")
    shop.request("/reports/tea/")
    print(f"   TTL {stage.ttl('tea'):4.1f} s  the next request reloaded it; loader calls so far: {shop.builds('tea')}")


def show_refusal(stage, shop, worker):
    print("\n3. A task that is overtaken by a write changes nothing")
    eventually(lambda: stage.ttl("coffee") < DUE_BELOW, PATIENCE)
    worker.process.send_signal(signal.SIGSTOP)
    published = shop.tasks_published()
    shop.request("/reports/coffee/")
    shop.service.wait_for(lambda: shop.tasks_published() > published, "publishes the task")
    print(f"   TTL {stage.ttl('coffee'):4.1f} s  a task is published while the worker is paused")
    shop.request("/reports/coffee/rebuild/", "POST")
    print(f"   TTL {stage.ttl('coffee'):4.1f} s  cache.set() overwrites the report with an equal value")
    worker.process.send_signal(signal.SIGCONT)
    worker.wait_for_log("'superseded'")
    print(f"   TTL {stage.ttl('coffee'):4.1f} s  the worker resumed, and the task answered 'superseded'")


def show_pages(shop):
    print("\n4. Cached pages, a cached function, and a new price that shows in them all")

    shop.request("/")
    print("   the middleware stores a page at its second equal render, and / has had its first")

    def get(path):
        reply = shop.request(path)
        price = re.search(r"Sencha.*?(\d+\.\d\d)", reply.body)[1]
        print(f"   GET {path:<19} Sencha costs {price} {reply.ms:4.0f} ms  {reply.cache_status or ''}".rstrip())

    paths = "/", "/?utm_source=mail", *["/products/sencha/"] * 2, *["/bestsellers/tea/"] * 2
    for path in paths:
        get(path)
    shop.request("/products/assam/")
    shop.request("/products/sencha/price/", "POST", form="price=9.75")
    print("   POST a new price: the view only calls save(), and TRACK does the rest")
    for path in paths[::2]:
        get(path)
    print(f"   another product's page is still cached: {shop.request('/products/assam/').cache_status}")


def show_background(shop):
    print("\n5. A hot function is reloaded in the background")
    times = []

    def reloaded():
        times.append(shop.request("/bestsellers/tea/").ms)
        return shop.service.times_logged("Ranking tea on thread") > before

    before = shop.service.times_logged("Ranking tea on thread")
    shop.service.wait_for(reloaded, "reloads the bestsellers")
    print(f"   the slowest of {len(times)} requests took {max(times):.0f} ms, though a load takes 500 ms")
    in_requests = shop.service.times_logged("(process_request_thread)")
    print(f"   loads in a request: {in_requests}, on the pool: {before + 1 - in_requests}")


def show_models(stage, shop):
    print("\n6. Product's CachedManager")

    def get(what):
        reply = shop.request("/api/products/2/")
        product = json.loads(reply.body)
        print(f"   {what:<42} price {product['price']}  views {product['views']:<3} queries: {reply.queries}")

    shop.request("/api/categories/tea/discount/", "POST")
    get("cache-aside: the first read after update()")
    get("cache-aside: the second read")
    shop.request("/products/assam/price/", "POST", form="price=6.40")
    get("write-through: the first read after a save")
    queries = sum(shop.request("/api/products/2/viewed/", "POST").queries for _ in range(VIEWS))
    print(f"   write-behind: {VIEWS} views took {queries} queries, and the database has {stage.stored_views(2)}")
    get("write-behind: a read before the flush")
    print("   `manage.py resicache flush`: ", end="", flush=True)
    stage.manage("resicache", "flush")
    print(f"   write-behind: the database now has {stage.stored_views(2)}")
    get("write-behind: a read after the flush")

    def scan(first):
        return sum(shop.request(f"/api/products/{first + n}/", status=404).queries for n in range(SCANNED))

    print(f"   no Bloom filter yet: {SCANNED} ids that don't exist took {scan(1000)} queries")
    stage.manage("resicache", "bloom", "rebuild")
    print(f"   with the Bloom filter: {SCANNED} more took {scan(2000)} queries")


def show_entry(stage, shop):
    print("\n7. `manage.py resicache inspect report:tea`")
    shop.request("/reports/tea/")
    stage.manage("resicache", "inspect", "report:tea")


def tour(stage, shop, worker):
    plain = Shop(stage, "django-redis", DJANGO_SETTINGS_MODULE="config.django_redis_settings")
    plain.service.wait_for(plain.listens, "listens")
    show_burst([plain, shop])
    time.sleep(2)  # So that the second report's window opens after the first one's.
    shop.request("/reports/coffee/")
    show_shortening(stage, shop, worker)
    show_refusal(stage, shop, worker)
    show_pages(shop)
    show_background(shop)
    show_models(stage, shop)
    show_entry(stage, shop)
    print("\nTo try the shop and its dashboard in a browser, run: make demo ARGS=--stay")


def stay(stage, shop):
    """Send made-up visitors until the user stops the demo."""
    stage.manage("resicache", "bloom", "rebuild", stdout=subprocess.DEVNULL)
    stage.start("flusher", "manage.py resicache flush --every 5")
    print(f"\n1. Open the shop: {shop.url}/")
    print("2. In another tab, log in with this link, which works once: ", end="", flush=True)
    stage.manage(
        "shell", "--verbosity=0", "--command", f"from shop import login_links; print({shop.url!r} + login_links.new())"
    )
    print("3. Change a price there, and press Save. Reload the shop: it is cached, and yet it has the new price.")
    print(f"4. See what the cache did: {shop.url}/admin/django_resicache/dashboard/")
    print("\nMade-up visitors keep coming. Stop with Ctrl-C.")
    paths, weights = zip(*VISITS.items(), strict=True)
    with suppress(KeyboardInterrupt):
        while True:
            slug, category = random.choice(("sencha", "assam", "decaf", "espresso")), random.choice(("tea", "coffee"))
            path = random.choices(paths, weights)[0].format(slug=slug, category=category)
            with suppress(UnexpectedStatus):  # The user may have deleted or renamed the product.
                shop.request(path, "POST" if path.endswith("/viewed/") else "GET")
            time.sleep(random.uniform(0, 0.1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--stay", action="store_true", help="skip the tour, and keep the shop up, with made-up visitors"
    )
    stays = parser.parse_args().stay
    began = time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with ExitStack() as stack:
        print("Starting Redis, a Celery worker, and the shop")
        stage = Stage(stack)
        worker = stage.start("worker", "-m celery -A config worker -P solo -l INFO --without-mingle --without-gossip")
        stage.manage("migrate", "--verbosity=0")
        stage.manage("loaddata", "products", "--verbosity=0")
        shop = Shop(stage, "django-resicache")
        shop.service.wait_for(shop.listens, "listens")
        worker.wait_for_log("ready.")
        if stays:
            stay(stage, shop)
        else:
            tour(stage, shop, worker)
    print(f"\nStopped everything, after {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
