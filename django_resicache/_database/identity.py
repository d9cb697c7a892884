"""Which real database and schema a Django connection reaches now.

An alias's name doesn't say: tests point it at another database, and tenants change its search path. So the server is
asked, and the answer is remembered for every connection that logs in the same way and has run the same `SET`. After
that, these functions make no query and open no connection.

Call them where the ORM may be called. When they do have to ask, they raise what a query would.

The exception is a search path that a `connection_created` receiver sets, which needs the connection.
"""

import functools
import os
import uuid
from collections.abc import Hashable
from typing import Any

from . import sessions
from .sessions import Answer, Session, has_own_cursor, login_of
from .watching import watcher_of

MOST_ANSWERS = 20_000

_QUESTIONS = {
    "postgresql": "SELECT current_database(), current_user, current_setting('search_path')",
    "mysql": "SELECT DATABASE(), '', ''",
}
_PROCESS = uuid.uuid4().hex


_answers: dict[Hashable, Answer] = {}  # By history.
_names: dict[Hashable, str] = {}  # By login. A PostgreSQL session can't change its database.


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
    if connection.vendor == "postgresql" and (name := _names.get(login_of(connection))):
        return name
    return _answer(connection).name if connection.vendor in _QUESTIONS else str(connection.settings_dict["NAME"])


def schema_of(connection: Any) -> str:
    """What decides which table a name means. On PostgreSQL, that is the role and the search path."""
    if connection.vendor != "postgresql":
        return connection.settings_dict["USER"] if connection.vendor not in ("sqlite", "mysql") else ""
    if (tenant_path := sessions.tenant_search_path(connection)) is not None:
        return f"{connection.settings_dict['USER']}:{','.join(tenant_path)}"
    if has_own_cursor(connection):
        connection.cursor().close()  # Another backend that may do so, perhaps where we can't see it.
        answer = _ask(connection)
    else:
        answer = _answer(connection)
    return f"{answer.role}:{answer.search_path}"


def known_state(connection: Any) -> Hashable | None:
    """A cheap value that changes whenever one of the three answers above may. None if there is no such value."""
    if connection.vendor not in _QUESTIONS:
        return login_of(connection), os.getpid()
    if connection.vendor == "postgresql" and has_own_cursor(connection):
        return None
    return login_of(connection), _answer(connection)


def is_own_question(sql: str) -> bool:
    return sql in _QUESTIONS.values()


def confirm(connection: Any) -> None:
    """Ask the server, unless this very connection has. A role's default may have changed since another one did."""
    if connection.vendor == "postgresql" and sessions.tenant_search_path(connection) is None:
        session = _open_session(connection)
        if session.answer is None:
            _ask(connection)


def schema_holding(connection: Any, table: str) -> str:
    """The schema on the search path in which this table is found. On PostgreSQL, every call is a query."""
    if connection.vendor != "postgresql":
        return schema_of(connection)
    connection.cursor().close()  # Lets a tenant backend set its path.
    sql = "SELECT max(relnamespace::regnamespace::text) FROM pg_class WHERE oid = to_regclass(%s)"
    return str(fetch(connection, sql, [connection.ops.quote_name(table)])[0])


@functools.lru_cache(maxsize=256)
def _real_path(name: str | os.PathLike[str] | None) -> str:
    return os.path.realpath(name or "")


def _answer(connection: Any) -> Answer:
    if connection.connection is None and (known := _answers.get((login_of(connection), ""))):
        return known
    session = _open_session(connection)
    return session.answer or _answers.get(session.history) or _ask(connection)


def _open_session(connection: Any) -> Session:
    if connection.connection is None:
        connection.ensure_connection()
    session = sessions.find(connection)
    if session is None:
        watcher_of(connection)
        session = sessions.adopt(connection)
    return session


def _ask(connection: Any) -> Answer:
    session = _open_session(connection)
    answer = session.answer = Answer(*map(str, fetch(connection, _QUESTIONS[connection.vendor])))
    if len(_answers) + len(_names) >= MOST_ANSWERS:
        _answers.clear()
        _names.clear()
    _names[session.login] = answer.name
    if session.history:
        _answers[session.history] = answer
    return answer


def fetch(connection: Any, sql: str, params: list[Any] | None = None) -> tuple[Any, ...]:
    # Execute wrappers see it, since it may begin a snapshot. A site's `assertNumQueries` doesn't.
    with connection.wrap_database_errors, connection.make_cursor(connection.create_cursor()) as cursor:
        cursor.execute(sql, params)
        return tuple(cursor.fetchone())
