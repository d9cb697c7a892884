"""django-constance's Redis backend is a tag, which `config_updated` ends. Its database backend needs nothing.

With `CachingRedisBackend`, what read a setting is stored again only after `CONSTANCE_REDIS_CACHE_TIMEOUT`, since a
process may show the old value until then.
"""

import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any

from django_resicache._core import extensions, patches
from django_resicache._core.load.exemption import exempt
from django_resicache._core.patches import Feature

STORE = "constance"


def _following(lag_s: float, read: Callable[..., Any]) -> Callable[..., Any]:
    from asgiref.sync import iscoroutinefunction

    from django_resicache._pages.inputs import outside_data
    from django_resicache._runtime.drivers import arun, run

    def call(*args: Any, **kwargs: Any) -> Any:
        run(outside_data.depend_on(STORE, lag_s))
        with exempt():
            return read(*args, **kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        await arun(outside_data.depend_on(STORE, lag_s))
        with exempt():
            return await read(*args, **kwargs)

    return functools.wraps(read)(acall if iscoroutinefunction(read) else call)


def _updated(**kwargs: object) -> None:
    from django_resicache._pages.inputs import outside_data

    outside_data.end(STORE)


def _install() -> None:
    from django.apps import apps
    from django.utils.module_loading import import_string

    if not apps.is_installed("constance"):
        return
    options, backends = import_module("constance.settings"), import_module("constance.backends.redisd")
    backend = import_string(options.BACKEND)
    if not issubclass(backend, backends.RedisBackend):
        return
    # The caching backend answers from a copy in the process, which another process's update doesn't reach.
    lag_s = options.REDIS_CACHE_TIMEOUT if issubclass(backend, backends.CachingRedisBackend) else 0
    for name in ("get", "mget", "aget", "amget"):
        if hasattr(backend, name):  # Older releases have no async methods.
            patches.wrap(Feature.OUTSIDE_DATA, backend, name, functools.partial(_following, lag_s))
    import_module("constance.signals").config_updated.connect(_updated)


extensions.on_ready.append(_install)
