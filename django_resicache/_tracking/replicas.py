"""Whether a connection reaches a replica, whose data may be behind its primary's."""

import functools
import time
from contextlib import closing
from typing import Any

from django.db import connections, models, router

from django_resicache._database import sessions

MEMORY_S = 60  # For which a server is taken to keep its role.

_QUESTIONS = {"postgresql": "SELECT pg_is_in_recovery()", "mysql": "SELECT @@global.read_only"}


def primary_of(connection: Any, model: type[models.Model]) -> Any | None:
    """The connection through which this one's rows of the model are written. None if it is no replica."""
    if mirrored := connection.settings_dict.get("TEST", {}).get("MIRROR"):
        return connections[mirrored]
    if router.routers:
        written_to = router.db_for_write(model, instance=model.from_db(connection.alias, (), ()))
        if written_to != connection.alias:
            return connections[written_to]
    # With no router, only the server can say. Such a replica has its primary's name.
    if len(connections.settings) > 1 and connection.vendor in _QUESTIONS:
        period = int(time.monotonic() // MEMORY_S)
        if _is_read_only(connection.alias, sessions.login_of(connection), period):
            return connection
    return None


@functools.lru_cache(maxsize=256)
def _is_read_only(alias: str, login: object, period: int) -> bool:
    connection = connections[alias]
    with connection.wrap_database_errors, closing(connection.connection.cursor()) as cursor:
        cursor.execute(_QUESTIONS[connection.vendor])
        return bool(cursor.fetchone()[0])
