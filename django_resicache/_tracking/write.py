"""One INSERT, UPDATE or DELETE, described for those who must act on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django_resicache._database.changes import Change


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
    changed_nothing: bool = False  # By the database's count, which for a view may be wrong.

    @property
    def change(self) -> Change:
        """What the database's own cascades take it for. An insert stands for any write that sets off none."""
        if self.deletes:
            return Change.DELETE
        assigned = self.upserts if self.inserts else self.values
        if any(field.unique and field.column in assigned for field in self.model._meta.concrete_fields):
            return Change.UPDATE
        return Change.INSERT
