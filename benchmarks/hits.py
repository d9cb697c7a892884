"""The CPU of a hit under `PageCacheMiddleware`, as a ratio to that of an empty view on the same site without it.

Each site has a process of its own, since the middleware's patches last for good. They take turns.
"""

import io
import time

from django.http import HttpResponse
from django.template import RequestContext, Template
from django.urls import path

from tests.support.servers import eventually

from . import never_stored
from .harness import print_table

ROUNDS, REQUESTS = 21, 100
PAGES = {"list": "A list of 50 rows", "greeting": "That list, for a guest, where the page reads the user"}


def set_up(url, database, more_middleware):
    never_stored.set_up(url, database, more_middleware)
    from django.contrib.auth.models import Group

    template = Template(never_stored.LIST)

    def listing(request):
        return HttpResponse(template.render(RequestContext(request, {"groups": Group.objects.all()})))

    def greeting(request):
        return HttpResponse("Hello") if request.user.is_authenticated else listing(request)

    views = {"empty": lambda request: HttpResponse(), "list": listing, "greeting": greeting}
    never_stored.urlpatterns[:0] = [path(f"page/{name}", view) for name, view in views.items()]


def get(name):
    environ = {"REQUEST_METHOD": "GET", "PATH_INFO": f"/page/{name}", "HTTP_HOST": "example.com"}
    response = never_stored.handlers[0](environ | {"wsgi.url_scheme": "http", "wsgi.input": io.BytesIO()}, lambda *_: 0)
    response.close()
    return response


def cpu_seconds(name):
    """For one request."""
    if name != "empty":
        eventually(lambda: "; hit" in get(name)["Cache-Status"], what="the page is stored")
    began = time.process_time()
    for _ in range(REQUESTS):
        response = get(name)
    spent = time.process_time() - began
    assert response.status_code == 200
    assert name == "empty" or "; hit" in response["Cache-Status"]
    return spent / REQUESTS


def row(name, plain, ours):
    turns = [
        (plain.submit(cpu_seconds, "empty").result(), ours.submit(cpu_seconds, name).result()) for _ in range(ROUNDS)
    ]
    return [PAGES[name], *never_stored.compared(turns)]


def main():
    with never_stored.two_sites(set_up) as (plain, ours):
        rows = [row(name, plain, ours) for name in PAGES]
    print_table(["CPU for a request", "An empty view", "A hit", "Ratio"], rows)


if __name__ == "__main__":
    main()
