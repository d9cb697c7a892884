"""The cache backend. Each sync method and its async twin drive the same steps."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from datetime import datetime
from types import FunctionType
from typing import Any, cast

from django.core.cache.backends.base import DEFAULT_TIMEOUT, default_key_func
from django_redis.cache import RedisCache
from django_redis.exceptions import ConnectionInterrupted
from redis.exceptions import RedisError

from ._backend import fast_path
from ._backend.client import Client, ShardedClient
from ._backend.engine import Engine, Tags, key_list, tag_names
from ._backend.fast_path import Undecided, atake, take
from ._backend.profilers import Lookup, LookupKeys, Miss
from ._backend.site_thread import PreparedOnSiteThread, on_site_thread
from ._core.compat import Unpack
from ._core.policy import PolicyOptions
from ._core.steps import Steps
from ._redis.caller_client import Queued
from ._runtime.drivers import arun, run
from ._runtime.process import config_for

__all__ = ["ResiCache"]

Version = int | None

_RAISE: Any = object()


class ResiCache(RedisCache[Any]):
    """django-redis's API, plus protected calls.

    Exact calls raise redis-py's errors in an outage, unless `IGNORE_EXCEPTIONS` is set.
    Protected calls (`get_or_set` with a callable, `get_or_set_many`) answer from their loader.
    """

    _is_clients_twin = False

    def __init__(self, server: str | list[str], params: Mapping[str, Any]) -> None:
        config = config_for(server, params)
        super().__init__(server, dict(config.options.params))  # type: ignore[arg-type]
        self._engine = Engine(self, config)
        # A site's own key function may ask the thread, or its database connection, who the tenant is.
        own_keys = self.key_func is not default_key_func
        self._async_engine = cast(Engine, PreparedOnSiteThread(self._engine)) if own_keys else self._engine
        self._has_local_tier = bool(config.options.local and config.codec.wraps)

    @property
    def client(self) -> Client:
        if self._client is None:
            # django-redis's client reports a failure with its own exception, and never ignores one.
            twin = ResiCache(*self._engine.config.given)
            twin._engine, twin._async_engine, twin._is_clients_twin = self._engine, self._async_engine, True
            client_class = ShardedClient if self._engine.config.options.kind == "shard" else Client
            self._client = client_class(self, self._engine, twin)
        client: Client = self._client
        return client

    def _exact(self, steps: Steps[Any], ignored: Any = None) -> Steps[Any]:
        """`ignored` is the answer under `IGNORE_EXCEPTIONS`. Some of django-redis's calls raise even then."""
        try:
            return (yield from steps)
        except Queued:
            return True
        except RedisError as error:
            return self._failed(error, ignored)

    def _failed(self, error: RedisError, ignored: Any) -> Any:
        if ignored is not _RAISE and self._is_clients_twin:
            raise ConnectionInterrupted(connection=None) from error
        if ignored is _RAISE or not self._ignore_exceptions:
            raise error
        self._engine.runtime.events.emit("redis_error", error=error)
        if self.logger:
            self.logger.error("Exception ignored", exc_info=error)
        return ignored

    # Protected calls.

    def get_or_set(
        self,
        key: str,
        default: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: Version = None,
        *,
        tags: Tags = (),
        **options: Unpack[PolicyOptions],
    ) -> Any:
        """The cached value, or else `default`. A callable runs once across all processes, and in an outage."""
        engine, tags = self._engine, tag_names(tags) if tags else ()
        if type(self.get) is FunctionType:
            lookup = Lookup(self._get_or_set(key, default, timeout, version, tags, options, sync=True))
            self.get(key, lookup, version=version)
            return run(lookup.finish())
        if self._has_local_tier:
            found = fast_path.local_hit(engine, key, default, version, options, tags)
        else:
            found = take(fast_path.fresh_hit(engine, key, default, version, tags, options))
        if type(found) is not Undecided:
            return found
        return run(self._get_or_set(key, default, timeout, version, tags, options, sync=True), found.stand_in)

    async def aget_or_set(
        self,
        key: str,
        default: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: Version = None,
        *,
        tags: Tags = (),
        **options: Unpack[PolicyOptions],
    ) -> Any:
        engine, tags = self._engine, tag_names(tags) if tags else ()
        if type(self.get) is FunctionType:
            lookup = Lookup(self._get_or_set(key, default, timeout, version, tags, options, sync=False))
            await arun(lookup.read())  # A profiler's function can't await, so it learns only the outcome.
            self.get(key, lookup, version=version)
            return await arun(lookup.finish())
        if self._async_engine is not engine:
            found = fast_path.NOT_TRIED
        elif self._has_local_tier:
            found = fast_path.local_hit(engine, key, default, version, options, tags)
        else:
            found = await atake(fast_path.fresh_hit(engine, key, default, version, tags, options))
        if type(found) is not Undecided:
            return found
        return await arun(self._get_or_set(key, default, timeout, version, tags, options, sync=False), found.stand_in)

    def _get_or_set(
        self,
        key: str,
        default: Any,
        timeout: Any,
        version: Version,
        tags: Tags,
        options: Mapping[str, Any],
        *,
        sync: bool,
    ) -> Steps[Any]:
        engine = self._engine if sync else self._async_engine
        if callable(default):
            return (yield from engine.get_or_set(key, default, timeout, version, tags, options, sync))
        missing = object()
        read = engine.get_tagged(key, missing, version, tags) if tags else engine.get(key, missing, version, None)
        if (value := (yield from self._exact(read, missing))) is missing:
            yield Miss()
            yield from self._exact(engine.set(key, default, timeout, version, None, True, False, tags))
            value = yield from self._exact(engine.get(key, default, version, None), default)
        return value

    def get_or_set_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Any],
        timeout: Any = DEFAULT_TIMEOUT,
        version: Version = None,
        *,
        tags: Tags = (),
        **options: Unpack[PolicyOptions],
    ) -> dict[str, Any]:
        """Values by key. `loader(missing_keys)` returns a dict; keys that it leaves out are left out here too."""
        keys = list(key_list(keys))
        steps = self._engine.get_or_set_many(keys, loader, timeout, version, tags, options, sync=True)
        if type(self.get_many) is not FunctionType:
            return run(steps)
        self.get_many(LookupKeys(keys, lookup := Lookup(steps)), version=version)
        return dict(run(lookup.finish()))

    async def aget_or_set_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Any],
        timeout: Any = DEFAULT_TIMEOUT,
        version: Version = None,
        *,
        tags: Tags = (),
        **options: Unpack[PolicyOptions],
    ) -> dict[str, Any]:
        keys = list(key_list(keys))
        steps = self._async_engine.get_or_set_many(keys, loader, timeout, version, tags, options, sync=False)
        if type(self.get_many) is not FunctionType:
            return await arun(steps)
        await arun((lookup := Lookup(steps)).read())
        self.get_many(LookupKeys(keys, lookup), version=version)
        return dict(await arun(lookup.finish()))

    def invalidate(self, key: str, version: Version = None) -> None:
        """Delete now, and again when the surrounding transaction commits. In an outage it is journalled."""
        run(self._engine.invalidate([key], version))

    async def ainvalidate(self, key: str, version: Version = None) -> None:
        await arun(self._async_engine.invalidate([key], version))

    def invalidate_tags(self, *tags: Tags) -> None:
        """As `invalidate`, for every entry that carries one of the tags."""
        run(self._engine.invalidate_tags(tags))

    async def ainvalidate_tags(self, *tags: Tags) -> None:
        await arun(self._async_engine.invalidate_tags(tags))

    # Exact calls.

    def get(self, key: str, default: Any = None, version: Version = None, client: Any = None) -> Any:
        if type(default) is Lookup:
            return default.as_get()
        found = take(fast_path.get(self._engine, key, default, version) if client is None else None)
        if type(found) is not Undecided:
            return found
        return run(self._exact(self._engine.get(key, default, version, client), default), found.stand_in)

    async def aget(self, key: str, default: Any = None, version: Version = None, client: Any = None) -> Any:
        plain = client is None and self._async_engine is self._engine
        found = await atake(fast_path.get(self._engine, key, default, version) if plain else None)
        if type(found) is not Undecided:
            return found
        return await arun(self._exact(self._async_engine.get(key, default, version, client), default), found.stand_in)

    def get_many(self, keys: Iterable[str], version: Version = None, client: Any = None) -> Any:
        if type(keys) is LookupKeys:
            return keys.lookup.as_get_many(keys)
        return run(self._exact(self._engine.get_many(keys, version, client), {}))

    async def aget_many(self, keys: Iterable[str], version: Version = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.get_many(keys, version, client), {}))

    def set(
        self,
        key: str,
        value: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: Version = None,
        client: Any = None,
        nx: bool = False,
        xx: bool = False,
        *,
        tags: Tags = (),
    ) -> Any:
        plain = client is None and not (nx or xx or tags)
        done = take(fast_path.put(self._engine, key, value, timeout, version) if plain else None)
        if type(done) is not Undecided:
            return done
        return run(self._exact(self._engine.set(key, value, timeout, version, client, nx, xx, tags)), done.stand_in)

    async def aset(
        self,
        key: str,
        value: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: Version = None,
        client: Any = None,
        nx: bool = False,
        xx: bool = False,
        *,
        tags: Tags = (),
    ) -> Any:
        plain = client is None and not (nx or xx or tags) and self._async_engine is self._engine
        done = await atake(fast_path.put(self._engine, key, value, timeout, version) if plain else None)
        if type(done) is not Undecided:
            return done
        return await arun(
            self._exact(self._async_engine.set(key, value, timeout, version, client, nx, xx, tags)), done.stand_in
        )

    def add(
        self,
        key: str,
        value: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: Version = None,
        client: Any = None,
        *,
        tags: Tags = (),
    ) -> Any:
        return run(self._exact(self._engine.set(key, value, timeout, version, client, True, False, tags)))

    async def aadd(
        self,
        key: str,
        value: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: Version = None,
        client: Any = None,
        *,
        tags: Tags = (),
    ) -> Any:
        return await arun(self._exact(self._async_engine.set(key, value, timeout, version, client, True, False, tags)))

    def set_many(
        self,
        data: Mapping[str, Any],
        timeout: Any = DEFAULT_TIMEOUT,
        version: Version = None,
        client: Any = None,
        *,
        tags: Tags = (),
    ) -> Any:
        return run(self._exact(self._engine.set_many(data, timeout, version, client, tags)))

    async def aset_many(
        self,
        data: Mapping[str, Any],
        timeout: Any = DEFAULT_TIMEOUT,
        version: Version = None,
        client: Any = None,
        *,
        tags: Tags = (),
    ) -> Any:
        return await arun(self._exact(self._async_engine.set_many(data, timeout, version, client, tags)))

    def delete(self, key: str, version: Version = None, prefix: str | None = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.delete(key, version, prefix, client)))

    async def adelete(self, key: str, version: Version = None, prefix: str | None = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.delete(key, version, prefix, client)))

    def delete_many(self, keys: Iterable[str], version: Version = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.delete_many(keys, version, client)))

    async def adelete_many(self, keys: Iterable[str], version: Version = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.delete_many(keys, version, client)))

    def delete_pattern(
        self,
        pattern: str,
        version: Version = None,
        prefix: str | None = None,
        client: Any = None,
        itersize: int | None = None,
    ) -> Any:
        return run(self._exact(self._engine.delete_pattern(pattern, version, prefix, client, itersize)))

    async def adelete_pattern(
        self,
        pattern: str,
        version: Version = None,
        prefix: str | None = None,
        client: Any = None,
        itersize: int | None = None,
    ) -> Any:
        return await arun(self._exact(self._async_engine.delete_pattern(pattern, version, prefix, client, itersize)))

    def clear(self, client: Any = None) -> Any:
        """Remove this alias's entries. Other prefixes, and a broker in the same database, are left alone."""
        return run(self._exact(self._engine.clear(client)))

    async def aclear(self, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.clear(client)))

    def has_key(self, key: str, version: Version = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.has_key(key, version, client)))

    async def ahas_key(self, key: str, version: Version = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.has_key(key, version, client)))

    def incr(
        self, key: str, delta: int = 1, version: Version = None, client: Any = None, ignore_key_check: bool = False
    ) -> Any:
        return run(self._exact(self._engine.incr(key, delta, version, client, ignore_key_check)))

    async def aincr(
        self, key: str, delta: int = 1, version: Version = None, client: Any = None, ignore_key_check: bool = False
    ) -> Any:
        return await arun(self._exact(self._async_engine.incr(key, delta, version, client, ignore_key_check)))

    def decr(self, key: str, delta: int = 1, version: Version = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.incr(key, -delta, version, client)))

    async def adecr(self, key: str, delta: int = 1, version: Version = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.incr(key, -delta, version, client)))

    def incr_version(self, key: str, delta: int = 1, version: Version = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.incr_version(key, delta, version, client)))

    async def aincr_version(self, key: str, delta: int = 1, version: Version = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.incr_version(key, delta, version, client)))

    def touch(self, key: str, timeout: Any = DEFAULT_TIMEOUT, version: Version = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.touch(key, timeout, version, client), _RAISE))

    async def atouch(
        self, key: str, timeout: Any = DEFAULT_TIMEOUT, version: Version = None, client: Any = None
    ) -> Any:
        return await arun(self._exact(self._async_engine.touch(key, timeout, version, client), _RAISE))

    def expire(self, key: str, timeout: Any, version: Version = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.touch(key, timeout, version, client), _RAISE))

    async def aexpire(self, key: str, timeout: Any, version: Version = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.touch(key, timeout, version, client), _RAISE))

    def pexpire(self, key: str, timeout: Any, version: Version = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.pexpire(key, timeout, version, client), _RAISE))

    async def apexpire(self, key: str, timeout: Any, version: Version = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.pexpire(key, timeout, version, client), _RAISE))

    def expire_at(self, key: str, when: datetime | float, version: Version = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.expire_at(key, when, version, client, unit=1000), _RAISE))

    async def aexpire_at(self, key: str, when: datetime | float, version: Version = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.expire_at(key, when, version, client, unit=1000), _RAISE))

    def pexpire_at(self, key: str, when: datetime | float, version: Version = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.expire_at(key, when, version, client, unit=1), _RAISE))

    async def apexpire_at(self, key: str, when: datetime | float, version: Version = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.expire_at(key, when, version, client, unit=1), _RAISE))

    def persist(self, key: str, version: Version = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.persist(key, version, client), _RAISE))

    async def apersist(self, key: str, version: Version = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.persist(key, version, client), _RAISE))

    def ttl(self, key: str, version: Version = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.ttl(key, version, client, unit=1000), _RAISE))

    async def attl(self, key: str, version: Version = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.ttl(key, version, client, unit=1000), _RAISE))

    def pttl(self, key: str, version: Version = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.ttl(key, version, client, unit=1), _RAISE))

    async def apttl(self, key: str, version: Version = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.ttl(key, version, client, unit=1), _RAISE))

    def keys(self, search: str, version: Version = None, client: Any = None) -> Any:
        return run(self._exact(self._engine.keys(search, version, client)))

    async def akeys(self, search: str, version: Version = None, client: Any = None) -> Any:
        return await arun(self._exact(self._async_engine.keys(search, version, client)))

    def iter_keys(
        self, search: str, itersize: int | None = None, client: Any = None, version: Version = None
    ) -> Iterator[str]:
        next_batch = self._engine.key_batches(search, version, client, itersize)
        while (found := run(next_batch())) is not None:
            yield from found

    async def aiter_keys(
        self, search: str, itersize: int | None = None, client: Any = None, version: Version = None
    ) -> AsyncIterator[str]:
        next_batch = await arun(on_site_thread(lambda: self._engine.key_batches(search, version, client, itersize)))
        while (found := await arun(next_batch())) is not None:
            for key in found:
                yield key

    # The process.

    def counters(self) -> dict[str, int]:
        """How often each event has happened on this alias, in this process."""
        return dict(self._engine.runtime.events.counts)

    def drain(self, timeout: float = 5) -> bool:
        """Finish background reloads, journalled invalidations and tasks, as before `os._exit`. False if some remain."""
        return self._engine.runtime.drain(timeout)

    def close(self, **kwargs: Any) -> None:
        """Django calls this after every request. Connections belong to the process, so they stay open."""

    async def aclose(self, **kwargs: Any) -> None:
        pass
