"""The ways to cache a site. Each takes its settings and Redis's URL, and gives the settings to change."""

from django.http import HttpResponse
from django.urls import re_path

urlpatterns = [re_path("", lambda request: HttpResponse())]


def no_cache(settings, redis_url):
    """What Wagtail and sorl-thumbnail cache for themselves stays in the process, which is Django's default."""
    return {}


def empty_view(settings, redis_url):
    """The floor for a page cache that lets the site's middleware run."""
    return {"ROOT_URLCONF": __name__}


def pages(settings, redis_url, **options):
    cache = {"BACKEND": "django_resicache.cache.ResiCache", "LOCATION": redis_url}
    return {
        "CACHES": {"default": cache | {"OPTIONS": {"TRACK": "__all__", **options}}},
        "INSTALLED_APPS": [*settings["INSTALLED_APPS"], "django_resicache"],
        "MIDDLEWARE": [*settings["MIDDLEWARE"], "django_resicache.middleware.PageCacheMiddleware"],
    }


def pages_and_queries(settings, redis_url):
    return pages(settings, redis_url, QUERIES="__all__")
