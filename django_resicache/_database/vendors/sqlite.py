"""SQLite, in a file or in memory."""

from typing import Any

from .base import Vendor


class SQLite(Vendor):
    is_tested = True
    is_a_file = True
    user_may_choose_schema = False
    has_one_write_lock = True
    functions_may_write = False
    compares_text_exactly = True
    runs_while_fetching = True
    rollback_resets_cursors = True  # On Python 3.10.
    cancelling_method = "interrupt"

    snapshot_sql = "PRAGMA journal_mode"
    unix_time_sql = "SELECT (julianday('now') - 2440587.5) * 86400"
    find_outbox_sql = "SELECT name FROM sqlite_master WHERE name = %s"

    links_sql = """
        WITH objects AS (SELECT * FROM sqlite_master UNION ALL SELECT * FROM sqlite_temp_master),
        keys AS (
            SELECT "table" AS parent, objects.name AS child, on_delete, on_update
            FROM objects, pragma_foreign_key_list(objects.name) WHERE type = 'table'
        )
        SELECT 'definition', name, sql FROM objects WHERE type = 'view'
        UNION ALL SELECT 'delete', parent, child FROM keys WHERE on_delete NOT IN ('RESTRICT', 'NO ACTION')
        UNION ALL SELECT 'update', parent, child FROM keys WHERE on_update NOT IN ('RESTRICT', 'NO ACTION')
        UNION ALL SELECT 'trigger', tbl_name, sql FROM objects WHERE type = 'trigger'
        UNION ALL SELECT 'table', name, '' FROM sqlite_master WHERE type = 'table'
    """

    kinds_sql = """
        WITH objects AS (SELECT * FROM sqlite_master UNION ALL SELECT * FROM sqlite_temp_master)
        SELECT tbl_name, CASE WHEN type = 'trigger' THEN 4 WHEN rootpage = 0 THEN 7 ELSE 1 END FROM objects
        UNION ALL SELECT keys."table", 4 FROM objects, pragma_foreign_key_list(objects.name) AS keys
            WHERE type = 'table' AND sql LIKE '%% ON %%'
            AND (on_delete NOT IN ('RESTRICT', 'NO ACTION') OR on_update NOT IN ('RESTRICT', 'NO ACTION'))
    """

    shape_sql = """
        SELECT info.name, info.pk FROM sqlite_master, pragma_table_info(sqlite_master.name) AS info
        WHERE sqlite_master.name = %(name)s AND sqlite_master.type = 'table' AND rootpage > 0
    """

    def is_in_memory(self, connection: Any) -> bool:
        return bool(connection.is_in_memory_db())

    def is_idle(self, connection: Any) -> bool:
        return not connection.connection.in_transaction

    def keeps_snapshot(self, connection: Any, setting: str | None) -> bool:
        return setting in ("wal", None)  # With any other journal, a reader keeps writers from committing.
