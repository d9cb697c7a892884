"""PostgreSQL, through psycopg 2 or 3."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DatabaseError

from .base import Vendor

_IDLE, _IN_TRANSACTION, _FAILED = 0, 2, 3  # libpq's PQTRANS_IDLE, PQTRANS_INTRANS and PQTRANS_INERROR.
_REFUSALS = ("42", "0A", "XX")  # The classes of error: a bad name or no privilege, not supported, an extension's own.


class PostgreSQL(Vendor):
    is_tested = True
    has_search_path = True
    pooler_may_rename = True
    failure_spoils_transaction = True
    isolation_needs_begin = True
    defers_constraints = True
    compares_text_exactly = True
    cancelling_method = "cancel"

    name_sql = "SELECT current_catalog"  # A keyword, so unlike a function it can't be revoked.
    location_sql = "SELECT current_database(), current_user, current_setting('search_path')"
    table_schema_sql = "SELECT max(relnamespace::regnamespace::text) FROM pg_class WHERE oid = to_regclass(%s)"
    read_only_sql = "SELECT pg_is_in_recovery()"
    snapshot_sql = "SHOW transaction_isolation"
    settings_sql = "SELECT array(SELECT current_setting(name, true) FROM unnest(%s::text[]) name)"
    hides_rows_sql = "SELECT row_security_active(%s::text)"
    unix_time_sql = "SELECT extract(epoch FROM clock_timestamp())"

    links_sql = """
        WITH views AS (
            SELECT relname, ev_class, refclassid, refobjid FROM pg_rewrite
                JOIN pg_class ON pg_class.oid = ev_class AND relkind = 'v'
                JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid
            WHERE relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
        ), keys AS (
            SELECT parent.relname AS parent, child.relname AS child, confdeltype, confupdtype FROM pg_constraint
                JOIN pg_class parent ON parent.oid = confrelid JOIN pg_class child ON child.oid = conrelid
            WHERE confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd')
        ), functions AS (
            SELECT proname, provolatile, prosrc, prosqlbody, EXISTS (SELECT FROM pg_depend
                WHERE classid = 'pg_proc'::regclass AND objid = pg_proc.oid AND deptype = 'e') AS is_of_extension
            FROM pg_proc WHERE prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
                AND pronamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
        ), trees AS (  -- Turning these back into SQL would wait for any lock on their tables.
            SELECT proname AS name, prosqlbody::text AS tree FROM functions WHERE NOT is_of_extension
            UNION ALL SELECT relname, ev_action::text FROM pg_rewrite
                JOIN (SELECT DISTINCT ev_class, relname FROM views) named USING (ev_class)
        ), secured AS (
            SELECT relname AS name FROM pg_class WHERE relrowsecurity
            UNION SELECT proname FROM functions WHERE NOT is_of_extension AND prosrc ILIKE '%current_setting%'
            UNION SELECT name FROM trees WHERE tree ~ ':funcid (2077|3294) '  -- The two forms of current_setting.
        )
        SELECT 'view', views.relname::text, source.relname::text FROM views
            JOIN pg_class source ON refclassid = 'pg_class'::regclass AND source.oid = refobjid
        UNION SELECT 'view', relname, '*' FROM views
            JOIN pg_proc ON refclassid = 'pg_proc'::regclass AND pg_proc.oid = refobjid AND provolatile <> 'i'
        UNION SELECT 'view', proname, '*' FROM functions WHERE provolatile <> 'i' AND NOT is_of_extension
        UNION SELECT 'partition', parent.relname, child.relname FROM pg_inherits
            JOIN pg_class parent ON parent.oid = inhparent AND parent.relkind IN ('r', 'p')
            JOIN pg_class child ON child.oid = inhrelid
        UNION SELECT 'secured', name, '' FROM secured
        UNION SELECT 'policy', guarded.relname, coalesce(source.relname, '*') FROM pg_policy
            JOIN pg_class guarded ON guarded.oid = polrelid
            JOIN pg_depend ON classid = 'pg_policy'::regclass AND objid = pg_policy.oid AND refobjid <> polrelid
            LEFT JOIN pg_class source ON refclassid = 'pg_class'::regclass AND source.oid = refobjid
            WHERE refclassid IN ('pg_class'::regclass, 'pg_proc'::regclass)
        UNION SELECT 'literal', (regexp_matches(prosrc, $$'([\\w.]+)'$$, 'g'))[1], '' FROM functions
            WHERE EXISTS (SELECT FROM secured)
        UNION SELECT 'constant', (regexp_matches(tree, ':consttype (?:25|1043) [^][{}]*\\[([^]]*)', 'g'))[1], '' FROM (
            SELECT polqual::text AS tree FROM pg_policy UNION ALL SELECT tree FROM trees
            UNION ALL SELECT prosqlbody::text FROM functions WHERE is_of_extension
        ) code WHERE EXISTS (SELECT FROM secured)
        UNION SELECT 'readable', name, '' FROM pg_settings WHERE EXISTS (SELECT FROM secured)
        UNION SELECT 'delete', parent, child FROM keys WHERE confdeltype IN ('c', 'n', 'd')
        UNION SELECT 'update', parent, child FROM keys WHERE confupdtype IN ('c', 'n', 'd')
        UNION SELECT 'trigger', relname, CASE
            WHEN pronamespace = 'pg_catalog'::regnamespace THEN relname::text  -- Such as tsvector_update_trigger.
            WHEN lanname = 'plpgsql' AND prosrc NOT ILIKE '%execute%' THEN prosrc
            ELSE '' END
            FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
                LEFT JOIN pg_proc ON pg_proc.oid = tgfoid LEFT JOIN pg_language ON pg_language.oid = prolang
            -- Built-in internal ones enforce constraints. A partition's copy of a site's trigger may be internal too.
            WHERE NOT tgisinternal OR pronamespace <> 'pg_catalog'::regnamespace
        UNION SELECT 'trigger', relname, '' FROM pg_rewrite JOIN pg_class ON pg_class.oid = ev_class
            WHERE ev_type <> '1' AND relnamespace <> 'pg_catalog'::regnamespace  -- A rule for writes.
        UNION SELECT 'table', relname, '' FROM pg_class WHERE relkind IN ('r', 'p', 'm', 'f') AND NOT relispartition
            AND relpersistence <> 't'
            AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
    """

    # Every step has an index, so other tenants' schemas cost nothing. A cascade is found by its internal trigger,
    # since pg_constraint has no index on the table referred to. OFFSET keeps the planner from reading all triggers.
    # relhasrules and relhassubclass stay true after the last rule or child is dropped, so each is confirmed.
    kinds_sql = """
        SELECT relname, CASE
            WHEN relkind <> 'r' OR relispartition OR relrowsecurity THEN 7
            WHEN relhasrules AND EXISTS (SELECT FROM pg_rewrite WHERE ev_class = pg_class.oid OFFSET 0) THEN 7
            WHEN relhassubclass AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = pg_class.oid OFFSET 0) THEN 7
            WHEN EXISTS (
                SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND (NOT tgisinternal OR tgfoid IN (
                    '"RI_FKey_cascade_del"'::regproc, '"RI_FKey_cascade_upd"'::regproc,
                    '"RI_FKey_setnull_del"'::regproc, '"RI_FKey_setnull_upd"'::regproc,
                    '"RI_FKey_setdefault_del"'::regproc, '"RI_FKey_setdefault_upd"'::regproc
                )) OFFSET 0
            ) THEN 5
            ELSE 1 END
        FROM pg_class WHERE relname = ANY(%(names)s::name[]) AND relkind IN ('r', 'p', 'v', 'm', 'f')
            AND relnamespace = ANY(ARRAY(
                SELECT oid FROM pg_namespace WHERE nspname <> 'information_schema'
                    AND (%(all_schemas)s OR nspname = ANY(current_schemas(true)))
            ))
        UNION ALL
        SELECT proname, CASE provolatile WHEN 's' THEN 2 ELSE 14 END FROM pg_proc WHERE proname = ANY(%(names)s::name[])
            AND provolatile <> 'i' AND pronamespace <> 'pg_catalog'::regnamespace
        UNION ALL
        SELECT nspname, 16 FROM pg_namespace WHERE nspname = ANY(%(names)s::name[])
            AND nspname <> ALL(current_schemas(true))
    """

    shape_sql = """
        SELECT attname::text, attnum = ANY(indkey) FROM pg_class
            JOIN pg_attribute ON attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped
            JOIN pg_index ON indrelid = pg_class.oid AND indisprimary
        WHERE pg_class.oid = to_regclass(%(quoted_name)s) AND relkind = 'r'
            AND has_table_privilege(pg_class.oid, 'SELECT') AND NOT (relrowsecurity OR relispartition)
            AND NOT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = pg_class.oid)
            AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = pg_class.oid)
    """

    # A hardening script may have revoked these two tables. Each of the site's functions is then found by its tie to
    # its schema, and is taken for the worst: volatile, with a body that runs any SQL and reads any setting.
    stand_ins_sql = """
        WITH pg_proc AS (
            SELECT objid AS oid, parts[cardinality(parts)]::name AS proname, refobjid AS pronamespace,
                'v'::"char" AS provolatile, 0::oid AS prorettype, 0::oid AS prolang,
                'EXECUTE current_setting'::text AS prosrc, NULL::text AS prosqlbody
            FROM pg_depend, parse_ident(CASE classid WHEN 'pg_proc'::regclass THEN objid::regproc::text END) AS parts
            WHERE classid = 'pg_proc'::regclass AND refclassid = 'pg_namespace'::regclass
        ), pg_settings AS (SELECT ''::text AS name WHERE false)
    """

    # The search path that a session starts with comes first: a tenant's schema may have a copy of the table, which no
    # poller would look at. A standby has no table of its own.
    find_outbox_sql = """
        SELECT quote_ident(nspname) || '.' || quote_ident(relname)
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace, pg_settings, array_position(
            string_to_array(translate(replace(reset_val, '$user', current_user), '" ', ''), ','), nspname::text
        ) AS place
        WHERE relname = %s AND pg_settings.name = 'search_path' AND NOT pg_is_in_recovery()
            AND (place IS NOT NULL OR pg_table_is_visible(pg_class.oid))
        ORDER BY place LIMIT 1
    """

    # A name stands for its tables in every schema, and for their partitions. A TRUNCATE changes no count that we read,
    # but gives the table a new file, and ALTER TABLE a new xmin. Counts that were reset may come back to an old value,
    # so the times of the resets go in too: the background writer's is that of the last crash.
    # A session reports its counts only between transactions: at once, or up to 10 s later. So while any is in a
    # long one, or in one whose age we may not see, every commit in the cluster counts as a write.
    # Before version 15 an idle session may never report. A view, a foreign table and Citus's tables have no counts.
    write_counts_sql = """
        WITH RECURSIVE listed AS (SELECT unnest(%s::text[]) AS name), parts AS (
            SELECT name, pg_class.oid FROM listed JOIN pg_class ON lower(relname) = name::name
            WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'
            UNION SELECT name, inhrelid FROM parts JOIN pg_inherits ON inhparent = parts.oid
        ), server AS (
            SELECT
                current_setting('track_counts')::bool AND current_setting('server_version_num')::int >= 150000
                    AND NOT pg_is_in_recovery()
                    AND NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')
                    AND NOT EXISTS (
                        SELECT FROM pg_db_role_setting, unnest(setconfig) AS setting
                        WHERE starts_with(setting, 'track_counts=')
                    ) AS counts_writes,
                concat_ws(
                    ' ', extract(epoch FROM pg_postmaster_start_time()),
                    extract(epoch FROM pg_stat_get_db_stat_reset_time(pg_database.oid)),
                    extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()),
                    CASE WHEN EXISTS (
                        SELECT FROM pg_stat_activity JOIN pg_locks USING (pid)
                        WHERE datid = pg_database.oid AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
                            AND locktype = 'virtualxid'
                            AND coalesce(least(xact_start, query_start) < now() - interval '1 second', true)
                    ) THEN txid_current_snapshot()::text END
                ) AS state,
                pg_database.oid AS database_id
            FROM pg_database WHERE datname = current_database()
        )
        SELECT name,
            CASE WHEN counts_writes AND bool_and(relkind IS NULL OR relkind IN ('r', 'p', 'm')) THEN
                state || md5(string_agg(concat_ws(
                    ' ', oid, relfilenode, pg_class.xmin, pg_stat_get_tuples_inserted(oid),
                    pg_stat_get_tuples_updated(oid), pg_stat_get_tuples_deleted(oid)
                ), ',' ORDER BY oid))
            END,
            concat_ws(' ', current_database(), database_id, name, min(oid)),
            pg_is_in_recovery()
        FROM server, listed LEFT JOIN parts USING (name) LEFT JOIN pg_class USING (oid)
        GROUP BY name, counts_writes, state, database_id
    """

    def is_idle(self, connection: Any) -> bool:
        return bool(connection.connection.info.transaction_status == _IDLE)

    def is_ready(self, connection: Any) -> bool:
        info = connection.connection.info
        return info.transaction_status in (_IDLE, _IN_TRANSACTION) and not getattr(info, "pipeline_status", 0)

    def has_failed(self, connection: Any) -> bool:
        return bool(connection.connection.info.transaction_status == _FAILED)

    def connected_name(self, connection: Any) -> str:
        return str(connection.connection.info.dbname)

    def time_zone(self, connection: Any) -> str:
        """The driver hears of a `SET TIME ZONE`."""
        return f"{connection.timezone_name} {connection.connection.info.parameter_status('TimeZone')}"

    def keeps_snapshot(self, connection: Any, setting: str | None) -> bool:
        return setting != "read committed"

    def pool_has_waiters(self, connection: Any) -> bool:
        return bool(connection.pool and connection.pool.get_stats()["requests_waiting"])

    def lock_waiters_sql(self, connection: Any) -> str:
        return """
            SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid)))
        """

    def is_refusal(self, error: DatabaseError) -> bool:
        code = getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "pgcode", None)
        return str(code).startswith(_REFUSALS)

    @contextmanager
    def without_waiting(self, connection: Any) -> Iterator[None]:
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL lock_timeout = '1ms'")  # 0 would mean for ever.
        yield
