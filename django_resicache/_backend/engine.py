"""From the arguments that users pass to steps. The backend's sync and async methods both start here."""

import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from operator import itemgetter
from typing import Any

from django.core.cache import BaseCache
from django.core.cache.backends.base import DEFAULT_TIMEOUT, get_key_func
from django_redis.util import CacheKey, default_reverse_key
from redis.client import Pipeline
from redis.cluster import ClusterPipeline

from django_resicache._core import parsing, policy
from django_resicache._core.load.ports import Call
from django_resicache._core.load.protocol import Fetch
from django_resicache._core.load.unprotected import fetch_unprotected
from django_resicache._core.steps import Steps, then
from django_resicache._redis.caller_client import CallerClient
from django_resicache._runtime.process import Config, Runtime
from django_resicache._store.names import MARKER, Names
from django_resicache._store.scanning import Scan, Selection

from . import django_pages, invalidation
from .deferred import until_load
from .exact import Exact
from .loader import Recipe, SiteLoader

Tags = str | Iterable[str]

_PIPELINES = (Pipeline, ClusterPipeline)


def tag_names(tags: Tags | None) -> tuple[str, ...]:
    """One string is one tag: tags are often made from users' text, which may hold a comma."""
    if type(tags) is str and tags:
        return (tags,)
    listed = () if tags is None else (tags,) if isinstance(tags, str) or not isinstance(tags, Iterable) else tuple(tags)
    for tag in listed:
        if not isinstance(tag, str) or not tag:
            raise TypeError(f'A tag must be text that is not empty, such as "shop:1", not {tag!r}.')
    return tuple(dict.fromkeys(listed))


def key_list(keys: Iterable[str]) -> Iterable[str]:
    if isinstance(keys, str):
        raise TypeError(f"keys must be a list of keys, not the one string {keys!r}.")
    return keys


def _all_keys(next_batch: Callable[[], Steps[list[str] | None]]) -> Steps[list[str]]:
    keys: dict[str, None] = {}
    while (found := (yield from next_batch())) is not None:
        keys.update(dict.fromkeys(found))
    return list(keys)


class Engine:
    """Turns a backend's arguments into Redis keys and steps.

    A method makes all its keys before it returns its steps, so that an async call can do that part on another thread.
    """

    def __init__(self, cache: BaseCache, config: Config) -> None:
        self._cache = cache
        self._runtime: Runtime | None = None
        self.config = config
        self.names = Names(cache)

    @property
    def runtime(self) -> Runtime:
        runtime = self._runtime
        if runtime is None or runtime.pid != os.getpid():
            runtime = self._runtime = self.config.runtime()
        return runtime

    def exact(self, client: Any = None) -> Exact:
        runtime = self.runtime
        return Exact(runtime, None if client is None else runtime.over(CallerClient(client, runtime.topology)))

    def timeout(self, timeout: Any) -> int | None:
        timeout = self._cache.default_timeout if timeout is DEFAULT_TIMEOUT else timeout
        return timeout * 1000 if type(timeout) is int else parsing.milliseconds(timeout)

    def tags(self, tags: Tags | None) -> list[bytes]:
        return list(self.names.tags(names)) if (names := tag_names(tags)) else []

    def is_page(self, key: object) -> bool:
        return isinstance(key, str) and key.startswith(django_pages.PREFIXES) and self.runtime.protect

    def get(self, key: str, default: Any, version: int | None, client: Any) -> Steps[Any]:
        final = self.names.key(key, version)
        if client is None and self.is_page(key):
            return django_pages.get(self.runtime, key, final, default)
        return self.exact(client).get(final, default)

    def get_tagged(self, key: str, default: Any, version: int | None, tags: Tags) -> Steps[Any]:
        return self.exact().get_tagged(self.names.key(key, version), default, self.tags(tags))

    def get_many(self, keys: Iterable[str], version: int | None, client: Any) -> Steps[dict[str, Any]]:
        return self.exact(client).get_many({self.names.key(key, version): key for key in keys})

    def set(
        self, key: str, value: Any, timeout: Any, version: int | None, client: Any, nx: bool, xx: bool, tags: Tags
    ) -> Steps[bool]:
        final, ms = self.names.key(key, version), self.timeout(timeout)
        stores = ms is None or ms > 0
        if client is None and stores and self.is_page(key) and not (nx or xx or tags):
            return django_pages.put(self.runtime, key, final, value, ms)
        if isinstance(client, _PIPELINES) and stores:
            return self._queue_set(client, final, value, ms, tags, nx, xx)
        if nx:
            return self.exact(client).add(final, value, ms, self.tags(tags))
        return self.exact(client).set(final, value, ms, self.tags(tags), xx)

    def set_many(
        self, data: Mapping[str, Any], timeout: Any, version: int | None, client: Any, tags: Tags
    ) -> Steps[None]:
        values = {self.names.key(key, version): value for key, value in data.items()}
        # django-redis runs this at once even when given a pipeline.
        exact = self.exact(None if isinstance(client, _PIPELINES) else client)
        return exact.set_many(values, self.timeout(timeout), self.tags(tags))

    def _queue_set(
        self, pipeline: Any, key: bytes, value: Any, ms: int | None, tags: Tags, nx: bool, xx: bool
    ) -> Steps[bool]:
        """A caller's pipeline gets the one plain SET whose reply it expects, so the lease is revoked apart."""
        if tags:
            raise ValueError("tags= can't be used with a pipeline, since a tag's token must be read first.")
        codec = self.runtime.codec
        raw = codec.encode(key, value, ms or 0) if codec.signer else codec.bare(value)
        yield from self.exact().revoke(key)
        pipeline.set(key.decode(), raw, nx=nx, px=ms, xx=xx)
        return True

    def delete(self, key: str, version: int | None, prefix: str | None, client: Any) -> Steps[bool]:
        return then(self.exact(client).delete([self.names.key(key, version, prefix)]), bool)

    def delete_many(self, keys: Iterable[str], version: int | None, client: Any) -> Steps[int]:
        return self.exact(client).delete([self.names.key(key, version) for key in keys])

    def delete_pattern(
        self, pattern: str, version: int | None, prefix: str | None, client: Any, itersize: int | None
    ) -> Steps[int]:
        return self.exact(client).delete_selection(Selection(self.names.pattern(pattern, version, prefix)), itersize)

    def everything(self) -> Selection:
        options = self.runtime.options
        if options.clear_pattern:
            return Selection(options.clear_pattern.encode(), with_tags=True)
        if found := self.names.everything():
            return Selection(*found, with_tags=True)
        raise options.error(
            "KEY_FUNCTION gives no pattern that finds only this alias's keys. "
            'Set the option CLEAR_PATTERN, to "*" if the database holds nothing else.'
        )

    def clear(self, client: Any) -> Steps[None]:
        return then(self.exact(client).delete_selection(self.everything()), lambda _: None)

    def key_batches(
        self, search: str, version: int | None, client: Any, itersize: int | None = None
    ) -> Callable[[], Steps[list[str] | None]]:
        """Each call of the result gives some more of the users' keys, or None at the end."""
        runtime = self.runtime
        executor = runtime.executor if client is None else CallerClient(client, runtime.topology)
        scan = Scan(executor, self.names.pattern(search, version), count=itersize)
        reverse: Any = get_key_func(runtime.options.params.get("REVERSE_KEY_FUNCTION") or default_reverse_key)

        def next_batch() -> Steps[list[str] | None]:
            found = yield from scan.next()
            return None if found is None else [reverse(name.decode()) for name in found if MARKER not in name]

        return next_batch

    def keys(self, search: str, version: int | None, client: Any) -> Steps[list[str]]:
        return _all_keys(self.key_batches(search, version, client))

    def has_key(self, key: str, version: int | None, client: Any) -> Steps[bool]:
        return then(self.exact(client).pttl(self.names.key(key, version)), lambda ttl: ttl != -2)

    def ttl(self, key: str, version: int | None, client: Any, unit: int) -> Steps[int | None]:
        steps = self.exact(client).pttl(self.names.key(key, version))
        return then(steps, lambda ttl: None if ttl == -1 else (max(ttl, 0) + unit // 2) // unit)

    def touch(self, key: str, timeout: Any, version: int | None, client: Any) -> Steps[bool]:
        final, ms = self.names.key(key, version), self.timeout(timeout)
        return self.exact(client).expire(final, "TOUCH" if ms is None else "PEXPIRE", ms or 0)

    def pexpire(self, key: str, timeout: Any, version: int | None, client: Any) -> Steps[bool]:
        if isinstance(timeout, int | float):
            return self.exact(client).expire(self.names.key(key, version), "PEXPIRE", int(timeout))
        return self.touch(key, timeout, version, client)

    def expire_at(self, key: str, when: datetime | float, version: int | None, client: Any, unit: int) -> Steps[bool]:
        moment = int(when.timestamp() * 1000 / unit) if isinstance(when, datetime) else when
        return self.exact(client).expire(self.names.key(key, version), "PEXPIREAT", int(moment * unit))

    def persist(self, key: str, version: int | None, client: Any) -> Steps[bool]:
        return self.exact(client).expire(self.names.key(key, version), "PERSIST")

    def incr(self, key: str, delta: Any, version: int | None, client: Any, create: bool = False) -> Steps[Any]:
        return self.exact(client).incr(self.names.key(key, version), delta, create)

    def incr_version(self, key: str, delta: int, version: int | None, client: Any) -> Steps[int]:
        version = self._cache.version if version is None else version
        original = key.original_key() if isinstance(key, CacheKey) else key
        steps = self.exact(client).move(self.names.key(key, version), self.names.key(original, version + delta))
        return then(steps, lambda _: version + delta)

    def invalidate(self, keys: Iterable[str], version: int | None) -> Steps[None]:
        return invalidation.invalidate_now_and_at_commit(self.runtime, [self.names.key(key, version) for key in keys])

    def invalidate_tags(self, tags: Iterable[Tags]) -> Steps[None]:
        names = [name for group in tags for tag in tag_names(group) for name in self.names.tags((tag,))]
        return invalidation.invalidate_now_and_at_commit(self.runtime, names)

    def get_or_set(
        self,
        key: str,
        loader: Callable[..., Any],
        timeout: Any,
        version: int | None,
        tags: Tags,
        options: Mapping[str, Any],
        sync: bool,
    ) -> Steps[Any]:
        final = self.names.key(key, version)
        return then(self._protected([final], None, loader, timeout, self.tags(tags), options, sync), itemgetter(final))

    def get_or_set_many(
        self,
        keys: Iterable[str],
        loader: Callable[..., Any],
        timeout: Any,
        version: int | None,
        tags: Tags,
        options: Mapping[str, Any],
        sync: bool,
    ) -> Steps[dict[str, Any]]:
        if not callable(loader):
            raise TypeError(f"The loader must be a callable that takes the missing keys, not {type(loader).__name__}.")
        names = {self.names.key(key, version): key for key in key_list(keys)}
        steps = self._protected(list(names), names, loader, timeout, self.tags(tags), options, sync)
        return then(steps, lambda values: {name: values[key] for key, name in names.items() if key in values})

    def _protected(
        self,
        keys: list[bytes],
        names: Mapping[bytes, Any] | None,
        loader: Callable[..., Any],
        timeout: Any,
        tags: list[bytes],
        options: Mapping[str, Any],
        sync: bool,
    ) -> Steps[dict[bytes, Any]]:
        runtime, ms = self.runtime, self.timeout(timeout)
        recipe = loader if isinstance(loader, Recipe) else Recipe(loader, options and policy.parse(options))
        rules = runtime.policy.replace(recipe.policy) if recipe.policy else runtime.policy
        if not runtime.protect:
            rules = rules.replace({"early_expiration": None})
        site_loader = SiteLoader(runtime, recipe.load, ms, sync, names)
        call = Call(keys, site_loader, ms, rules, tags, recipe.accept, names is not None, recipe.screen)
        if recipe.fresh:
            yield from invalidation.invalidate(runtime, keys)
        fetch = Fetch(runtime.carrying(recipe.ahead) if recipe.ahead else runtime, call)
        steps = fetch_unprotected(fetch) if not runtime.protect else fetch.refresh() if recipe.fresh else fetch.steps()
        return (yield from until_load(fetch, steps) if recipe.deferred else steps)
