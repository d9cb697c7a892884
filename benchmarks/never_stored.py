"""What `PageCacheMiddleware` costs a view that is never stored, as a ratio of CPU to the same site without it.

Each site has a process of its own, since the middleware's patches last for good. They take turns.
"""

import io
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse, JsonResponse
from django.template import RequestContext, Template
from django.urls import path
from django.views.decorators.cache import never_cache

from tests.support.servers import any_redis

from .harness import configure_tracked_site, describe, print_table

ROUNDS, REQUESTS = 21, 40
VIEWS = {
    "small": "A small `never_cache` view",
    "health": "A small view with no template",
    "list": "A `never_cache` list of 50 rows",
    "cookie": "That list, setting a cookie instead",
}
LIST = "{% for group in groups %}<li><a href='{% url 'small' %}?{{ group.pk }}'>{{ group.name|title }}</a>{% endfor %}"
urlpatterns = []
handlers = []


def set_up(url, database, more_middleware):
    configure_tracked_site(url, database, __name__, more_middleware)
    from django.contrib.auth.models import Group

    Group.objects.bulk_create(Group(name=f"group {number}") for number in range(50))
    template = Template(LIST)

    def listing(request):
        return HttpResponse(template.render(RequestContext(request, {"groups": Group.objects.all()})))

    def with_cookie(request):
        response = listing(request)
        response.set_cookie("seen", "1")
        return response

    views = never_cache(lambda request: HttpResponse("ok")), lambda request: JsonResponse({}), never_cache(listing)
    urlpatterns.extend(path(name, view, name=name) for name, view in zip(VIEWS, (*views, with_cookie), strict=True))
    handlers.append(WSGIHandler())


def cpu_seconds(name):
    """For one request."""
    environ = {"REQUEST_METHOD": "GET", "PATH_INFO": f"/{name}", "HTTP_HOST": "example.com", "wsgi.url_scheme": "http"}
    began = time.process_time()
    for _ in range(REQUESTS):
        response = handlers[0](environ | {"wsgi.input": io.BytesIO()}, lambda *args: None)
        response.close()
    spent = time.process_time() - began
    assert response.status_code == 200
    assert "; hit" not in response.get("Cache-Status", "")
    return spent / REQUESTS


def compared(turns):
    """The cells of a row: both times, and their ratio. Each turn is two times."""
    plain, ours = (statistics.median(samples) * 1e6 for samples in zip(*turns, strict=True))
    ratio = statistics.median(second / first for first, second in turns)
    return [f"{plain:.0f} µs", f"{ours:.0f} µs", f"{ratio:.2f}"]


@contextmanager
def two_sites(set_up_site):
    """Gives a process whose site lacks the middleware, and one whose site has it."""
    spawning = multiprocessing.get_context("spawn")
    middleware = ["django_resicache.middleware.PageCacheMiddleware"]
    with (
        any_redis() as server,
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawning) as plain,
        ProcessPoolExecutor(1, spawning) as ours,
    ):
        describe(server)
        plain.submit(set_up_site, server.url, f"{folder}/plain", []).result()
        ours.submit(set_up_site, server.url, f"{folder}/ours", middleware).result()
        yield plain, ours


def row(name, processes):
    turns = [[process.submit(cpu_seconds, name).result() for process in processes] for _ in range(ROUNDS)]
    return [VIEWS[name], *compared(turns)]


def main():
    with two_sites(set_up) as processes:
        rows = [row(name, processes) for name in VIEWS]
    print_table(["CPU for a request", "Without the middleware", "With it", "Ratio"], rows)


if __name__ == "__main__":
    main()
