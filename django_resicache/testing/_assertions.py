"""Assertions that a site's pages are cached, and that what is cached is right."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.test import AsyncClient, Client
from django.test.signals import setting_changed

from django_resicache import _aliases
from django_resicache._core.load.verifier import Verifier
from django_resicache._core.steps import Either, Steps
from django_resicache._ops.operations import explain, figures, visits
from django_resicache._pages.http import status
from django_resicache._pages.http.status import Miss
from django_resicache._runtime.drivers import arun, run
from django_resicache._runtime.process import Runtime

__unittest = __tracebackhide__ = True  # A failure points at the test's own line.


@contextmanager
def assert_fresh() -> Iterator[None]:
    """Every hit in the block is loaded again and compared. At its end, it fails if any had changed.

    Warm the cache, change the data, and then make the requests or calls in this block.
    """
    if not _aliases.ours():
        raise LookupError('No entry in CACHES has the BACKEND "django_resicache.cache.ResiCache".')
    changes: list[str] = []
    with _verifying(Verifier(1, changes=changes)):
        yield
    if changes:
        lines = "".join(f"\n  {change}" for change in Counter(changes))
        raise AssertionError(f"Cached values had changed, although nothing invalidated them:{lines}")


def assert_hit(client: Client, url: str, *, warm: bool = True, **kwargs: Any) -> Any:
    """Get a URL, and give the response. Unless it came from the page cache, fail with the reason and its remedy.

    Args:
        client: Django's test client, or a subclass.
        url: As for `client.get`.
        warm: Allow up to four misses first. With False, the page must be stored already, which under the middleware
            takes two requests.
        kwargs: More arguments for `client.get`.
    """
    if isinstance(client, AsyncClient):
        raise TypeError("With an AsyncClient, use: await aassert_hit(client, url)")
    return run(_get_hit(client, url, warm, kwargs))


async def aassert_hit(client: AsyncClient, url: str, *, warm: bool = True, **kwargs: Any) -> Any:
    """As `assert_hit`, for an `AsyncClient`."""
    if isinstance(client, Client):
        raise TypeError("With a Client, use: assert_hit(client, url)")
    return await arun(_get_hit(client, url, warm, kwargs))


def _get_hit(client: Any, url: str, warm: bool, kwargs: dict[str, Any]) -> Steps[Any]:
    with _verifying(None):  # A hit that is verified is rendered, and so is a miss.
        for _ in range(1 + visits.MOST_RENDERS if warm else 1):
            with status.listening() as misses:
                response = yield Either(*[lambda: client.get(url, **kwargs)] * 2)
            miss = visits.deciding(misses)
            if miss is None and "resicache; hit" in response.get("Cache-Status", ""):
                return response
    raise AssertionError(f"{url} answered {response.status_code}, and not from the cache: {_why(miss, warm)}")


def _why(miss: Miss | None, was_warmed: bool) -> str:
    if miss and not miss.reason:
        if was_warmed:
            return f"{miss.name} is stored, but each request needs another copy, or invalidates the last."
        return f"{miss.name} had no valid copy for this request. It is stored now."
    refusal = figures.refusal(miss.reason) if miss and miss.reason else explain.NOT_COVERED
    return f"{miss.name if miss else 'it'} {refusal.text}. {refusal.remedy}".strip()


@contextmanager
def _verifying(verifier: Verifier | None) -> Iterator[None]:
    """On all of our aliases, even those that the block brings in, as `isolated_cache` does."""
    before: dict[Runtime, Verifier | None] = {}

    def install(setting: str = "CACHES", **kwargs: Any) -> None:
        for alias in _aliases.ours() if setting == "CACHES" else ():
            if (runtime := _aliases.engine_of(alias).runtime) not in before:
                before[runtime], runtime.verifier = runtime.verifier, verifier

    setting_changed.connect(install)
    try:
        install()
        yield
    finally:
        setting_changed.disconnect(install)
        for runtime, earlier in before.items():
            runtime.verifier = earlier
