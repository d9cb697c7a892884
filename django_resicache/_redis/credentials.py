"""Stands between a site's credential provider and the connections that use it."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from weakref import WeakMethod, WeakValueDictionary

from redis.credentials import CredentialProvider, StreamingCredentialProvider

from .errors import CredentialsError

Credentials = tuple[str] | tuple[str, str]

_guards: "WeakValueDictionary[int, GuardedProvider]" = WeakValueDictionary()


class GuardedProvider(StreamingCredentialProvider):
    """Turns the provider's exceptions into failures to connect, and tells every listener of a renewed token.

    A provider keeps only the last callback that it was given, so all the aliases that share one share its guard.
    """

    def __init__(self, provider: CredentialProvider) -> None:
        self._provider = provider
        self._listeners: set[WeakMethod[Callable[[Any], None]]] = set()

    @classmethod
    def of(cls, provider: CredentialProvider) -> "GuardedProvider":
        return _guards.setdefault(id(provider), cls(provider))

    def get_credentials(self) -> Credentials:
        try:
            return self._provider.get_credentials()
        except Exception as error:
            raise _failure(error) from error

    async def get_credentials_async(self) -> Credentials:
        try:
            return await self._provider.get_credentials_async()
        except Exception as error:
            raise _failure(error) from error

    def on_next(self, callback: Callable[[Any], None]) -> None:
        """`callback` is a bound method, and is called for as long as its object lives."""
        if isinstance(self._provider, StreamingCredentialProvider):
            self._listeners.add(WeakMethod(callback, self._listeners.discard))
            self._provider.on_next(self._announce)

    def on_error(self, callback: Callable[[Exception], None]) -> None:
        if isinstance(self._provider, StreamingCredentialProvider):
            self._provider.on_error(callback)

    def is_streaming(self) -> bool:
        return isinstance(self._provider, StreamingCredentialProvider) and self._provider.is_streaming()

    def _announce(self, token: object) -> None:
        with ExitStack() as stack:  # It makes every call, even after one has raised.
            for listener in self._listeners.copy():
                if callback := listener():
                    stack.callback(callback, token)


def _failure(error: Exception) -> CredentialsError:
    # Not the error's text, which is logged and might quote a secret.
    return CredentialsError(f"The credential provider raised {type(error).__name__}.")
