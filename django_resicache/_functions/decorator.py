"""`@cached`: a function's results, stored by its arguments.

Every entry carries its function's tag, for `invalidate_all`. With `PROTECT` off there are no tags, so results have keys
of their own, which `invalidate_all` scans for, and only in such processes.

For a coroutine function, `key` and `tags` run on the request's thread, as a sync function's would. A hit on a result
that queried a database switches there too, to see its connection.
"""

import copy
import functools
import inspect
import os
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, ParamSpec, Protocol, TypeVar, cast, overload

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.core.cache import DEFAULT_CACHE_ALIAS
from django.core.cache.backends.base import DEFAULT_TIMEOUT
from django.db import router

from django_resicache._aliases import engine_for_feature
from django_resicache._backend.engine import Engine, Tags, tag_names
from django_resicache._backend.loader import Private
from django_resicache._backend.observers import report_write
from django_resicache._backend.requests import LoadRequest, Outcome
from django_resicache._backend.variants import Variants
from django_resicache._core import parsing, policy
from django_resicache._core.compat import Unpack
from django_resicache._core.digests import digest
from django_resicache._core.policy import PolicyOptions
from django_resicache._core.steps import Steps
from django_resicache._runtime.background import in_background
from django_resicache._runtime.drivers import run
from django_resicache._tracking.tables import tracked_by

from . import argument_keys, instances

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
T = TypeVar("T")
First = TypeVar("First", contravariant=True)
Result = TypeVar("Result", covariant=True)

PREFIX = "resicache.function."
_LONGEST_NAME = 120


class _Method(Protocol[First, Rest, Result]):
    """With `Concatenate` in its place, mypy would not check the first parameter when it picks a `__get__`."""

    def __call__(self, first: First, /, *args: Rest.args, **kwargs: Rest.kwargs) -> Result: ...


class _Identified(NamedTuple):
    """One call, with its key and tags."""

    function: Callable[[], Any]
    call: inspect.BoundArguments
    key: str
    tags: tuple[str, ...]


class CachedFunction(Generic[P, R]):
    """What `@cached` makes of a function. Its methods take the function's own arguments."""

    __name__: str
    __qualname__: str

    def __init__(
        self,
        function: Any,
        *,
        timeout: Any,
        alias: str,
        key: Callable[..., Any] | None,
        tags: Tags | Callable[..., Tags],
        version: object,
        name: str | None,
        track: bool,
        policy_changes: dict[str, Any],
    ) -> None:
        method_kind = type(function) if isinstance(function, classmethod | staticmethod) else None
        function = function.__func__ if method_kind else function
        _check_decoratable(function, name)
        functools.update_wrapper(self, function, updated=())
        self._function, self._method_kind = function, method_kind
        self._timeout, self._alias, self._key, self._policy_changes = timeout, alias, key, policy_changes
        self._tags = tags if callable(tags) else tag_names(tags)
        self._name, is_unique = (name, True) if name else argument_keys.function_name(function)
        # Functions that have one name share no results. Their keys for a call differ only in this ending, and what
        # comes before it is a tag, so that invalidating the call reaches them all.
        self._own_ending = "" if is_unique else f".{os.urandom(16).hex()}"
        self._tag = PREFIX + self._name
        self._key_prefix = f"{PREFIX}{self._name[-_LONGEST_NAME:]}:"
        self._version = argument_keys.describe(version)
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        self._positional_names = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
        self._track, self._variants = track, Variants()
        self._bound: tuple[Any, ...] = ()
        self._is_async = iscoroutinefunction(function)
        if self._is_async:
            markcoroutinefunction(self)

    @overload
    def __get__(self: _Method[type[Any], Rest, R], instance: T | None, owner: type[T]) -> "CachedFunction[Rest, R]": ...
    @overload
    def __get__(self: _Method[T, Rest, R], instance: T, owner: type[T]) -> "CachedFunction[Rest, R]": ...
    @overload
    def __get__(self, instance: Any, owner: Any) -> "CachedFunction[P, R]": ...

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        first = owner if self._method_kind is classmethod else instance
        if first is None or self._method_kind is staticmethod or self._bound:
            return self
        bound = copy.copy(self)
        bound._bound = (first,)
        parameters = list(self._signature.parameters.values())[1:]
        vars(bound)["__signature__"] = self._signature.replace(parameters=parameters)
        return bound

    def __copy__(self) -> "CachedFunction[P, R]":
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __reduce__(self) -> Any:
        """By name, as a function is pickled."""
        return (getattr, (*self._bound, self.__name__)) if self._bound else self.__qualname__

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._call((*self._bound, *args), kwargs, fresh=False)

    def refresh(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Drop the result for every context, and compute and store a new one. Await it, for a coroutine function."""
        return self._call(self._full_arguments(args), kwargs, fresh=True)

    def uncached(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function itself. Nothing is read or stored."""
        result: R = self._function(*self._full_arguments(args), **kwargs)
        return result

    def key(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """The key of this call's first result. Deleting or overwriting it drops the results for other contexts too."""
        return self._key_of(self._bind(self._full_arguments(args), kwargs))

    def invalidate(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Drop one call's results, now and when the surrounding transaction commits. It never raises in an outage."""
        report_write()
        run(self._invalidate(args, kwargs))

    async def ainvalidate(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """As `invalidate`."""
        await sync_to_async(self.invalidate)(*args, **kwargs)

    def invalidate_all(self) -> None:
        """As `invalidate`, for all arguments and versions, in constant time."""
        report_write()
        run(self._invalidate_all())

    async def ainvalidate_all(self) -> None:
        """As `invalidate_all`."""
        await sync_to_async(self.invalidate_all)()

    def _invalidate(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Steps[None]:
        if self._lacks_class():
            yield from self._invalidate_all()  # That reaches the call that was meant, whichever class it was for.
            return
        key = self.key(*args, **kwargs)
        if engine := engine_for_feature(self._alias):
            yield from (
                self._invalidate_namesakes(engine, key) if self._own_ending else engine.invalidate_in_group([key])
            )

    def _invalidate_namesakes(self, engine: Engine, key: str) -> Steps[None]:
        common = key.removesuffix(self._own_ending)
        return engine.invalidate_group(common, common)

    def _invalidate_all(self) -> Steps[None]:
        if engine := engine_for_feature(self._alias):
            yield from engine.invalidate_group(self._tag, self._key_prefix)

    async def arefresh(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """As `refresh`, from async code, for either kind of function."""
        refresh: Callable[..., Any] = self.refresh
        return await (refresh if self._is_async else sync_to_async(refresh))(*args, **kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], *, fresh: bool) -> R:
        if self._is_async:
            return cast(R, self._acall(args, kwargs, fresh=fresh))
        engine, call = engine_for_feature(self._alias), self._identify(args, kwargs)
        if fresh and engine and self._own_ending:
            run(self._invalidate_namesakes(engine, call.key))
        found = self._variants.load(engine, self._request(engine, call, fresh)) if engine else None
        return cast(R, found.value if isinstance(found, Outcome) else call.function())

    async def _acall(self, args: tuple[Any, ...], kwargs: dict[str, Any], *, fresh: bool) -> Any:
        # The site's code must see its thread's tenant, as it does under `invalidate`.
        if self._key or callable(self._tags) or router.routers:
            call = await sync_to_async(self._identify)(args, kwargs)
        else:
            call = self._identify(args, kwargs)
        engine = engine_for_feature(self._alias)
        if fresh and engine and self._own_ending:
            await sync_to_async(lambda: run(self._invalidate_namesakes(engine, call.key)))()
        found = await self._variants.aload(engine, self._request(engine, call, fresh)) if engine else None
        return found.value if isinstance(found, Outcome) else await call.function()

    def _identify(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Identified:
        call = self._bind(args, kwargs)
        key = self._key_of(call)
        tags = tag_names(self._tags(*call.args, **call.kwargs)) if callable(self._tags) else self._tags
        return _Identified(functools.partial(self._function, *args, **kwargs), call, key, tags)

    def _request(self, engine: Engine, identified: _Identified, fresh: bool) -> LoadRequest:
        function, call, key, tags = identified
        loader = functools.partial(self._aload if self._is_async else self._load, engine, function, call, key)
        if self._own_ending:
            tags = (*tags, *engine.in_group(key, key.removesuffix(self._own_ending))[1])
        key, group = engine.in_group(key, self._tag)
        return LoadRequest(
            [key],
            loader,
            self._timeout,
            tags=(*group, *tags),
            policy=self._policy_changes,
            track=self._track,
            varying=self._variants.varying,
            tally=engine.count_call("function", self._name),
            refresh=fresh,
        )

    def _load(self, engine: Engine, function: Callable[[], Any], call: inspect.BoundArguments, key: str) -> Any:
        if (given := self._rows_given(engine, call)) and not given.are_current():
            return Private(function())
        return self._if_unchanged(call, key, function())

    async def _aload(self, engine: Engine, function: Callable[[], Any], call: inspect.BoundArguments, key: str) -> Any:
        if (given := self._rows_given(engine, call)) and not await sync_to_async(given.are_current)():
            return Private(await function())
        result = await function()
        return await sync_to_async(self._if_unchanged)(call, key, result) if in_background.get() else result

    def _rows_given(self, engine: Engine, call: inspect.BoundArguments) -> instances.Given | None:
        if not (self._track and engine.config.tracked_as):
            return None
        return instances.Given(call.arguments.values(), tracked_by(engine.config.options))

    def _if_unchanged(self, call: inspect.BoundArguments, key: str, result: Any) -> Any:
        """During a background reload the caller goes on, and may change an argument."""
        return Private(result) if in_background.get() and self._key_of(call) != key else result

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        """One form for every spelling of a call."""
        names = self._positional_names
        if not kwargs and len(args) == len(names) == len(self._signature.parameters):  # `bind` is a seventh of a hit.
            return inspect.BoundArguments(self._signature, OrderedDict(zip(names, args, strict=True)))
        call = self._signature.bind(*args, **kwargs)
        call.apply_defaults()
        return call

    def _key_of(self, call: inspect.BoundArguments) -> str:
        if self._key is None:
            text = argument_keys.describe_arguments(call.arguments, self._signature, self._name)
        else:
            try:
                text = argument_keys.describe(self._key(*call.args, **call.kwargs))
            except argument_keys.NoIdentity as problem:
                raise TypeError(f"{self._name}: key= returned {problem}, which has no stable identity.") from None
        return self._key_prefix + digest(f"{self._name} {self._version}{text}") + self._own_ending

    def _lacks_class(self) -> bool:
        """From Python 3.13, a `@classmethod` above `@cached` passes the class to calls, but not to these methods."""
        is_plain_method = not (self._bound or self._method_kind) and "." in self.__qualname__
        return is_plain_method and self._positional_names[:1] == ["cls"]

    def _full_arguments(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if self._lacks_class():
            raise TypeError(f"{self._name}: put @cached above @classmethod, so that it can tell which class is meant.")
        return (*self._bound, *args)


def _check_decoratable(function: Any, name: str | None) -> None:
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"@cached goes on a function, and below any @property; not on a {type(function).__name__}.")
    if any(
        inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in (function, inspect.unwrap(function))
    ):
        raise TypeError("@cached can't store what a generator function gives. Return a list instead.")
    if name is None and not hasattr(function, "__qualname__"):
        raise TypeError(f"A {type(function).__name__} has no name for its keys. Pass name= to @cached.")


class _Decorator:
    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    def __call__(self, function: Callable[P, R]) -> CachedFunction[P, R]:
        return CachedFunction(function, **self._settings)


@overload
def cached(timeout: Callable[P, R], /) -> CachedFunction[P, R]: ...
@overload
def cached(
    timeout: policy.Duration | str | None = ...,
    *,
    cache: str | None = ...,
    key: Callable[..., Any] | None = ...,
    tags: Tags | Callable[..., Tags] = ...,
    version: int | str | None = ...,
    name: str | None = ...,
    track: bool = ...,
    **options: Unpack[PolicyOptions],
) -> _Decorator: ...


def cached(
    timeout: Any = DEFAULT_TIMEOUT,
    *,
    cache: str | None = None,
    key: Callable[..., Any] | None = None,
    tags: Tags | Callable[..., Tags] = (),
    version: int | str | None = None,
    name: str | None = None,
    track: bool = True,
    **options: Unpack[PolicyOptions],
) -> Any:
    """Cache a function's results by its arguments. Each is computed once across all processes.

    Each language, time zone and database that it reads has its own result. In an outage it is simply called.

    Args:
        timeout: Seconds or a `timedelta`. `None` is for ever, and the default is the alias's `TIMEOUT`.
        cache: The alias in `CACHES`, if not "default".
        key: A function of the same arguments that returns what identifies a call. By default they all do.
        tags: One tag, several, or a function of the same arguments that gives them.
        version: Part of every key. Change it when the result's shape changes.
        name: Stands for the function in its keys, in place of its dotted path.
        track: With the option `TRACK`, False says that a result may be as old as its timeout.
        options: Policy options in lower case, such as `jitter=0`.
    """
    if callable(timeout) or isinstance(timeout, classmethod):  # Used bare, as `@cached`.
        return cached()(timeout)
    if timeout is not DEFAULT_TIMEOUT:
        parsing.milliseconds(timeout)
    if key is not None and not callable(key):
        raise TypeError(f"key= must be a function of the call's arguments, not {key!r}.")
    policy_changes = policy.parse(options) | {"spares_quick_loads": False}
    return _Decorator(
        timeout=timeout,
        alias=cache or DEFAULT_CACHE_ALIAS,
        key=key,
        tags=tags,
        version=version,
        name=name,
        track=track,
        policy_changes=policy_changes,
    )
