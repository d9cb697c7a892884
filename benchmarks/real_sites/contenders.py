"""The ways to cache a site. Each takes its settings and Redis's URL, and gives the settings to change."""

from django.http import HttpResponse
from django.urls import re_path

TIMEOUT_S = 600  # Nothing expires during a run.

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
    """It may share a Redis with `pages`, and must not get hits on what that one has just rendered."""
    return pages(settings, redis_url, QUERIES="__all__") | {"CACHE_MIDDLEWARE_KEY_PREFIX": "with queries"}


def _django_redis(redis_url):
    return {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": redis_url, "TIMEOUT": TIMEOUT_S}}


def cachalot(settings, redis_url):
    return {"CACHES": _django_redis(redis_url), "INSTALLED_APPS": [*settings["INSTALLED_APPS"], "cachalot"]}


def cacheops(settings, redis_url):
    """Every read of every model. Its manual's objection to that is the table of migrations, which we don't have."""
    return {
        "CACHEOPS": {"*.*": {"ops": "all", "timeout": TIMEOUT_S}},
        "CACHEOPS_REDIS": redis_url,
        "INSTALLED_APPS": [*settings["INSTALLED_APPS"], "cacheops"],
    }


def wagtail_cache(settings, redis_url):
    """`magazine.wagtail_hooks` empties it after each edit."""
    first, last = "wagtailcache.cache.UpdateCacheMiddleware", "wagtailcache.cache.FetchFromCacheMiddleware"
    return {
        "CACHES": _django_redis(redis_url),
        "INSTALLED_APPS": [*settings["INSTALLED_APPS"], "wagtailcache"],
        "MIDDLEWARE": [first, *settings["MIDDLEWARE"], last],
    }
