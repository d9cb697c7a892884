"""PostgreSQL's row-level security, under which one query gives each tenant other rows.

A policy goes by the role, which `location` follows, or by a setting of the session, such as "app.tenant". A view or a
function that reads such a setting counts too.
"""

import traceback
from typing import Any

from . import hooks, location, questions, reach, schema
from .sql import Statement
from .vendors import vendor_of


def applies_to(connection: Any, statement: Statement) -> bool:
    """Whether the statement, which may be only a table's name, may read a table whose rows depend on a setting.

    True if the catalogue can't tell.
    """
    if not vendor_of(connection).has_row_security:
        return False
    if (known := schema.links_of(connection)) is None:
        return True
    may_read_settings = known.policy_settings or not known.knows_settings
    return bool(may_read_settings and known.secured & reach.names_read(known, statement))


def settings_of(connection: Any) -> tuple[tuple[str, str | None], ...]:
    """The session's values of the settings that a policy may read, or None for one that is unset.

    It makes a query, and may raise `CannotTell`.
    """
    connection.cursor().close()  # Connects, and lets a tenant backend make its settings.
    if (known := schema.links_of(connection)) is None or not known.knows_settings:
        raise questions.CannotTell(connection, "which settings its row-level security reads")
    return _values_of(connection, known.policy_settings)


def named_by(connection: Any, statement: Statement) -> frozenset[str]:
    """The settings that a query of the site's reads in its own text. An empty name is one that we can't ask for."""
    if not statement.settings_read or statement.change or location.is_own_question(statement.text):
        return frozenset()
    return statement.settings_read if vendor_of(connection).has_row_security else frozenset([""])


def is_switch(connection: Any, statement: Statement) -> bool:
    """Whether the statement, which is about to be sent, may change the tenant in a way that `settings_of` would miss.

    It asks through the backend, `connection_created` receivers and execute wrappers, so it sees what they set.
    """
    if not (vendor_of(connection).has_row_security and statement.changes_sites_setting):
        return False
    calls = [(frame.f_globals.get("__name__", ""), frame.f_code.co_name) for frame, _ in traceback.walk_stack(None)]
    is_by_backend = any(".db.backends." in module and name in ("connect", "cursor") for module, name in calls)
    is_by_wrapper = calls.count((hooks.__name__, "_execute")) > 1  # Our own wrapper is around another statement too.
    return not (is_by_backend or is_by_wrapper)


def setting_of(connection: Any, name: str) -> str | None:
    """As `settings_of`, for one setting."""
    connection.cursor().close()
    return _values_of(connection, [name])[0][1]


def _values_of(connection: Any, names: list[str]) -> tuple[tuple[str, str | None], ...]:
    if not (rows := questions.ask(connection, vendor_of(connection).settings_sql, [names], through_wrappers=True)):
        raise questions.CannotTell(connection, "the session's settings")
    return tuple(zip(names, rows[0][0], strict=True))
