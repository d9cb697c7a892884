"""The same shop on django-redis, which the demo runs for comparison."""

from .settings import *  # noqa: F403
from .settings import CACHES, MIDDLEWARE

CACHES["default"] |= {"BACKEND": "django_redis.cache.RedisCache", "KEY_PREFIX": "plain", "OPTIONS": {}}
MIDDLEWARE.remove("django_resicache.middleware.PageCacheMiddleware")
RESICACHE_PAGES = {}
