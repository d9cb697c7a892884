"""PostgreSQL's row-level security, under which one query gives each tenant other rows.

A policy goes by the role, which `identity` follows, or by a setting of the session, such as "app.tenant". A view or a
function that reads such a setting counts too.
"""

from typing import Any

from . import identity, reach


def applies_to(connection: Any, sql: str) -> bool:
    """Whether the statement, or a table's name, may read a table whose rows depend on such a setting."""
    if connection.vendor != "postgresql" or (known := reach.links_of(connection)) is None:
        return False  # If the catalogue can't be read, the transaction has failed, and the statement will too.
    return bool(known.policy_settings and known.secured & reach.names_read(known, sql))


def settings_of(connection: Any) -> tuple[tuple[str, str | None], ...]:
    """The session's values of the settings that a policy may read, or None for one that is unset. It makes a query."""
    connection.cursor().close()  # Connects, and lets a tenant backend make its settings.
    known = reach.links_of(connection)
    names = known.policy_settings if known else []
    sql = "SELECT array(SELECT current_setting(name, true) FROM unnest(%s::text[]) name)"
    return tuple(zip(names, identity.fetch(connection, sql, [names])[0], strict=True))
