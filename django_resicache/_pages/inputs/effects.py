"""Sees what a view does besides answering, which a hit would skip, and whether it renders a template."""

import functools
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.conf import settings
from django.core.cache.backends.dummy import DummyCache
from django.core.mail import EmailMessage
from django.db.utils import DatabaseErrorWrapper, InterfaceError, OperationalError
from django.utils.module_loading import import_string

from django_resicache import _aliases
from django_resicache._backend import observers
from django_resicache._backend.client import COLLECTION_READS, COLLECTION_WRITES
from django_resicache._core import extensions, patches
from django_resicache._core.load.exemption import counted_page
from django_resicache._core.load.reasons import Reason
from django_resicache._core.patches import Feature
from django_resicache._database import hooks
from django_resicache._database.sql import Impurity, Statement
from django_resicache._pages.code_lines import line_of_caller
from django_resicache._pages.row_names import name_of_template

from . import counting

_CACHE_WRITES = (
    *("set", "add", "set_many", "incr", "decr", "incr_version", "touch", "expire", "pexpire", "expire_at"),
    *("pexpire_at", "persist", "delete", "delete_many", "delete_pattern", "clear", "invalidate", "invalidate_tags"),
    *COLLECTION_WRITES,
)
_TEMPLATES = (
    "django.template.base.Template",
    "django.template.base.PartialTemplate",  # Since Django 6.
    "django.template.backends.jinja2.Template",
)
_CACHE_READS = ("get", "get_many", "has_key", "ttl", "pttl", "keys", "iter_keys", *COLLECTION_READS)
_TASK_ENQUEUED = "django.tasks.signals.task_enqueued"  # Since Django 6.


@dataclass(slots=True)
class Conduct:
    """What one run of a view has done."""

    earlier_tags: frozenset[bytes] = frozenset()  # From the queries of middleware, which say nothing about the view.
    effects: dict[str, Reason] = field(default_factory=dict)  # The first of each kind, by its code.
    rendered_template: bool = False
    first_template: str = ""  # The name of the first that had one.
    allowed: tuple[str, ...] = ()  # The codes that its rule allows. Such effects are noted all the same.

    @contextmanager
    def watched(self) -> Iterator[None]:
        connected = _watch_tasks()
        token = _running.set((*_running.get(), self))
        try:
            with observers.observed_by(self):
                yield
        finally:
            _running.reset(token)
        for module in _watch_tasks() - connected:  # It was first imported just now, and may have been used unseen.
            self.note("task", f"import {module}")

    def note(self, code: str, cause: str = "") -> None:
        if code not in self.effects:
            self.effects[code] = Reason(code, cause or line_of_caller())

    def note_cache_write(self) -> None:
        self.note("cache-write")

    def note_unfollowed_read(self) -> None:
        if counted_page():
            self.note("service")


_running: ContextVar[tuple[Conduct, ...]] = ContextVar("resicache_conduct", default=())


def note(code: str, cause: str = "") -> None:
    for conduct in _running.get():
        conduct.note(code, cause)


def _noting_template(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def render(template: object, *args: Any, **kwargs: Any) -> Any:
        for conduct in _running.get():
            conduct.rendered_template = True
            conduct.first_template = conduct.first_template or name_of_template(template)
        return method(template, *args, **kwargs)

    return render


def _note_statement(watcher: object, statement: Statement, params: object) -> None:
    if _running.get() and (statement.change or statement.acts_without_writing):
        note("database-write", statement.target or "?")
    if Impurity.CHANCE in statement.impurity and counting.counted_page():
        note("unstable", "its SQL uses random numbers")  # Two renders may well pick the same row.


def _noting_failure(convert: Callable[..., Any]) -> Callable[..., Any]:
    """A view may catch the error and show that its database is away. No write will end that page."""

    @functools.wraps(convert)
    def leave(*args: Any) -> Any:
        try:
            return convert(*args)
        except (OperationalError, InterfaceError) as error:
            note("failed", type(error).__name__)
            raise

    return leave


def _note_task(**kwargs: object) -> None:
    note("task")


def watch() -> None:
    """Only a site that has the middleware pays for these hooks."""
    _watch_django()
    for alias in settings.CACHES.keys() - _aliases.ours():  # A throttle may count in any. Ours reports its writes.
        _watch_cache(import_string(settings.CACHES[alias]["BACKEND"]))


@functools.cache
def _watch_django() -> None:
    hooks.read_listeners.append(_note_statement)
    patches.wrap(Feature.MIDDLEWARE, DatabaseErrorWrapper, "__exit__", _noting_failure)
    # `send` calls the first. `send_mass_mail` goes straight to a backend, which calls one or the other.
    for name in ("recipients", "message"):
        _patch(EmailMessage, name, functools.partial(note, "mail"))
    for path in _TEMPLATES:
        with suppress(ImportError):
            patches.wrap(Feature.MIDDLEWARE, import_string(path), "render", _noting_template)


def _watch_tasks() -> frozenset[str]:
    """Listen to the task signals that the site has imported, and give their modules. Each render calls it.

    Importing a package that is only installed can do harm: one brings in the admin before gevent has patched.
    """
    connected = set()
    for path in (_TASK_ENQUEUED, *extensions.task_signals):
        module, _, name = path.rpartition(".")
        if (signal := getattr(sys.modules.get(module), name, None)) is not None:
            _connect(signal)
            connected.add(module)
    return frozenset(connected)


@functools.cache
def _connect(signal: Any) -> None:
    signal.connect(_note_task)


@functools.cache
def _watch_cache(backend: type) -> None:
    reports = dict.fromkeys(_CACHE_WRITES, observers.report_write)
    if not issubclass(backend, DummyCache):  # Its answers never change.
        reports |= dict.fromkeys(_CACHE_READS, observers.report_unfollowed_read)
    reports |= {f"a{name}": report for name, report in reports.items()}
    names = [name for name in reports if callable(getattr(backend, name, None))]
    for name in names:
        _patch(backend, name, reports[name])
    # Sentry and the debug toolbar give an instance methods of its own, which call those that the class had then.
    # Such an instance may belong to another thread or be kept by a module, so `caches` can't list them all.
    for instance in [referrer for referrer in gc.get_referrers(backend) if type(referrer) is backend]:
        for name in vars(instance).keys() & names:
            _patch(instance, name, reports[name])


def _patch(owner: object, name: str, hook: Callable[[], None]) -> None:
    patches.wrap(Feature.MIDDLEWARE, owner, name, functools.partial(_calling_first, hook))


def _calling_first(hook: Callable[[], None], method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        hook()
        return method(*args, **kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        hook()
        return await method(*args, **kwargs)

    return functools.wraps(method)(acall if iscoroutinefunction(method) else call)
