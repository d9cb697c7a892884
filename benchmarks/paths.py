"""How far a reader must travel to follow a call: the package's files that it runs, and its switches between them.

A switch is a call or a return that goes from one of the package's files to another. With a path's number as the
argument, it prints that path's calls in order.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from django.conf import settings
from django.http import HttpResponse
from django.template import Context, Template
from django.test import Client
from django.urls import path

import django_resicache
from tests.support.servers import any_redis

from .harness import configure_tracked_site, describe, print_table

PACKAGE = f"{Path(django_resicache.__file__).parent}/"
urlpatterns = []


def visits(call):
    """The file and function of each stretch that `call` spends in one of the package's files."""
    stretches = []

    def note(frame, event, _):
        frame = frame.f_back if event == "return" else frame
        if event in ("call", "return") and frame and frame.f_code.co_filename.startswith(PACKAGE):
            file = frame.f_code.co_filename.removeprefix(PACKAGE)
            if not stretches or stretches[-1][0] != file:
                stretches.append((file, frame.f_code.co_name))

    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return stretches


def paths():
    """Gives each path's name and stretches. Every call is made a few times first, so that nothing is cold."""
    from django.contrib.auth.models import Group

    from django_resicache.decorators import cache_page

    group, template = Group.objects.create(name="editors"), Template("{{ group.name }}")

    def view(request):
        return HttpResponse(template.render(Context({"group": Group.objects.get(pk=group.pk)})))

    def get(client, url, outcome):
        assert outcome in client.get(url)["Cache-Status"]

    urlpatterns.extend([path("decorated/", cache_page(60)(view)), path("plain/", view)])
    decorated, whole_site = Client(), Client()
    for _ in range(4):
        decorated.get("/decorated/")
    yield "A `cache_page` hit", visits(lambda: get(decorated, "/decorated/", "hit"))

    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django_resicache.middleware.PageCacheMiddleware"]
    for number in range(4):
        whole_site.get("/plain/")
        whole_site.get("/plain/")
        group.name = f"editors {number}"  # After a save that changes nothing, the page is only checked again.
        group.save()
    yield "A miss under the middleware", visits(lambda: get(whole_site, "/plain/", "miss"))
    yield "A tracked `save()`", visits(group.save)


def main(shown=None):
    with any_redis() as server, tempfile.TemporaryDirectory() as folder:
        configure_tracked_site(server.url, f"{folder}/site.sqlite3", __name__, FALLBACK_AFTER=10)
        describe(server)
        found = list(paths())
    rows = [[name, len({file for file, _ in stretches}), len(stretches) - 1] for name, stretches in found]
    print_table(["Path", "Files", "Switches"], rows)
    if shown:
        _, stretches = found[int(shown) - 1]
        print(*(f"{file} {function}" for file, function in stretches), sep="\n")
        print(Counter(file for file, _ in stretches).most_common())


if __name__ == "__main__":
    main(*sys.argv[1:])
