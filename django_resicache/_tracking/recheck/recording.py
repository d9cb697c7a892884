"""What a render has asked the database, kept so that a re-check can ask it again.

A tag is *pinned* if the page got it in any other way too: from an inner value, a cached row or query, earlier
middleware, or a statement that can't be repeated. Nothing can show that its end changed nothing, so the page is then
rendered.

For example, a view lists the authors, and shows a cached count that read the same table. An equal list says nothing of
the count, so that table's tag is pinned.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from inspect import currentframe, unwrap
from traceback import walk_stack
from typing import Any, NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper

from django_resicache._core.load.exemption import counted_page
from django_resicache._core.load.scope import Scope, alias_prefix, pin
from django_resicache._database import location
from django_resicache._database.hooks import Watcher
from django_resicache._database.sql import Statement

from . import cursors, parameters, statements, watched
from .cursors import Fetched
from .digests import digest_rows
from .watched_reads import ColumnReads

MOST_QUERIES = 300  # The tags of any more are pinned,
MOST_ROWS = 20_000  # as they are once it holds this many rows.

_CONNECT = unwrap(BaseDatabaseWrapper.connect).__code__


class TableRead(NamedTuple):
    """The tags by which a load may follow what one statement reads of one table."""

    any: bytes
    finer: Sequence[bytes]  # The bulk tag and row tags, which together will do instead. Empty if it may read any row.

    def among(self, held: Collection[bytes]) -> Sequence[bytes]:
        """Those that a load with these tags follows it by."""
        return self.finer if self.finer and all(tag in held for tag in self.finer) else (self.any,)


@dataclass(slots=True)
class Query:
    """One run of a statement."""

    statement: Statement
    statement_id: str
    params: list[Any] | None  # As `parameters.to_json` gives them.
    database: str  # The connection's alias.
    place: str
    may_lag: bool
    tables: Sequence[TableRead]
    watched_places: watched.Places
    fetched: Fetched = field(default_factory=Fetched)

    def digest(self, unread: watched.Unread) -> str | None:
        """None if we don't know exactly what the render saw."""
        fetched = self.fetched
        if fetched.is_spoiled or fetched.columns is None:
            return None
        return digest_rows(fetched.columns, fetched.rows, *unread)


class Recording:
    """One render's. Put it in `Scope.recording` before the scope has any token, and take it out to discard it."""

    def __init__(self) -> None:
        self.pinned: set[bytes] = set()  # Named as in `Scope.tokens`.
        self.queries: list[Query] = []
        self.column_reads = ColumnReads()
        self.awaiting_cursor: dict[object, Query] = {}  # By connection.

    @property
    def is_full(self) -> bool:
        return len(self.queries) >= MOST_QUERIES or sum(len(one.fetched.rows) for one in self.queries) >= MOST_ROWS


def _recorded_page() -> tuple[Scope, Recording] | None:
    """If the page itself is reading. A session backend is not, and its parameter is a secret."""
    page = counted_page()
    return (page, page.recording) if page and page.tracked and isinstance(page.recording, Recording) else None


def note_tables(
    loads: Sequence[Scope],
    connection: Any,
    statement: Statement,
    params: Any,
    tables: Sequence[TableRead],
    *,
    may_lag: bool,
    has_run: bool,
) -> None:
    """These loads depend on these tables through a statement that is about to be sent, unless it `has_run`."""
    prefix = alias_prefix(loads[-1].owner)
    recorded = None if has_run else _recorded_page()
    if recorded and not recorded[1].is_full:
        page, recording = recorded
        stored = None if params is None else parameters.to_json(params)
        is_repeatable = (params is None or stored is not None) and statements.is_pure(connection, statement)
        if is_repeatable and (statement_id := statements.learn(statement)):
            place, watched_places = statements.place_of(connection), watched.places_in(statement.text)
            query = Query(statement, statement_id, stored, connection.alias, place, may_lag, tables, watched_places)
            recording.queries.append(query)
            recording.awaiting_cursor[connection] = query
            loads = [scope for scope in loads if scope is not page]
    pin(loads, [prefix + tag for table in tables for tag in table.finer or (table.any,)])


def note_cursor(watcher: Watcher, statement: Statement, cursor: Any) -> None:
    """A load is about to send a statement, after `note_tables` if it reads any that are tracked."""
    if not (recorded := _recorded_page()):
        return
    page, recording = recorded
    query = recording.awaiting_cursor.get(watcher.connection)
    if query and query.statement is statement:
        del recording.awaiting_cursor[watcher.connection]
        # A named cursor streams rows from the server. A re-check would bring them all into memory, however many.
        if not getattr(cursor.cursor, "name", None):
            cursors.watch(cursor, query.fetched)
    elif not (page.has_all_tokens and _is_harmless(watcher.connection, statement)):
        page.recording = None


def _is_harmless(connection: Any, statement: Statement) -> bool:
    """Whether the others mean the same without it. A `SET` may change their rows, and the time their parameters."""
    if (statement.command and statement.is_single) or location.is_own_question(statement.text):
        return True
    if statements.is_pure(connection, statement):
        return True
    # Whatever runs as a connection is opened will have run on the re-check's too.
    return any(frame.f_code is _CONNECT for frame, _ in walk_stack(currentframe()))
