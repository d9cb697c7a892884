"""A Haystack search depends on one tag, which every update of an index ends.

All connections share the tag, since a router may send updates to one and searches to another.
"""

import functools
import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any

from django_resicache._core import extensions, patches
from django_resicache._core.load.exemption import exempt
from django_resicache._core.patches import Feature

STORE = "haystack"


def _following(search: Callable[..., Any]) -> Callable[..., Any]:
    from django_resicache._pages.inputs import counting, effects, outside_data
    from django_resicache._runtime.drivers import run

    @functools.wraps(search)
    def call(backend: Any, *args: Any, **kwargs: Any) -> Any:
        run(outside_data.depend_on(STORE, has_late_writes=True))
        with exempt():
            found = search(backend, *args, **kwargs)
        may_have_failed = backend.silently_fail and not (found and found.get("hits"))
        if may_have_failed and counting.counted_page():
            effects.note("service", "a search that found nothing, which may have failed silently")
        return found

    return call


def _ending(update: Callable[..., Any]) -> Callable[..., Any]:
    from django_resicache._pages.inputs import outside_data

    parameters = inspect.signature(update).parameters
    commits_by_default = parameters["commit"].default if "commit" in parameters else True

    @functools.wraps(update)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(parameters, args, strict=False)) | kwargs
        try:
            return update(*args, **kwargs)
        finally:  # One that fails may have written a part.
            outside_data.end(STORE, is_late=not given.get("commit", commits_by_default))

    return call


def _patching(get_backend: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A backend's class is patched when it is first used, since importing it needs its engine's client."""
    simple = import_module("haystack.backends.simple_backend").SimpleSearchBackend

    @functools.wraps(get_backend)
    def call(engine: Any) -> Any:
        backend = get_backend(engine)
        if not isinstance(backend, simple):  # That one has no index. It queries the database.
            for name in ("search", "more_like_this"):
                patches.wrap(Feature.OUTSIDE_DATA, type(backend), name, _following)
            for name in ("update", "remove", "clear"):
                patches.wrap(Feature.OUTSIDE_DATA, type(backend), name, _ending)
        return backend

    return call


def _install() -> None:
    from django.apps import apps

    if apps.is_installed("haystack"):
        patches.wrap(Feature.OUTSIDE_DATA, import_module("haystack.backends").BaseEngine, "get_backend", _patching)


extensions.on_ready.append(_install)
