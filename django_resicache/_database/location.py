"""Which real database and schema a Django connection reaches now.

An alias's name doesn't say: tests point it at another database, and tenants change its search path. So the server is
asked, and the answer is remembered for every connection that logs in the same way and has run the same `SET`. After
that, these functions make no query and open no connection.

The exception is a search path that a `connection_created` receiver sets, which needs the connection.

Call them where the ORM may be called. They raise if the server can't be reached. If it is reached and can't tell, a
name for an entry's key is one that was never given before (see `is_unknown`), so no entry is found under it.
"""

import functools
import os
import uuid
from collections.abc import Hashable
from typing import Any

from django_resicache._core.memo import Memo

from . import questions, sessions
from .hooks import watcher_of
from .questions import CannotTell
from .sessions import Session, SessionPlace, has_own_cursor, login_of
from .vendors import MySQL, PostgreSQL, vendor_of

MOST_ANSWERS = 20_000

_PROCESS = uuid.uuid4().hex
_UNKNOWN = "<unknown>"


_answers: Memo[Hashable, SessionPlace] = Memo(MOST_ANSWERS)  # By history.
_names: Memo[Hashable, str] = Memo(MOST_ANSWERS)  # By login. A PostgreSQL session can't change its database.


def database_of(connection: Any) -> str:
    """Differs between any two databases, so it belongs in an entry's key.

    One database may have several, as when it is reached both directly and through a pooler.
    """
    entry, vendor = connection.settings_dict, vendor_of(connection)
    if vendor.is_a_file:
        if vendor.is_in_memory(connection):
            return f"sqlite:{_PROCESS}:{os.getpid()}:{connection.alias}:{entry['NAME']}"
        return f"sqlite:{_real_path(entry['NAME'])}"
    options = entry["OPTIONS"]
    host = entry["HOST"] or options.get("host") or options.get("service") or options.get("read_default_file") or ""
    name = _real_name(connection) or _unknown()
    return f"{vendor.name}://{host}:{entry['PORT'] or options.get('port', '')}/{name}"


def name_of(connection: Any) -> str:
    """The same by every route to one database, so it belongs in a tag. Databases on two servers may share it.

    If the server can't tell, it is the name in the last `USE` or in the settings, so that a write has tags to end.
    """
    if name := _real_name(connection) or _learn_name(connection):
        return name
    session = sessions.find(connection)
    return (session and session.used_database) or name_in_settings(connection)


def learn_name_on_connecting(connection: Any, **signal_arguments: object) -> None:
    """By the time of a write, a pipeline or the site's wrappers may be in the way.

    If one of the site's receivers has begun a transaction, a query would fix its snapshot and its isolation level.
    """
    vendor = vendor_of(connection)
    if vendor.name_sql and connection.connection is not None and vendor.is_idle(connection):
        _learn_name(connection)


def _learn_name(connection: Any) -> str | None:
    """Ask for the name behind a pooler's alias, unless it is known. Tags under the alias would miss most readers."""
    if not (sql := vendor_of(connection).name_sql):
        return None
    login = login_of(connection)
    if not _names.get(login) and (rows := questions.ask(connection, sql)):
        _names[login] = str(rows[0][0])
    return _names.get(login)


def name_without_asking(connection: Any) -> str:
    """What `name_of` is likely to give, for a database that doesn't answer."""
    if vendor_of(connection).is_a_file:
        return name_of(connection)
    return _names.get(login_of(connection)) or name_in_settings(connection)


def names_to_follow(connection: Any) -> set[str]:
    """All that `name_of` may give a writer on this connection, for a reader's tags. It may raise `CannotTell`."""
    if not (name := _real_name(connection)):
        raise CannotTell(connection, "its name")
    return {name, name_in_settings(connection)} if vendor_of(connection).pooler_may_rename else {name}


def name_in_settings(connection: Any) -> str:
    """The database's real name, unless a pooler gives it another or the session has run `USE`."""
    entry = connection.settings_dict
    if name := entry["OPTIONS"].get("dbname") or entry["OPTIONS"].get("database") or entry["NAME"]:
        return str(name)
    return "" if connection.connection is None else vendor_of(connection).connected_name(connection)


def is_unknown(name: str) -> bool:
    """Whether it holds an answer of `database_of` or `schema_of` that the server did not give."""
    return _UNKNOWN in name


def schema_of(connection: Any) -> str:
    """What decides which table a name means. On PostgreSQL, that is the role and the search path."""
    vendor = vendor_of(connection)
    if not vendor.has_search_path:
        return connection.settings_dict["USER"] if vendor.user_may_choose_schema else ""
    if (tenant_path := sessions.tenant_search_path(connection)) is not None:
        return f"{connection.settings_dict['USER']}:{','.join(tenant_path)}"
    if has_own_cursor(connection):
        connection.cursor().close()  # Another backend that may do so, perhaps where we can't see it.
        answer = _ask(connection)
    else:
        answer = _answer(connection)
    return f"{answer.role}:{answer.search_path}" if answer else _unknown()


def place_of(connection: Any) -> tuple[str | None, ...]:
    """All that decides which rows an open connection gives. Its alias stands for the rest of its settings."""
    zone = vendor_of(connection).time_zone(connection)
    return connection.alias, database_of(connection), schema_of(connection), zone


def known_state(connection: Any) -> Hashable | None:
    """A cheap value that changes whenever one of the three answers above may. None if there is no such value."""
    vendor = vendor_of(connection)
    if not vendor.has_sessions:
        return login_of(connection), os.getpid()
    if vendor.has_search_path and has_own_cursor(connection):
        return None
    answer = _answer(connection)
    return (login_of(connection), answer) if answer else None


def is_own_question(sql: str) -> bool:
    return sql in (PostgreSQL.location_sql, MySQL.location_sql)


def confirm(connection: Any) -> bool:
    """Ask the server, unless this very connection has. A role's default may have changed since another one did.

    False if it can't tell.
    """
    if not vendor_of(connection).has_search_path or sessions.tenant_search_path(connection) is not None:
        return True
    return bool(_open_session(connection).answer or _ask(connection))


def schema_holding(connection: Any, table: str) -> str:
    """The schema on the search path in which this table is found.

    On PostgreSQL every call is a query, and may raise `CannotTell`.
    """
    if not (sql := vendor_of(connection).table_schema_sql):
        return schema_of(connection)
    connection.cursor().close()  # Lets a tenant backend set its path.
    if not (rows := questions.ask(connection, sql, [connection.ops.quote_name(table)], through_wrappers=True)):
        raise CannotTell(connection, f"which schema holds {table}")
    return str(rows[0][0])


def _real_name(connection: Any) -> str | None:
    vendor = vendor_of(connection)
    if vendor.is_a_file:
        return os.path.basename(_real_path(connection.settings_dict["NAME"]))
    if not vendor.has_sessions:
        return str(connection.settings_dict["NAME"]) or connection.alias
    if not vendor.can_switch_database and (name := _names.get(login_of(connection))):
        return name
    answer = _answer(connection)
    return answer.name if answer else None


def _unknown() -> str:
    return _UNKNOWN + uuid.uuid4().hex


@functools.lru_cache(maxsize=256)
def _real_path(name: str | os.PathLike[str] | None) -> str:
    return os.path.realpath(name or "")


def _answer(connection: Any) -> SessionPlace | None:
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


def _ask(connection: Any) -> SessionPlace | None:
    session = _open_session(connection)
    if not (rows := questions.ask(connection, vendor_of(connection).location_sql, through_wrappers=True)):
        return None
    answer = session.answer = SessionPlace(*map(str, rows[0]))
    _names[session.login] = answer.name
    if session.history:
        _answers[session.history] = answer
    return answer
