"""Which rows an UPDATE or a DELETE names by their primary keys."""

from typing import Any

from django.db.models import lookups
from django.db.models.expressions import Col, ColPairs
from django.db.models.sql.where import AND, WhereNode

from django_resicache._tracking.values import prepare


def is_plain(value: Any) -> bool:
    return all(map(is_plain, value)) if isinstance(value, tuple | list) else not hasattr(value, "resolve_expression")


def named_rows(query: Any) -> list[Any] | None:
    """The prepared primary keys that the WHERE clause confines the statement to, if it does."""
    return _search(query.get_meta(), query.where)


def _search(meta: Any, node: Any) -> list[Any] | None:
    if type(node) is WhereNode:
        narrows = not node.negated and (node.connector == AND or len(node.children) == 1)
        for child in node.children if narrows else ():
            if (pks := _search(meta, child)) is not None:
                return pks
        return None
    column = getattr(node, "lhs", None)
    composite = type(column) is ColPairs and list(column.targets) == list(meta.pk_fields)
    is_key = composite or (type(column) is Col and column.target == meta.pk)
    if not is_key or getattr(column, "alias", None) != meta.db_table:
        return None
    if isinstance(node, lookups.Exact):
        values = [node.rhs]
    elif isinstance(node, lookups.In) and isinstance(node.rhs, list | tuple | set):
        values = list(node.rhs)
    else:
        return None
    if not all(map(is_plain, values)):
        return None
    return [prepare(meta.pk, value) for value in values] if composite else values


def has_one_condition(query: Any) -> bool:
    return len(list(query.where.leaves())) == 1
