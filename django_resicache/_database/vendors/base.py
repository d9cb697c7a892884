"""What we need to know of a database, with the safe answers for one that we don't know."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from django.db import DatabaseError


class Vendor:
    """An unknown database, and the base class of the known ones.

    We can't tell what a statement reads or writes there. So we send it no SQL of our own, store nothing from it that
    would need invalidating, and leave its writes alone.
    """

    is_tested = False  # We know its SQL and its catalogue.

    # Which tables a connection reaches.
    is_a_file = False  # Or a piece of memory. There is no server.
    has_search_path = False  # A session's role and search path decide which table a name means.
    can_switch_database = False  # A session does so with USE, and a statement with a prefix to a table's name.
    pooler_may_rename = False  # So the name in the settings need not be the server's.
    user_may_choose_schema = True  # Two users may mean two tables by one name.

    # Transactions.
    failure_spoils_transaction = False  # A failed statement keeps no row, and its transaction can only roll back.
    has_one_write_lock = False  # Transactions take turns. One that has read fails where it would have waited to write.
    isolation_needs_begin = False  # The level in OPTIONS doesn't apply to a statement in autocommit.
    defers_constraints = False  # It checks some at the commit, unless it is asked to check them sooner.

    # Statements.
    functions_may_write = True  # So a SELECT may change rows.
    compares_text_exactly = False  # Unless the column has a collation.
    runs_while_fetching = False  # A statement holds its snapshot, and has no count or commit, until its last row.
    rollback_resets_cursors = False  # The driver's `rollback()` spoils those that are open.
    cancelling_method = ""  # The one of the driver's connection by which another thread stops a statement.

    # Our SQL. Where it is empty, this database can't be asked.
    links_sql = ""  # Gives rows of a kind of link, the name that it starts from, and the name or SQL that it leads to.
    kinds_sql = ""  # Takes `names` and `all_schemas`. Gives rows of a name and its `Kind`, for at least those names.
    shape_sql = ""  # Takes `name` and `quoted_name`. For a plain table, gives each column and whether it is in the key.
    stand_ins_sql = ""  # A WITH clause that stands in for the parts of the catalogue that a role may be denied.
    name_sql = ""  # Gives the name of the database, where a pooler may hide it. It needs no privilege.
    location_sql = ""  # Gives the session's database, role and search path.
    table_schema_sql = ""  # Takes a quoted name. Gives the schema in which the search path finds that table.
    read_only_sql = ""  # Gives values of which one is on if the server is a replica.
    snapshot_sql = ""  # Gives the setting that `keeps_snapshot` needs, and begins no snapshot.
    settings_sql = ""  # Takes the names of settings that row-level security reads. Gives a list of their values.
    hides_rows_sql = ""  # Takes a quoted name. Gives whether row-level security applies to that table in this session.
    find_outbox_sql = ""  # Takes the table's name. Gives that name as a statement must spell it, or no row.
    # Takes bare names. Gives rows of a name; a text that changes within 11 s of a write to that table, or NULL; a text
    # that is the same for that table on a standby; and whether this server is a standby.
    write_counts_sql = ""
    unix_time_sql = ""  # Gives the server's clock, in seconds.

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_placeholder = name == "unknown"  # Django's name for an empty entry in DATABASES.
        self.has_sessions = self.has_search_path or self.can_switch_database  # They can move to other tables.
        self.has_row_security = bool(self.hides_rows_sql)

    def is_in_memory(self, connection: Any) -> bool:
        return False

    def is_idle(self, connection: Any) -> bool:
        """Whether the driver of an open connection says that no transaction has begun."""
        return False

    def is_ready(self, connection: Any) -> bool:
        """Whether an open connection takes a statement now: not in a failed transaction, a COPY or a pipeline."""
        return True

    def has_failed(self, connection: Any) -> bool:
        """Whether an error has spoiled an open connection's transaction."""
        return False

    def connected_name(self, connection: Any) -> str:
        """The name of an open connection's database, if the driver knows it without a query."""
        return ""

    def time_zone(self, connection: Any) -> str | None:
        """An open connection's time zone, as far as it is known without a query."""
        zone: str | None = connection.timezone_name
        return zone

    def keeps_snapshot(self, connection: Any, setting: str | None) -> bool:
        """Whether a transaction goes on seeing the data of its first read. `setting` is None if it is not known."""
        return getattr(connection, "isolation_level", None) != "read committed"

    def pool_has_waiters(self, connection: Any) -> bool:
        return False

    def lock_waiters_sql(self, connection: Any) -> str:
        """SQL that any user may run, and that gives a true value if somebody may be waiting for this session."""
        return ""

    def is_refusal(self, error: DatabaseError) -> bool:
        """Whether what we add to a write can meet this error where the site's own SQL would not."""
        return False

    def without_waiting(self, connection: Any) -> AbstractContextManager[None]:
        """Inside a transaction, make the block's statements fail if they need a lock that is taken."""
        return nullcontext()


class Oracle(Vendor):
    """It is as unknown as any other, except that Django always runs it at READ COMMITTED."""

    def keeps_snapshot(self, connection: Any, setting: str | None) -> bool:
        return False
