"""Lets the site's code run, and takes back what can be taken back.

It changes the settings of the whole process, so it is for a command, and not for a server.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from django.conf import settings
from django.core.cache import BaseCache, caches
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.db import connections, transaction
from django.test import override_settings

from django_resicache import _aliases
from django_resicache._database.sql import classify
from django_resicache._database.vendors import vendor_of


class NoMail(BaseEmailBackend):
    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        for message in email_messages:
            message.recipients()  # So that the page middleware sees it, as with a real backend.
        return len(email_messages)


@contextmanager
def harmless(prepare: Callable[[], None]) -> Iterator[None]:
    """Every database is rolled back, no mail is sent, and nothing is counted in `stats`.

    `prepare` runs first. Its writes are rolled back too, but are not held against the keys that the site then sets.
    """
    with ExitStack() as stack:
        stack.enter_context(uncounted())
        stack.enter_context(_without_mail())
        tainted = _TaintedKeys()
        stack.callback(tainted.delete)
        for cache in caches.all():
            stack.enter_context(tainted.watching(cache))
        databases = [connections[alias] for alias in connections if not vendor_of(connections[alias]).is_placeholder]
        for connection in databases:
            stack.enter_context(transaction.atomic(using=connection.alias))
            stack.callback(transaction.set_rollback, True, using=connection.alias)
        prepare()
        for connection in databases:
            stack.enter_context(connection.execute_wrapper(tainted.note_statement))
        yield


@contextmanager
def uncounted() -> Iterator[None]:
    with ExitStack() as stack:
        for alias in _aliases.ours():
            stack.enter_context(_aliases.engine_of(alias).runtime.reporter.leaving_out())
        yield


def _without_mail() -> Any:
    backend = f"{__name__}.{NoMail.__name__}"
    if (mailers := getattr(settings, "MAILERS", None)) is not None:  # From Django 6.1.
        return override_settings(MAILERS={alias: {"BACKEND": backend} for alias in mailers})
    return override_settings(EMAIL_BACKEND=backend)


class _TaintedKeys:
    """Those that the site sets after a write to a database. They may hold a row that is about to be rolled back."""

    def __init__(self) -> None:
        self._has_written = False
        self._keys: list[tuple[BaseCache, Any, int | None]] = []

    def note_statement(self, execute: Callable[..., Any], sql: str, *others: Any) -> Any:
        self._has_written |= bool(classify(str(sql)).change)
        return execute(sql, *others)

    def watching(self, cache: BaseCache) -> Any:
        def noting(method: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any, **kwargs: Any) -> Any:
                if self._has_written:
                    given = args[0] if args else kwargs.get("key", kwargs.get("data"))
                    keys = given if isinstance(given, dict) else [given]
                    self._keys += [(cache, key, kwargs.get("version")) for key in keys]
                return method(*args, **kwargs)

            return call

        names = ("set", "aset", "set_many", "aset_many")  # Not `add`, whose key may be another caller's lock.
        return mock.patch.multiple(cache, **{name: noting(getattr(cache, name)) for name in names})  # type: ignore[call-overload]

    def delete(self) -> None:
        for cache, key, version in self._keys:
            cache.delete(key, version=version)
