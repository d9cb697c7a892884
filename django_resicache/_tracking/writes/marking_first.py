"""On PostgreSQL in autocommit, marks an UPDATE of one row before it is sent, so that it needs no transaction of ours.

A transaction holds the row's lock while we talk to Redis, and every other writer of that row waits. But to mark first,
we must guess the row's keyed columns, and the statement must commit while its marks last. The server checks both:

    UPDATE book SET price = 9, slug = 'emma' WHERE id = 7 AND slug = 'emma'
    RETURNING (CASE WHEN clock_timestamp() < <deadline> THEN '1' ELSE '<a message>' END)::integer

After a wrong guess it finds no row, and after too long a wait for a lock it fails. Either way nothing has changed, and
the site's statement is sent the usual way. So a guess decides only how fast a write is. A statement that may not run
twice, as with `nextval()`, is never sent this way.
"""

import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from django.db import DatabaseError, DataError

from django_resicache._core.load.scope import scopes
from django_resicache._core.memo import Memo
from django_resicache._database import questions, reach, schema
from django_resicache._database.commits import Marks, is_pipelined
from django_resicache._database.hooks import Watcher
from django_resicache._database.sql import classify
from django_resicache._database.vendors import PostgreSQL, vendor_of
from django_resicache._store import marks

from .sources import Concern
from .write import Write

LONGEST_WAIT_S = marks.LIFE_MS / 1000 / 3  # From the mark until the row is written. The rest is for its commit.
MOST_ROWS = MOST_STATEMENTS = 1000  # Remembered of one database.

_RETRY = "resicache: this write was late or changed a key, and will be sent again"  # For the server's log.

Values = dict[str, object]  # A row's, by column.

Send = Callable[[str, tuple[object, ...]], Any]  # Runs this SQL, with these parameters after the statement's own.

NOT_WRITTEN: Any = object()


class _Guarded(NamedTuple):
    """A statement with the server's checks. It takes the site's parameters, the guessed values and the deadline."""

    sql: str
    places: dict[str, int]  # Of each guessed column that it sets to a parameter, that parameter's place.
    has_returning: bool  # The site's statement had.


class _Database:
    """What we have lately seen of one database."""

    def __init__(self) -> None:
        self.rows: Memo[tuple[str, object], Values] = Memo(MOST_ROWS)  # By table and primary key.
        self.guarded: Memo[object, _Guarded | None] = Memo(MOST_STATEMENTS)
        self._clock_offset_s: float | None = None

    def time_s(self, connection: Any) -> float | None:
        """Never later than the server's own clock says. None if it can't tell."""
        if self._clock_offset_s is None:
            if (rows := questions.ask(connection, vendor_of(connection).unix_time_sql)) is None:
                return None
            self._clock_offset_s = float(rows[0][0]) - time.monotonic()
        return time.monotonic() + self._clock_offset_s


_databases: WeakKeyDictionary[schema.Schema, _Database] = WeakKeyDictionary()  # So each is forgotten in a minute.


def is_possible(connection: Any, concern: Concern) -> bool:
    """A cached model acts inside its write's transaction, and that is also how a load learns that it has written."""
    if connection.in_atomic_block or concern.is_cached or scopes.get():
        return False
    return type(vendor_of(connection)) is PostgreSQL


class Attempt:
    """The one try of a call of a compiler."""

    def __init__(self, watcher: Watcher, concern: Concern, write: Write, pk: object) -> None:
        self._watcher, self._connection, self._concern = watcher, watcher.connection, concern
        self._write, self._meta, self._pk = write, write.model._meta, pk
        self._row, known = (self._meta.db_table, pk), schema.of(self._connection)
        self._database = _databases.get(known) or _databases.setdefault(known, _Database())
        self.is_final = False  # The statement was sent under its marks, and need not be sent again.

    @classmethod
    def of(cls, watcher: Watcher, concern: Concern, write: Write | None) -> "Attempt | None":
        """`write` describes the UPDATE as if it had changed a row. None unless it names one row, and keeps its key."""
        if write is None or write.pks is None or len(write.pks) != 1:
            return None
        (pk,) = write.pks
        return (
            cls(watcher, concern, write, pk) if type(pk) is concern.columns.get(write.model._meta.pk.column) else None
        )

    def learn(self, write: Write) -> None:
        """From a write that went the usual way. Its rows give a new value before an old one."""
        if write.done:
            self._database.rows[self._row] = {c: next(iter(values)) for c, values in write.rows.items() if values}
        else:
            self._database.rows.pop(self._row, None)

    def send(self, sql: str, params: Any, send: Send, cursor: Any) -> Any:
        """The statement's result, or `NOT_WRITTEN`."""
        if (guess := self._guess()) is None or not isinstance(params, tuple | list):
            return NOT_WRITTEN
        form = sql, *guess, *[value is None for value in guess.values()]
        if (guarded := self._database.guarded.get(form)) is None:
            guarded = self._database.guarded[form] = self._guard(sql, guess)
        if guarded is None or params[-1] != self._pk:
            return NOT_WRITTEN
        for column, place in guarded.places.items():
            if params[place] != guess[column]:  # A field may send another value than the instance holds.
                return NOT_WRITTEN
        result = self._try(guess, guarded, send, cursor)
        self.is_final = result is not NOT_WRITTEN
        return result

    def _guess(self) -> Values | None:
        """The keyed columns but the primary key, if the write seems to leave them as they are."""
        seen, assigned, guess = self._database.rows.get(self._row), self._write.values, {}
        if seen is None:
            # A whole `save()` seldom changes a key or misses its row. Of an `update()` that can't be said.
            if not all(f.primary_key or f.generated or f.column in assigned for f in self._meta.local_concrete_fields):
                return None
            seen = {}
        for column, kind in self._concern.columns.items():
            if column == self._meta.pk.column:
                continue
            if column not in assigned and column not in seen:
                return None
            value = guess[column] = assigned[column][0] if column in assigned else seen[column]
            if (value is not None and type(value) is not kind) or seen.get(column, value) != value:
                return None
        return guess

    def _guard(self, sql: str, guess: Values) -> _Guarded | None:
        """None unless the key is its one condition. It may be a field's raw SQL, or rewritten by a site's wrapper."""
        quote, places = self._connection.ops.quote_name, {}
        update, returning, columns = sql.partition(" RETURNING ")
        condition = f" WHERE {quote(self._meta.db_table)}.{quote(self._meta.pk.column)} = %s"
        if not update.endswith(condition) or ";" in sql or "--" in sql or not classify(sql).may_run_twice:
            return None
        guessed = ""
        for column, value in guess.items():
            guessed += f" AND {quote(column)} {'IS NULL' if value is None else '= %s'}"
            if column in self._write.values:
                before, *rest = re.split(f"(?: SET|,) {re.escape(quote(column))} = ", update)
                sent = re.split(",| WHERE ", rest[0])[0] if len(rest) == 1 else ""
                if sent == "%s":
                    places[column] = before.replace("%%", "").count("%s")
                elif sent != "NULL" or value is not None:
                    return None
        check = f"(CASE WHEN clock_timestamp() < %s THEN '1' ELSE '{_RETRY}' END)::integer"
        return _Guarded(
            f"{update}{guessed} RETURNING {columns}{', ' if returning else ''}{check}", places, bool(returning)
        )

    def _try(self, guess: Values, guarded: _Guarded, send: Send, cursor: Any) -> Any:
        connection, table, vendor = self._connection, self._meta.db_table, vendor_of(self._connection)
        if not connection.autocommit or not vendor.is_idle(connection) or is_pipelined(connection):
            return NOT_WRITTEN
        write, key = self._write, self._meta.pk.column
        write.rows = {column: [value] for column, value in {**guess, key: self._pk}.items()}
        shape, form = schema.shape_of(connection, table), hash(guarded.sql)
        if shape is None or shape.key != (key,):
            return NOT_WRITTEN
        if form not in shape.accepts:  # A trigger may fire though no row is found.
            shape.accepts[form] = reach.is_counted(connection, table, write.change)
        if not shape.accepts.get(form) or (now_s := self._database.time_s(connection)) is None:
            return NOT_WRITTEN
        ended = self._concern.ended_by(write)
        for runtime in ended:
            if runtime.journal.has_pending and len(runtime.journal):  # Redis may be away, and the outbox needed.
                return NOT_WRITTEN
        deadline = time.strftime("%Y-%m-%d %H:%M:%S+00", time.gmtime(now_s + LONGEST_WAIT_S))

        made = Marks(connection, ended, uses_outbox=False)
        try:
            if not made.are_delivered:
                return NOT_WRITTEN
            self._watcher.turn.wait()
            self.is_final = True
            result = send(guarded.sql, (*[value for value in guess.values() if value is not None], deadline))
        except DatabaseError as error:
            if vendor.is_refusal(error):
                shape.accepts[form] = False
            elif not isinstance(error, DataError):  # If that one is the site's own, it will come again.
                raise
            return NOT_WRITTEN
        finally:
            if vendor.is_idle(connection):
                made.clear()
            else:  # The reply was lost, and the statement may still be waiting for its lock.
                made.leave_to_lapse()
        if cursor.rowcount == 0:
            return NOT_WRITTEN
        if guarded.has_returning:
            rows = [row[:-1] for row in cursor.fetchall()]
            cursor.fetchall = lambda: rows
        return result
