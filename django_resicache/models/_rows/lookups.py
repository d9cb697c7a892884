"""Finds a row by a unique field.

A lookup's entry only points to a row, so that a write has one copy of the row to invalidate. The reader must check
that the row still holds the value.
"""

import functools
from typing import Any, NamedTuple

from django_resicache._runtime.drivers import run
from django_resicache._tracking.equality import is_exact

from . import enclosing, raw_rows
from .loading import Entries
from .raw_rows import Row


class Pointer(NamedTuple):
    pk: Any
    held: Any  # What the row's column held. The database may take other values as equal to it.


def find(entries: Entries, field: Any, text: str, value: Any) -> Pointer | None:
    row = _cached_columns(entries, field, text, value)
    if not row:
        return None
    fields = (*entries.table.model._meta.pk_fields, field)
    *pk, held = raw_rows.converter(fields, entries.database)(row, entries.connection)
    return Pointer(pk[0] if entries.table.pk.column else tuple(pk), held)


def forget(entries: Entries, field: Any, text: str) -> None:
    """For when the row has gone or been renamed, which no write could tell this entry."""
    key = entries.names.of_value(field, text).key
    run(entries.engine.invalidate([key, f"{key}:absent"]))


def _cached_columns(entries: Entries, field: Any, text: str, value: Any) -> Row:
    key, tags, own_tags = entries.names.of_value(field, text)
    any_value_tags = tags + entries.names.lookups_tags()
    select = functools.partial(_select, entries, field, value)
    if is_exact(field, entries.database):
        return entries.columns(key, select, tags=any_value_tags, own_tags=own_tags)
    # Any write to the column may make a row that this value finds. That ends only the news that there is none:
    # a pointer to a row is checked against the row.
    if row := entries.columns(key, select, tags=tags, own_tags=own_tags):
        return row
    # A secret value has no tag that the first release's writes would end.
    if own_tags:
        row = entries.columns(f"{key}:absent", select, tags=any_value_tags, own_tags=own_tags)
    else:
        enclosing.follow_table(entries.table, entries.engine, entries.database)
        row = select()
    if row:
        run(entries.engine.invalidate([key]))
    return row


def _select(entries: Entries, field: Any, value: Any) -> Row:
    """The primary key of the row that the value finds, and what its column holds."""
    matching = entries.all_rows().filter(**{field.attname: value})[:1]
    columns = [column.attname for column in (*entries.table.model._meta.pk_fields, field)]
    distinct = list(dict.fromkeys(columns))  # A lookup may be the key's own column, which a query selects only once.
    rows = raw_rows.fetch(matching, distinct)
    return tuple(rows[0][distinct.index(name)] for name in columns) if rows else ()
