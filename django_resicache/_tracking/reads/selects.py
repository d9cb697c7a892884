"""What one SELECT that the ORM compiled reads: each occurrence of a table, and the values that confine it.

An occurrence is *confined* if only rows with certain values in one column can affect the result. That holds for an `=`
or a short `IN` that is a top-level condition of this very SELECT's WHERE, and it spreads along the equalities of joins.
Nothing else confines. A subquery has a compiler of its own, and so is looked at by itself.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from django.db.models import lookups
from django.db.models.expressions import Col
from django.db.models.sql.datastructures import BaseTable, Join
from django.db.models.sql.where import AND, ExtraWhere, WhereNode

from django_resicache._tracking.tables import kind_of, spell

LONGEST_IN = 100


class Values(NamedTuple):
    kind: type
    spelled: frozenset[str]


class Occurrence(NamedTuple):
    table: str
    confined: dict[str, Values]  # By column.


class Clauses(NamedTuple):
    """What `occurrences` needs of a SELECT. It is quick to take, and a cached query's hit never looks into it."""

    sources: dict[str, Any]  # By alias.
    conditions: list[Any]
    external_aliases: set[str]
    database: str


def clauses_of(compiler: Any) -> Clauses:
    """Call it while the compiler makes its FROM clause. Afterwards it forgets the joins that it added itself."""
    query = compiler.query
    sources = {alias: source for alias, source in query.alias_map.items() if query.alias_refcount[alias]}
    conditions = _conjuncts([getattr(compiler, "where", None)])
    return Clauses(sources, conditions, set(query.external_aliases), compiler.connection.alias)


def occurrences(clauses: Clauses) -> list[Occurrence]:
    sources, conditions, external_aliases, database = clauses
    found = {}
    joins: list[Any] = []
    for alias, source in sources.items():
        if type(source) in (BaseTable, Join):
            found[alias] = Occurrence(source.table_name, {})
            if type(source) is Join and source.parent_alias in found:
                joins.append(source)

    for condition in () if any(map(_may_escape, conditions)) else conditions:
        column = getattr(condition, "lhs", None)
        # A column of an outer query has an alias that is not among ours.
        if type(column) is Col and column.alias in found and column.alias not in external_aliases:
            _confine(found[column.alias], column.target, _values_of(condition, database), database)

    # A WHERE condition on the far side of an outer join rejects its NULL rows, so that join's equality holds too.
    for join in reversed(joins):
        for parent_field, field in join.join_fields:
            values = found[join.table_alias].confined.get(field.column)
            _confine(found[join.parent_alias], parent_field, values, database)
    # Only afterwards the other way. What an outer join's far side learns here says nothing about its near side.
    for join in joins:
        for parent_field, field in join.join_fields:
            values = found[join.parent_alias].confined.get(parent_field.column)
            _confine(found[join.table_alias], field, values, database)
    return list(found.values())


def _conjuncts(nodes: Iterable[Any]) -> list[Any]:
    found = []
    for node in nodes:
        if type(node) is not WhereNode:
            found.append(node)
        elif not node.negated and (node.connector == AND or len(node.children) == 1):
            found += _conjuncts(node.children)
    return found


def _may_escape(condition: Any) -> bool:
    """Whether it has the site's own SQL, in which a bare OR would undo the conditions beside it."""
    return type(condition) is ExtraWhere or not type(condition).__module__.startswith("django.")


def _values_of(condition: Any, database: str) -> Values | None:
    kind = kind_of(condition.lhs.target, database)
    if kind is None or not type(condition).__module__.startswith("django.db.models."):
        return None
    if isinstance(condition, lookups.Exact):
        given = [condition.rhs]
    elif isinstance(condition, lookups.In) and isinstance(condition.rhs, list | tuple | set):
        given = [value for value in condition.rhs if value is not None]
    else:
        return None
    spelled = [spell(kind, value) for value in given[: LONGEST_IN + 1]]
    if not 0 < len(spelled) <= LONGEST_IN or None in spelled:
        return None
    return Values(kind, frozenset(filter(None, spelled)))


def _confine(occurrence: Occurrence, field: Any, values: Values | None, database: str) -> None:
    if values and field.model._meta.db_table == occurrence.table and kind_of(field, database) is values.kind:
        occurrence.confined.setdefault(field.column, values)
