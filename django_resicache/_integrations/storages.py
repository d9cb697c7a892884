"""A URL that django-storages has signed ends whatever holds it at half of its life, so a visitor can still follow it.

The life is read from the URL, since a storage's settings, a call's arguments and a subclass may each decide it.
"""

import functools
import time
from collections.abc import Callable
from datetime import datetime
from importlib import import_module
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from django_resicache._core import extensions, patches
from django_resicache._core.load.scope import running_scopes
from django_resicache._core.patches import Feature


def _life_s(url: str) -> float | None:
    """How long a URL that has just been made will work. None if it doesn't say."""
    try:
        query = dict(parse_qsl(urlsplit(url).query))
        if seconds := query.get("X-Amz-Expires") or query.get("X-Goog-Expires"):
            return int(seconds)
        if "Signature" in query and "Expires" in query:  # CloudFront, and the older signatures of S3 and Google.
            return int(query["Expires"]) - time.time()
        if "sig" in query and "se" in query:  # Azure.
            return datetime.fromisoformat(query["se"].replace("Z", "+00:00")).timestamp() - time.time()
    except ValueError:  # The site's own parameter of the same name.
        pass
    return None


def _end_loads(signed_at: float, life_s: float) -> None:
    for scope in running_scopes():
        scope.deadline.end_in(signed_at + life_s / 2 - time.monotonic(), "a signed URL")


def _bounding(make_url: Callable[..., Any]) -> Callable[..., Any]:
    from django_resicache._dependencies import earlier

    @functools.wraps(make_url)
    def url(*args: Any, **kwargs: Any) -> Any:
        made = make_url(*args, **kwargs)
        may_be_kept = running_scopes() or earlier.current.get()
        if may_be_kept and isinstance(made, str) and (life_s := _life_s(made)) is not None:
            _end_loads(time.monotonic(), life_s)
            earlier.note(_end_loads, int(life_s))  # Whole seconds, so that many URLs make few notes.
        return made

    return url


def _patch(storage_class: type[object]) -> None:
    if "url" in vars(storage_class):
        patches.wrap(Feature.SIGNED_URLS, storage_class, "url", _bounding)
    for subclass in storage_class.__subclasses__():
        _patch(subclass)


def _install() -> None:
    """Each backend imports its cloud's client, so it is patched only once the site has imported it."""
    try:
        base: Any = import_module("storages.base").BaseStorage
    except (ImportError, AttributeError):  # `storages` is a module of the site's own.
        return

    def init_subclass(subclass: type, /, **kwargs: object) -> None:
        super(base, subclass).__init_subclass__(**kwargs)
        _patch(subclass)

    patches.replace(Feature.SIGNED_URLS, base, "__init_subclass__", classmethod(init_subclass))
    _patch(base)


extensions.on_ready.append(_install)
