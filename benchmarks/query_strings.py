"""A process's memory while one view is asked for 50,000 different query strings."""

import gc
import resource
import sys

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.template import engines
from django.urls import path

from tests.neighbours.project import APPS, MIDDLEWARE, templates
from tests.support.servers import any_redis

from .harness import describe, print_table
from .real_sites import contenders, traffic

REQUESTS, ROWS = 50_000, 5
PEAK_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024

urlpatterns = [path("", lambda request: HttpResponse(engines["django"].from_string("Tea").render()))]


def main():
    with any_redis() as redis:
        plain = {"INSTALLED_APPS": [app for app in APPS if app != "django_resicache"], "MIDDLEWARE": MIDDLEWARE}
        settings.configure(
            ALLOWED_HOSTS=["*"],
            CACHE_MIDDLEWARE_SECONDS=86_400,
            ROOT_URLCONF=__name__,
            SECRET_KEY="for benchmarks only",
            TEMPLATES=templates(),
            **contenders.pages(plain, redis.url),
        )
        application = get_wsgi_application()
        describe(redis)

        def status(url, number):
            response = application(traffic.guest(url, number), lambda status, headers: None)
            response.close()
            return response["Cache-Status"]

        def store(url, number):
            status(url, number)  # A page is stored at its second render.
            assert "stored" in status(url, number)

        def rows():
            for number in range(1, REQUESTS + 1):
                store(f"/?q={number}", number)
                if number % (REQUESTS // ROWS) == 0:
                    gc.collect()
                    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * PEAK_UNIT_BYTES / 1e6
                    plain_page = "a hit" if "; hit" in status("/", 0) else "a miss"
                    yield [f"{number:,}", f"{peak_mb:.1f} MB", f"{sys.getallocatedblocks():,}", plain_page]

        store("/", 0)
        print_table(["Query strings", "Peak memory", "Python's live blocks", "The page without one"], rows())


if __name__ == "__main__":
    main()
