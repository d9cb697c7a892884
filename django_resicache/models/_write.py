"""One INSERT, UPDATE or DELETE, described for those who must act on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Write:
    connection: Any
    model: Any
    pks: list[Any] | None  # Prepared. None: any row.
    values: Mapping[str, list[Any]]  # By column.
    done: bool  # It is known to have changed rows.
    creates: bool = False  # Primary keys that are new.
    exact: bool = False  # No other condition spared any of `pks`.
    inserts: bool = False
    upserts: tuple[str, ...] = ()  # The columns that an insert updates in rows that exist.
    raw: bool = False  # As `loaddata` saves: a child's row, without its parents'.
    deletes: bool = False
