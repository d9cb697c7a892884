"""One look at the databases: which of the listed tables may have changed since the last look, and their tags.

A table's *write counts* are a text that changes soon after any write to it. Only PostgreSQL has such a thing. A table
with no counts, now or at the last look, is taken to have changed.

So a table that has no counts is ended at every look. If that is as often as `REPLICA_LAG`, nothing that is read from it
on a replica is stored. The tables that a write to a listed one may reach, as by a trigger, are ended with it.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from django.db import connections

from django_resicache._core.digests import digest
from django_resicache._database import location, questions, reach
from django_resicache._database.commits import Invalidations
from django_resicache._database.sql import Change
from django_resicache._database.vendors import vendor_of
from django_resicache._delivery.outbox import databases
from django_resicache._runtime.process import Runtime
from django_resicache._tracking.writes import followed
from django_resicache._tracking.writes.change_tags import DataChange, add_tags


class Seen(NamedTuple):
    """One table, through one database alias."""

    alias: str
    table: str
    counts: str | None = None
    identity: str = ""  # The same on a primary and on its standbys.
    is_on_standby: bool = False

    @property
    def key(self) -> str:
        return f"{self.alias}:{self.table}"


class Findings(NamedTuple):
    tags: list[bytes]  # To end.
    counts: dict[str, str]  # For the next look, by `Seen.key`.


class Looker:
    """It remembers enough of each database to end its tags while it doesn't answer."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._names: dict[str, str] = {}  # The databases' real names, by alias.
        self._reached: dict[tuple[str, str], frozenset[str]] = {}  # By alias and table: its views and cascades.

    def look(self, tables: Collection[str], earlier: Mapping[str, str]) -> Findings:
        seen = [one for alias in databases.readable_aliases() for one in self._ask(alias, tables)]
        # A standby counts no writes. If its primary is among the databases, that one speaks for both.
        on_primaries = {one.identity for one in seen if not one.is_on_standby}
        seen = [one for one in seen if not (one.is_on_standby and one.identity in on_primaries)]
        changed = [one for one in seen if one.counts is None or one.counts != earlier.get(one.key)]
        return Findings(self._tags_of(changed), {one.key: one.counts for one in seen if one.counts})

    def assume_all_changed(self, tables: Collection[str]) -> Findings:
        """It asks no database."""
        everything = [Seen(alias, table) for alias in databases.readable_aliases() for table in tables]
        return Findings(self._tags_of(everything), {})

    def _ask(self, alias: str, tables: Collection[str]) -> list[Seen]:
        table_set = followed.current().table_set
        try:
            with databases.own_connection(alias) as connection:
                self._names[alias] = location.name_of(connection)
                for table in tables:
                    self._reached[alias, table] = table_set.written_through(connection, table, Change.ROWS)
                return _count_writes(connection, tables)
        except Exception as error:  # Connecting runs the site's own code too.
            self._runtime.events.emit("external_look_failed", error=error, detail=f'database "{alias}"')
            return [Seen(alias, table) for table in tables]

    def _tags_of(self, changed: Collection[Seen]) -> list[bytes]:
        known, ended = followed.current(), Invalidations()
        by_alias: dict[str, set[str]] = {}
        for one in changed:
            reached = self._reached.get((one.alias, one.table), ())
            by_alias.setdefault(one.alias, set()).update([one.table], known.namesakes(one.table), reached)
        for alias, tables in by_alias.items():
            database = self._names.get(alias) or location.name_without_asking(connections[alias])
            add_tags(DataChange(database, tables, lambda table: True), known, ended)
        # Not by identity: of two runtimes that threads built at once, the one that is dropped may be looking too.
        own = [one for runtime, one in ended.by_runtime().items() if runtime.events.alias == self._runtime.events.alias]
        return [tag for invalidation in own for tag in invalidation.tags]


def _count_writes(connection: Any, tables: Collection[str]) -> list[Seen]:
    # A name with no model stands for tables that we can't list.
    names = {table: reach.bare_name(table) for table in tables if table != reach.NO_MODEL}
    sql = vendor_of(connection).write_counts_sql
    rows = questions.send(connection, sql, [list(set(names.values()))]) if sql else []
    found = {name: (counts and digest(counts), identity, on_standby) for name, counts, identity, on_standby in rows}
    return [Seen(connection.alias, table, *found.get(names.get(table), ())) for table in tables]
