"""Lets the site's code run, and takes back what can be taken back.

It changes the settings of the whole process, so it is for a command, and not for a server.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from django.conf import settings
from django.core.cache import BaseCache, caches
from django.core.files.storage import FileSystemStorage
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.db import connections, router, transaction
from django.db.models.fields.files import FieldFile
from django.test import override_settings

from django_resicache import _aliases
from django_resicache._database.sql import classify
from django_resicache._database.vendors import vendor_of

# A cache's methods that store, each with its parameters.
_SYNC_STORING = {
    "set": ("key", "value", "timeout", "version"),
    "add": ("key", "value", "timeout", "version"),
    "get_or_set": ("key", "default", "timeout", "version"),
    "set_many": ("data", "timeout", "version"),
}
_STORING = _SYNC_STORING | {f"a{name}": parameters for name, parameters in _SYNC_STORING.items()}


class NoMail(BaseEmailBackend):
    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        for message in email_messages:
            message.recipients()  # So that the page middleware sees it, as with a real backend.
        return len(email_messages)


@contextmanager
def harmless(prepare: Callable[[], None]) -> Iterator[None]:
    """Every database is rolled back, with its new rows' files. No mail is sent, and nothing is counted in `stats`.

    `prepare` runs first. Its writes are rolled back too, but are not held against the keys that the site then sets.
    """
    with ExitStack() as stack:
        stack.enter_context(uncounted())
        stack.enter_context(_without_mail())
        stack.enter_context(_without_orphaned_files())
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


@contextmanager
def _without_orphaned_files() -> Iterator[None]:
    """A thumbnail's row is rolled back after each page, so each page would leave its file under one more name.

    Only on disk. In a bucket, the live site may be saving the same name for a row that it has yet to commit.
    """
    saved: list[tuple[Any, str | None]] = []
    original = FieldFile.save

    def save(file: FieldFile, *args: Any, **kwargs: Any) -> None:
        original(file, *args, **kwargs)
        if isinstance(file.storage, FileSystemStorage):
            saved.append((file, file.name))

    try:
        with mock.patch.object(FieldFile, "save", save):
            yield
    finally:
        for file, name in saved:
            model = type(file.instance)
            rows = model._base_manager.using(router.db_for_write(model, instance=file.instance))
            if name and not rows.filter(**{file.field.name: name}).exists():
                file.storage.delete(name)


class _TaintedKeys:
    """Those that the site sets after a write to a database. They may hold a row that is about to be rolled back."""

    def __init__(self) -> None:
        self._has_written = False
        self._keys: list[tuple[BaseCache, Any, int | None]] = []

    def note_statement(self, execute: Callable[..., Any], sql: str, *others: Any) -> Any:
        self._has_written |= bool(classify(str(sql)).change)
        return execute(sql, *others)

    def watching(self, cache: BaseCache) -> Any:
        return mock.patch.multiple(cache, **{name: self._noting(cache, name) for name in _STORING})  # type: ignore[call-overload]

    def _noting(self, cache: BaseCache, name: str) -> Callable[..., Any]:
        method = getattr(cache, name)

        def note(result: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
            given = dict(zip(_STORING[name], args, strict=False)) | kwargs
            if self._has_written and _has_stored(given, result):
                self._keys += [(cache, key, given.get("version")) for key in given.get("data", [given.get("key")])]
            return result

        def call(*args: Any, **kwargs: Any) -> Any:
            return note(method(*args, **kwargs), args, kwargs)

        async def acall(*args: Any, **kwargs: Any) -> Any:
            return note(await method(*args, **kwargs), args, kwargs)

        return call if name in _SYNC_STORING else acall

    def delete(self) -> None:
        for cache, key, version in self._keys:
            cache.delete(key, version=version)


def _has_stored(given: dict[str, Any], result: Any) -> bool:
    """A key that was there already is left alone, since it may be another caller's lock."""
    if "default" in given:  # We store no loader's result after a write, and other backends pass it to `add`.
        return result is given["default"]
    return result is not False
