"""Finding the aliases that run this backend."""

from django.conf import settings
from django.core.cache import caches
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from ._runtime.calls import Calls
from .cache import ResiCache


def ours() -> list[str]:
    def is_ours(backend: str) -> bool:
        try:
            return issubclass(import_string(backend), ResiCache)
        except (ImportError, TypeError):
            return False

    return [alias for alias, entry in settings.CACHES.items() if is_ours(entry.get("BACKEND", ""))]


def calls_of(alias: str) -> Calls:
    cache = caches[alias]
    if not isinstance(cache, ResiCache):
        raise ImproperlyConfigured(f'CACHES["{alias}"]: BACKEND must be "django_resicache.cache.ResiCache" for this.')
    return cache._calls
