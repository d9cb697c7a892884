"""Values of a key, as a field prepares them for a query."""

import datetime
from decimal import Decimal
from typing import Any


def text_of(prepared: Any) -> str:
    """One spelling for a key's value, given as the field prepares it for a query."""
    if type(prepared) in (int, str):
        return str(prepared)
    if isinstance(prepared, tuple):
        return repr([text_of(part) for part in prepared])
    if isinstance(prepared, Decimal):
        return f"{prepared:f}".rstrip("0").rstrip(".") if "." in f"{prepared:f}" else f"{prepared:f}"
    if isinstance(prepared, datetime.datetime) and prepared.tzinfo:
        return str(prepared.astimezone(datetime.timezone.utc))
    return bytes(prepared).hex() if isinstance(prepared, bytes | memoryview) else str(prepared)


def prepare(field: Any, value: Any) -> Any:
    if hasattr(value, "resolve_expression"):
        raise TypeError(f"{field.model._meta.label}.{field.name}: a cached row is found by a value, not an expression.")
    if field.column is None:  # A composite primary key.
        return tuple(prepare(part, item) for part, item in zip(field.fields, value, strict=True))
    return field.get_prep_value(value)
