"""Which real database and schema a Django connection reaches now.

An alias's name doesn't say: tests point it at another database, and tenants change its search path. So the server is
asked, and the answer is remembered for every connection that logs in the same way and has run the same `SET`. After
that, these functions make no query and open no connection.

Call them where the ORM may be called. When they do have to ask, they raise what a query would.
"""

import functools
import os
import re
import uuid
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

MOST_ANSWERS = 20_000

_QUESTIONS = {
    "postgresql": "SELECT current_database(), current_user, current_setting('search_path')",
    "mysql": "SELECT DATABASE(), '', ''",
}
_LOGIN_OPTIONS = ("options", "service", "assume_role", "host", "port", "dbname", "database", "db", "init_command")

# These are matched against a statement in lower case. A false match costs only a question.
_CHANGE_WORDS = ("search_path", "set_config", "schema", "role", "authorization", "reset", "discard", "use ", "use`")
_CHANGES = re.compile(
    r"\b(?:re)?set\s+(?:session\s+|local\s+)?(?:\"?search_path|schema|role|authorization|all)\b"
    r"|\bset_config\b|\bdiscard\s+all\b|(?:^|;|\*/)\s*use\b"
)
# A statement that gives the same search path whenever it runs.
_SETS_FIXED_PATH = re.compile(
    r"\s*(?:set\s+(?:session\s+|local\s+)?search_path\s*(?:=|to\b)(?!\s*default\b)[^;]+"
    r"|select\s+set_config\(\s*'search_path'\s*,\s*(?:%s|'[^']*')\s*,\s*(?:true|false|%s)\s*\))\s*;?\s*"
)
_PROCESS = uuid.uuid4().hex


class _Answer(NamedTuple):
    name: str
    role: str
    search_path: str


@dataclass(slots=True)
class _Session:
    """What has happened on one of the driver's connections, which a pool may hand from one thread to the next."""

    login: Hashable
    path_statement: str | None = ""  # The one that set the search path. Empty: none has. None: it is not known.
    role_changed: bool = False
    changed_in_transaction: bool = False
    answer: _Answer | None = None  # The server's own, since the last change.
    history: tuple[Hashable, str] | None = field(init=False)

    def __post_init__(self) -> None:
        self.note(self.path_statement)

    def note(self, path_statement: str | None) -> None:
        """Sessions with the same history have the same answer. One with no history must ask for itself."""
        self.path_statement, self.answer = path_statement, None
        self.history = None if path_statement is None or self.role_changed else (self.login, path_statement)


_answers: dict[Hashable, _Answer] = {}  # By history.
_names: dict[Hashable, str] = {}  # By login. A PostgreSQL session can't change its database.
_sessions: WeakKeyDictionary[Any, _Session] = WeakKeyDictionary()


def database_of(connection: Any) -> str:
    """Differs between any two databases, so it belongs in an entry's key.

    One database may have several, as when it is reached both directly and through a pooler.
    """
    entry = connection.settings_dict
    if connection.vendor == "sqlite":
        if connection.is_in_memory_db():
            return f"sqlite:{_PROCESS}:{os.getpid()}:{connection.alias}:{entry['NAME']}"
        return f"sqlite:{_real_path(entry['NAME'])}"
    options = entry["OPTIONS"]
    host = entry["HOST"] or options.get("host") or options.get("service") or options.get("read_default_file") or ""
    return f"{connection.vendor}://{host}:{entry['PORT'] or options.get('port', '')}/{name_of(connection)}"


def name_of(connection: Any) -> str:
    """The same by every route to one database, so it belongs in a tag. Databases on two servers may share it."""
    if connection.vendor == "sqlite":
        return os.path.basename(_real_path(connection.settings_dict["NAME"]))
    if connection.vendor == "postgresql" and (name := _names.get(_login(connection))):
        return name
    return _answer(connection).name if connection.vendor in _QUESTIONS else str(connection.settings_dict["NAME"])


def schema_of(connection: Any) -> str:
    """What decides which table a name means. On PostgreSQL, that is the role and the search path."""
    if connection.vendor != "postgresql":
        return connection.settings_dict["USER"] if connection.vendor not in ("sqlite", "mysql") else ""
    if hasattr(connection, "_get_cursor_search_paths"):  # django-tenants, which sets the path before each query.
        return f"{connection.settings_dict['USER']}:{','.join(connection._get_cursor_search_paths())}"
    if _has_own_cursor(connection):
        connection.cursor().close()  # Another backend that may do so, perhaps where we can't see it.
        answer = _ask(connection)
    else:
        answer = _answer(connection)
    return f"{answer.role}:{answer.search_path}"


def known_state(connection: Any) -> Hashable | None:
    """A cheap value that changes whenever one of the three answers above may. None if there is no such value."""
    if connection.vendor not in _QUESTIONS:
        return _login(connection), os.getpid()
    if connection.vendor == "postgresql" and _has_own_cursor(connection):
        return None
    return _login(connection), _answer(connection)


def confirm(connection: Any) -> None:
    """Ask the server, unless this very connection has. A role's default may have changed since another one did."""
    if connection.vendor == "postgresql" and not hasattr(connection, "_get_cursor_search_paths"):
        session = _open_session(connection)
        if session.answer is None:
            _ask(connection)


def schema_holding(connection: Any, table: str) -> str:
    """The schema on the search path in which this table is found. On PostgreSQL, every call is a query."""
    if connection.vendor != "postgresql":
        return schema_of(connection)
    connection.cursor().close()  # Lets a tenant backend set its path.
    sql = "SELECT max(relnamespace::regnamespace::text) FROM pg_class WHERE oid = to_regclass(%s)"
    return str(_fetch(connection, sql, [connection.ops.quote_name(table)])[0])


@functools.lru_cache(maxsize=256)
def _real_path(name: str | os.PathLike[str] | None) -> str:
    return os.path.realpath(name or "")


def _has_own_cursor(connection: Any) -> bool:
    return type(connection)._cursor is not BaseDatabaseWrapper._cursor  # type: ignore[attr-defined]


def _login(connection: Any) -> Hashable:
    entry = connection.settings_dict
    options = entry["OPTIONS"]
    chosen = tuple(map(options.get, _LOGIN_OPTIONS)) if options else ()
    return connection.alias, entry["HOST"], entry["PORT"], entry["NAME"], entry["USER"], chosen


def _answer(connection: Any) -> _Answer:
    if connection.connection is None and (known := _answers.get((_login(connection), ""))):
        return known
    session = _open_session(connection)
    return session.answer or _answers.get(session.history) or _ask(connection)


def _open_session(connection: Any) -> _Session:
    if connection.connection is None:
        connection.ensure_connection()
    session = _sessions.get(connection.connection)
    if session is None:  # It was opened before this module was imported, so it may have run anything.
        _observe(connection)
        session = _sessions[connection.connection] = _Session(_login(connection), None, changed_in_transaction=True)
    return session


def _ask(connection: Any) -> _Answer:
    session = _open_session(connection)
    answer = session.answer = _Answer(*map(str, _fetch(connection, _QUESTIONS[connection.vendor])))
    if len(_answers) + len(_names) >= MOST_ANSWERS:
        _answers.clear()
        _names.clear()
    _names[session.login] = answer.name
    if session.history:
        _answers[session.history] = answer
    return answer


def _fetch(connection: Any, sql: str, params: list[str] | None = None) -> tuple[Any, ...]:
    # Execute wrappers see it, since it may begin a snapshot. A site's `assertNumQueries` doesn't.
    with connection.wrap_database_errors, connection.make_cursor(connection.create_cursor()) as cursor:
        cursor.execute(sql, params)
        return tuple(cursor.fetchone())


def _observe(connection: Any) -> None:
    if _execute not in connection.execute_wrappers:
        # First, because `connection.execute_wrapper()` removes the last one when its block ends.
        connection.execute_wrappers.insert(0, _execute)
        for name in ("_commit", "_rollback", "_close"):
            setattr(connection, name, functools.partial(_end_transaction, connection, getattr(connection, name)))


def _execute(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
    connection = context["connection"]
    text = sql.as_string(connection.connection) if hasattr(sql, "as_string") else str(sql)
    lower = text.lower()
    changes = any(word in lower for word in _CHANGE_WORDS) and _CHANGES.search(lower)
    may_undo = lower.startswith(("rollback", "commit", "abort", "end"))
    if not (changes or may_undo) or (session := _sessions.get(connection.connection)) is None:
        return execute(sql, params, many, context)
    if may_undo and not changes:
        if session.changed_in_transaction:
            session.note(None)
        return execute(sql, params, many, context)

    fixed = not many and _SETS_FIXED_PATH.fullmatch(lower)
    if not fixed and ("role" in lower or "authorization" in lower or "role" in repr(params).lower()):
        session.role_changed = True
    session.changed_in_transaction |= not connection.autocommit or "begin" in lower
    session.note(None)  # As it stays if the statement fails.
    result = execute(sql, params, many, context)
    # Outside a transaction, SET LOCAL does nothing.
    may_be_local = "local" in lower or ("set_config" in lower and "false" not in lower)
    if fixed and not (may_be_local and connection.autocommit):
        session.note(f"{text} {params!r}")
    return result


def _end_transaction(connection: Any, end: Callable[[], object]) -> object:
    """A rollback undoes a `SET`, and a commit undoes a `SET LOCAL`."""
    session = None if connection.connection is None else _sessions.get(connection.connection)
    if session and session.changed_in_transaction:
        session.changed_in_transaction = False
        session.note(None)
    return end()


def _connected(connection: Any, **kwargs: Any) -> None:
    if connection.vendor in _QUESTIONS:
        _observe(connection)
        _sessions.setdefault(connection.connection, _Session(_login(connection)))


connection_created.connect(_connected)
# Ahead of the site's own receivers, which may set the search path.
connection_created.receivers.insert(0, connection_created.receivers.pop())
