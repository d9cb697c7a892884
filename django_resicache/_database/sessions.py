"""Follows what a database session has done to its search path, its role and its choice of database.

A session is one of the driver's connections. `location` uses this to know when it must ask the server again.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from django.db.backends.base.base import BaseDatabaseWrapper

from django_resicache._core import extensions

from .sql import Statement
from .vendors import vendor_of

T = TypeVar("T")

_LOGIN_OPTIONS = ("options", "service", "assume_role", "host", "port", "dbname", "database", "db", "init_command")


class SessionPlace(NamedTuple):
    """What the server says of a session."""

    name: str
    role: str
    search_path: str


@dataclass(slots=True)
class Session:
    """What has happened on one of the driver's connections, which a pool may hand from one thread to the next."""

    login: Hashable
    path_statement: str | None = ""  # The one that set the search path. Empty: none has. None: it is not known.
    role_changed: bool = False
    used_database: str = ""  # What its last `USE` chose, for when the server doesn't say.
    changed_in_transaction: bool = False
    answer: SessionPlace | None = None  # The server's own, since the last change.
    version: int = 0  # Goes up whenever the answer may change.
    history: tuple[Hashable, str] | None = field(init=False)

    def __post_init__(self) -> None:
        self.note(self.path_statement)

    def note(self, path_statement: str | None) -> None:
        """Sessions with the same history have the same answer. One with no history must ask for itself."""
        self.path_statement, self.answer = path_statement, None
        self.version += 1
        self.history = None if path_statement is None or self.role_changed else (self.login, path_statement)


_sessions: WeakKeyDictionary[Any, Session] = WeakKeyDictionary()  # By the driver's connection.


def connected(connection: Any) -> None:
    _sessions.setdefault(connection.connection, Session(login_of(connection)))


def find(connection: Any) -> Session | None:
    """None if the connection is closed, or was opened before we watched it."""
    return None if connection.connection is None else _sessions.get(connection.connection)


def adopt(connection: Any) -> Session:
    """For a connection that was opened before we watched it, and so may have run anything."""
    session = Session(login_of(connection), path_statement=None, changed_in_transaction=True)
    _sessions[connection.connection] = session
    return session


def tenant_search_path(connection: Any) -> tuple[str, ...] | None:
    """The path that a tenant backend sets before each query. None for any backend that we don't know to do so."""
    for read in extensions.search_path_readers:
        if (path := read(connection)) is not None:
            return path
    return None


def search_path_version(connection: Any) -> Hashable:
    """Two calls give equal values only if the search path stayed the same. It makes no query."""
    if not vendor_of(connection).has_search_path:
        return None
    session, tenant_path = find(connection), tenant_search_path(connection)
    if tenant_path is not None:
        return tenant_path
    return object() if session is None or has_own_cursor(connection) else session.version


def has_own_cursor(connection: Any) -> bool:
    """Such a backend may set the search path where no execute wrapper sees it."""
    return type(connection)._cursor is not BaseDatabaseWrapper._cursor  # type: ignore[attr-defined]


def login_of(connection: Any) -> Hashable:
    """The settings that decide where a new session starts."""
    entry = connection.settings_dict
    options = entry["OPTIONS"]
    chosen = tuple(map(options.get, _LOGIN_OPTIONS)) if options else ()
    return connection.alias, entry["HOST"], entry["PORT"], entry["NAME"], entry["USER"], chosen


def follow(connection: Any, statement: Statement, params: Any, many: bool, send: Callable[[], T]) -> T:
    """Send a statement that may change the session, or undo such a change."""
    session, change = find(connection), statement.session_change
    if session is None:
        return send()
    if change is None:
        if session.changed_in_transaction:
            session.note(None)
        return send()

    is_fixed = change.sets_fixed_path and not many
    if not is_fixed and (change.may_set_role or "role" in repr(params).lower()):
        session.role_changed = True
    session.changed_in_transaction |= not connection.autocommit or change.may_begin_transaction
    session.note(None)  # As it stays if the statement fails.
    result = send()
    session.used_database = change.database or session.used_database
    if is_fixed and not (change.may_be_local and connection.autocommit):  # There, SET LOCAL does nothing.
        session.note(f"{statement.text} {params!r}")
    return result


def transaction_ending(connection: Any) -> None:
    """A rollback undoes a `SET`, and a commit undoes a `SET LOCAL`."""
    if (session := find(connection)) and session.changed_in_transaction:
        session.changed_in_transaction = False
        session.note(None)
