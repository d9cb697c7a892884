"""Our `cache_page` and `@cached`, beside Django's own tools on django-redis. README.md has the method."""

from functools import partial

from django.core.cache import caches
from django.http import HttpResponse
from django.test import RequestFactory
from django.views.decorators.cache import cache_page as djangos_cache_page

from django_resicache.decorators import cache_page, cached

from .harness import BACKENDS, SlowLoader, crowd, microseconds, print_table, round_trips, site
from .stampede import HOT_TIMEOUT, LOAD, connect, keep_asking

THEIRS, OURS = BACKENDS
BODY = "<p>A line of a page.</p>\n" * 400  # 10 KB.


def page(name, timeout, render):
    decorator = cache_page if name.startswith(OURS) else djangos_cache_page
    return decorator(timeout, cache=name)(lambda request: HttpResponse(render()))


def cold_page(name):
    loader = SlowLoader(LOAD)
    view = page(name, 60, loader)
    crowd(lambda: view(RequestFactory().get("/cold/")).status_code, partial(connect, name))
    return [loader.calls.value]


def hot_page(name):
    loader, factory = SlowLoader(LOAD), RequestFactory()
    view = page(name, HOT_TIMEOUT, loader)
    return keep_asking(name, loader, lambda: view(factory.get("/hot/")))


def hot_function(name):
    loader = SlowLoader(LOAD)
    if name == THEIRS:
        return keep_asking(name, loader, lambda: caches[name].get_or_set("hot", loader, HOT_TIMEOUT))
    function = cached(HOT_TIMEOUT, cache=name, name="hot", early_expiration="background")(loader)
    return keep_asking(name, loader, function)


SCENARIOS = {
    cold_page: "cold page: renders",
    hot_page: "hot page: renders and stalled requests",
    hot_function: 'hot function, `"background"`: loads and stalled calls',
}


def hit(name):
    view = page(name, 300, lambda: BODY)  # First, since only a request that is built afterwards is watched.
    # Built once, so that the time is the decorator's and not the request factory's.
    call = partial(view, RequestFactory().get("/fresh/"))
    call()
    return call


def page_hits(relay):
    relayed = {name: hit(f"{name} relayed") for name in BACKENDS}
    yield [
        "page hit: round trips",
        *(round_trips(relay, name, lambda _, call=relayed[name]: call()) for name in relayed),
    ]
    times = microseconds([hit(name) for name in BACKENDS])
    yield ["page hit: time", *(f"{each:.0f} µs ({each / times[0]:.2f})" for each in times)]


def main():
    with site() as relay:
        rows = [[label, *scenario(THEIRS), *scenario(OURS)] for scenario, label in SCENARIOS.items()]
        print_table(["", "Django on django-redis", OURS], [*rows, *page_hits(relay)])


if __name__ == "__main__":
    main()
