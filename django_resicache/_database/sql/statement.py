"""The record of what one piece of SQL does, and the memo that shares it."""

import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.utils.functional import cached_property

from . import changes, commands, names, purity
from .changes import Access, Change
from .commands import SessionChange, TransactionCommand
from .purity import Impurity

MOST_STATEMENTS = 2048
LONGEST_REMEMBERED_SQL = 20_000
LONGEST_VERB = 32  # Characters before the table's name in a compiled write, as in "INSERT OR IGNORE INTO ".


class Statement:
    """What a piece of SQL may do. Get one from `classify`.

    Most answers are worked out when they are first asked for, so a bulk insert is searched only for what matters to it.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.command: TransactionCommand | None  # What it does to the transaction.
        self.command, self.savepoint = commands.command_of(text)

    # Reading and writing.

    @cached_property
    def change(self) -> Change:
        """What it may do to rows and to the schema."""
        return changes.change_of(self.text)

    @cached_property
    def access(self) -> Access:
        """Whether it reads or writes. Whatever has a `change` writes, and so does whatever we don't know."""
        access = changes.access_by_first_verb(self.text)
        return Access.WRITE if access is Access.WRITE or self.change else access

    @cached_property
    def has_query(self) -> bool:
        """Whether a query stands anywhere in it, as after a `SET` or inside a write."""
        return changes.holds_a_query(self.text)

    @cached_property
    def may_read(self) -> bool:
        """Whether it may see rows. If not, it may come before a snapshot, and we must ask nothing ahead of it."""
        return not changes.opens_with_preamble(self.text) or self.has_query or bool(self.change)

    @cached_property
    def is_single(self) -> bool:
        """Whether it is certainly one statement, and no script."""
        return ";" not in self.text.rstrip("; \t\r\n")

    @cached_property
    def is_row_write(self) -> bool:
        """Whether it opens as an INSERT, an UPDATE or a DELETE."""
        return changes.opens_with_row_write(self.text)

    @cached_property
    def has_returning(self) -> bool:
        """Whether it may have a RETURNING clause."""
        return changes.has_returning(self.text)

    @cached_property
    def may_change_links(self) -> bool:
        """Whether it may make or alter a table, a view, a trigger, a function or a foreign key."""
        return changes.may_change_links(self.text, self.change)

    @cached_property
    def acts_without_writing(self) -> bool:
        """Whether it may send a notification or move a sequence."""
        return commands.acts_without_writing(self.text)

    @cached_property
    def impurity(self) -> Impurity:
        """What its answer may depend on besides its parameters and its tables' rows. It is false if nothing."""
        found = purity.impurity_of(self.text, self.functions)
        return found | Impurity.OTHER if self.takes_locks or self.change else found

    @cached_property
    def settings_read(self) -> frozenset[str]:
        """The session's settings that its own text reads. An empty name stands for one that we can't ask for."""
        return purity.settings_read(self.text)

    @cached_property
    def may_run_twice(self) -> bool:
        """Whether a try that is undone leaves no trace. A sequence would move: in a function, a view or a default."""
        impurity = purity.impurity_of(self.text, self.functions)
        return impurity in Impurity.CLOCK and not self.has_query and "default" not in self.folded_names

    def writes_as_orm(self, quoted_table: str = "") -> bool:
        """Whether it opens just as the ORM's writes do, and if a table is given, as a write to that one."""
        opening = self.text[: LONGEST_VERB + len(quoted_table)]
        return opening.startswith(("INSERT ", "UPDATE ", "DELETE ")) and quoted_table in opening

    def may_assign(self, column: str) -> bool:
        """Whether an UPDATE may set this column, and not merely test it."""
        return changes.may_assign(self.text, column)

    # Names.

    @cached_property
    def names(self) -> frozenset[str]:
        """Every word and quoted name, as it is spelled. Any of them may be a table's."""
        return names.names_in(self.text)

    @cached_property
    def folded_names(self) -> frozenset[str]:
        """The same names, in the spelling by which they are compared."""
        return frozenset(map(names.folded, self.names))

    @cached_property
    def names_read(self) -> frozenset[str]:
        """The folded names, without the table that a plain INSERT only writes."""
        rest = names.without_insert_target(self.text)
        return self.folded_names if rest == self.text else frozenset(map(names.folded, names.names_in(rest)))

    @cached_property
    def name_counts(self) -> Counter[str]:
        """How often each folded word stands in it, other than before a dot."""
        return names.count_names(self.text)

    @cached_property
    def qualified_names(self) -> frozenset[tuple[str, str]]:
        """Each prefix with the folded name after its dot, as MySQL quotes them."""
        return names.qualified_names_in(self.text)

    @cached_property
    def functions(self) -> frozenset[str]:
        """The names before a bracket, any of which may be a function of the site's."""
        return names.functions_in(self.text)

    @cached_property
    def temporary_tables(self) -> frozenset[str]:
        """The folded names of the temporary tables and views that it may create."""
        return names.temporary_tables_in(self.text) if self.change & Change.SCHEMA else frozenset()

    @cached_property
    def target(self) -> str | None:
        """The table that a plain write names first. It is a guess, fit only for messages."""
        return names.target_of(self.text)

    def places_of(self, select: str) -> Iterator[tuple[int, int]]:
        """Each place where this SELECT stands whole in the text, with the number of parameters before it."""
        return names.places_of(select, self.text)

    # The transaction, its locks and the session.

    @cached_property
    def commits_midway(self) -> bool:
        """Whether it is a script with a COMMIT after its first statement."""
        return commands.commits_midway(self.text)

    @cached_property
    def sets_isolation(self) -> bool:
        """Whether it may change the isolation level."""
        return commands.sets_isolation(self.text)

    @cached_property
    def takes_locks(self) -> bool:
        """Whether it asks for a lock, as `FOR UPDATE` does. A write takes locks without asking."""
        return commands.takes_locks(self.text) or self.locks_session

    @cached_property
    def locks_session(self) -> bool:
        """Whether it may take a lock that outlasts its transaction."""
        return commands.locks_session(self.text)

    @cached_property
    def session_change(self) -> SessionChange | None:
        """How it may change the search path, the role or the choice of database."""
        return commands.session_change_of(self.text) if self.text else SessionChange()

    @cached_property
    def changes_sites_setting(self) -> bool:
        """Whether it may change a PostgreSQL setting of the kind that names a tenant, such as "app.tenant"."""
        return commands.changes_sites_setting(self.text)

    @cached_property
    def may_undo_settings(self) -> bool:
        """Whether it may end a transaction or return to a savepoint, either of which can undo a `SET`."""
        return commands.may_undo_settings(self.text)


UNSEEN = Statement("")  # Stands for SQL whose text we can't see. It counts as a write to any table.

_remembered = functools.lru_cache(maxsize=MOST_STATEMENTS)(Statement)


def classify(sql: str) -> Statement:
    """What this SQL may do."""
    if not sql:
        return UNSEEN
    # Each savepoint has a new name, so remembering them would only push other statements out.
    if len(sql) > LONGEST_REMEMBERED_SQL or sql.startswith(("SAVEPOINT ", "RELEASE ", "ROLLBACK TO ")):
        return Statement(sql)
    return _remembered(sql)


def classify_sent(sql: object, connection: Any) -> Statement:
    """The same for whatever a cursor was given. Drivers also take bytes, and psycopg objects that compose SQL."""
    if isinstance(sql, str):
        return classify(sql)
    if isinstance(sql, bytes):
        return classify(sql.decode(errors="replace"))
    return classify(str(sql.as_string(connection.connection))) if hasattr(sql, "as_string") else UNSEEN
