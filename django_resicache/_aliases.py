"""Finding the aliases that run this backend."""

import functools

from django.conf import settings
from django.core.cache import caches
from django.core.cache.backends.dummy import DummyCache
from django.core.cache.backends.locmem import LocMemCache
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from ._backend.engine import Engine
from ._core.events import logger
from .cache import ResiCache


def ours() -> list[str]:
    def is_ours(backend: str) -> bool:
        try:
            return issubclass(import_string(backend), ResiCache)
        except (ImportError, TypeError):
            return False

    return [alias for alias, entry in settings.CACHES.items() if is_ours(entry.get("BACKEND", ""))]


def engine_of(alias: str) -> Engine:
    return _required(alias, caches[alias])._engine


def engine_for_feature(alias: str) -> Engine | None:
    """The engine for a decorator or a manager. None for Django's stand-ins, on which those cache nothing.

    Test settings often have one, and neither can honour an invalidation from another process.
    """
    cache = caches[alias]
    if isinstance(cache, ResiCache):
        return cache._engine
    if isinstance(cache, LocMemCache):
        _warn_once(alias)
    return None if isinstance(cache, DummyCache | LocMemCache) else _required(alias, cache)._engine


@functools.cache
def _warn_once(alias: str) -> None:
    logger.warning(
        'CACHES["%s"] is a LocMemCache, so django-resicache\'s decorators and managers cache nothing.', alias
    )


def _required(alias: str, cache: object) -> ResiCache:
    if not isinstance(cache, ResiCache):
        raise ImproperlyConfigured(f'CACHES["{alias}"]: BACKEND must be "django_resicache.cache.ResiCache" for this.')
    return cache
