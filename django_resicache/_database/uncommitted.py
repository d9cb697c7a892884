"""Whether a query could see what its transaction has written and not yet committed.

No SQL is parsed. Every word of a statement is taken for a possible table, and the database's catalogue says which
are. So a doubt can only make a query count as having seen the writes.
"""

import re
from collections.abc import Collection
from contextlib import closing
from enum import IntFlag
from typing import Any

MOST_NAMES = 5000  # In one transaction. Raw SQL with its values spelled out has no end of words.

_WORD = re.compile(r"(?<![%\w])[^\W\d][\w$]*")
_QUOTED = re.compile(r'(?=["`\[]([^"`\[\]\n]{1,128})["`\]])')
_ROW_WRITE = re.compile(r"\s*(?:INSERT|UPDATE|DELETE)\b[^;]*;?\s*\Z", re.I)


class Kind(IntFlag):
    TABLE = 1
    READS_OTHERS = 2  # Such as a view or a function.
    WRITES_OTHERS = 4  # Such as a table with a trigger, or one whose deletes cascade.


# Each gives rows of a name and a Kind, for at least the names that it is passed.
_CATALOGUES = {
    "postgresql": """
        SELECT relname, CASE
            WHEN relkind <> 'r' OR relhassubclass OR relispartition OR relrowsecurity OR relhasrules THEN 7
            WHEN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND NOT tgisinternal)
              OR EXISTS (SELECT FROM pg_constraint WHERE confrelid = pg_class.oid
                         AND (confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r'))) THEN 5
            ELSE 1 END
        FROM pg_class WHERE relname = ANY(%(names)s::name[]) AND relkind IN ('r', 'p', 'v', 'm', 'f')
            AND relnamespace <> 'information_schema'::regnamespace
        UNION ALL
        SELECT proname, 6 FROM pg_proc WHERE proname = ANY(%(names)s::name[])
            AND provolatile <> 'i' AND pronamespace <> 'pg_catalog'::regnamespace
    """,
    "mysql": """
        SELECT table_name, IF(table_type = 'BASE TABLE', 1, 7) FROM information_schema.tables
            WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')
            AND table_name IN %(names)s
        UNION ALL SELECT event_object_table, 4 FROM information_schema.triggers WHERE trigger_schema = DATABASE()
        UNION ALL SELECT routine_name, 6 FROM information_schema.routines WHERE routine_schema = DATABASE()
        UNION ALL SELECT referenced_table_name, 4 FROM information_schema.referential_constraints
            WHERE constraint_schema = DATABASE()
            AND (delete_rule NOT IN ('RESTRICT', 'NO ACTION') OR update_rule NOT IN ('RESTRICT', 'NO ACTION'))
    """,
    "sqlite": """
        WITH objects AS (SELECT * FROM sqlite_master UNION ALL SELECT * FROM sqlite_temp_master)
        SELECT tbl_name, CASE WHEN type = 'trigger' THEN 4 WHEN rootpage = 0 THEN 7 ELSE 1 END FROM objects
        UNION ALL SELECT keys."table", 4 FROM objects, pragma_foreign_key_list(objects.name) AS keys
            WHERE type = 'table' AND sql LIKE '% ON %'
            AND (on_delete NOT IN ('RESTRICT', 'NO ACTION') OR on_update NOT IN ('RESTRICT', 'NO ACTION'))
    """,
}


def _names_in(sql: str) -> set[str]:
    return {*_WORD.findall(sql), *_QUOTED.findall(sql)}


class UncommittedWrites:
    """One transaction's."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._written: set[str] = set()
        self._anything = False
        self._kinds: dict[str, int] = {}  # By name in lower case; 0 for a word that names nothing.
        self._asked: set[str] = set()

    def __bool__(self) -> bool:
        return self._anything or bool(self._written)

    def add(self, sql: str) -> None:
        """A statement that is not a plain read."""
        if self._anything:
            return
        if _ROW_WRITE.match(sql) and len(self._written) < MOST_NAMES:
            self._written |= _names_in(sql)
        else:
            self.add_unknown()

    def add_unknown(self) -> None:
        self._anything = True

    def visible_to(self, sql: str) -> bool:
        """It may cost one query of the catalogue, for the names that this transaction has not met before."""
        if self._anything or not self._written:
            return self._anything
        read = _names_in(sql)
        if not self._look_up(read | self._written):
            self.add_unknown()
            return True
        tables = {name for name in map(str.lower, self._written) if self._kinds.get(name)}
        if not tables or any(self._kinds[name] & Kind.WRITES_OTHERS for name in tables):
            return True
        return any(name in tables or self._kinds.get(name, 0) & Kind.READS_OTHERS for name in map(str.lower, read))

    def _look_up(self, names: Collection[str]) -> bool:
        """False if the catalogue can't tell."""
        connection, new = self._connection, set(names) - self._asked
        if not new:
            return True
        if connection.vendor not in _CATALOGUES or len(self._asked) > MOST_NAMES:
            return False
        spellings = sorted(new | set(map(str.lower, new)))
        parameters = () if connection.vendor == "sqlite" else {"names": spellings}
        try:
            with closing(connection.connection.cursor()) as cursor:  # The driver's own: not one of the site's queries.
                cursor.execute(_CATALOGUES[connection.vendor], parameters)
                rows = cursor.fetchall()
        except connection.Database.Error:  # The transaction has failed, as the site's own query is about to say.
            return False
        for name, kind in rows:
            self._kinds[name.lower()] = self._kinds.get(name.lower(), 0) | kind
        self._asked |= new
        return True
