"""What a piece of SQL may do to rows, judged by its text alone. A doubt makes it do more.

Strings are not told from code, since each database quotes them in its own way. So a statement is taken to start after
every semicolon.
"""

import re
from enum import IntFlag

from .statements import COMMENTS


class Change(IntFlag):
    NONE = 0
    INSERT = 1
    UPDATE = 2
    DELETE = 4
    SCHEMA = 8
    ANY_TABLE = 16  # Its text doesn't say which tables it writes.
    ROWS = INSERT | UPDATE | DELETE
    ANYTHING = ROWS | SCHEMA | ANY_TABLE


_ROW_VERBS = {
    "insert": Change.INSERT,
    "update": Change.UPDATE,
    "delete": Change.DELETE,
    "merge": Change.ROWS,
    "replace": Change.ROWS,
}
_OTHER_VERBS = {
    **dict.fromkeys(("call", "do", "execute", "exec"), Change.ANYTHING),
    **dict.fromkeys(("create", "alter", "drop", "rename", "truncate"), Change.ROWS | Change.SCHEMA),
    **dict.fromkeys(("load", "refresh"), Change.ROWS),
}
_MAY_HOLD_A_WRITE = re.compile(r"with|explain|analyze|copy")
_HARMLESS = re.compile(
    r"select|values|table|show|describe|desc|set|reset|use|pragma|discard|begin|start|commit|end|rollback|abort"
    r"|savepoint|release|lock|unlock|declare|fetch|move|close|prepare|deallocate|listen|unlisten|notify"
    r"|vacuum|reindex|checkpoint|comment|grant|revoke|kill|flush"
)

# These are matched against SQL in lower case.
_FIRST_VERB = re.compile(COMMENTS + r"(\w+)")
_LATER_VERB = re.compile(r";(?=" + COMMENTS + r"(\w+))")
_ROW_VERB = re.compile(r"(?<!for )\b(insert|update|delete|merge|replace(?!\())\b")
_COPIES_IN = re.compile(r"\bfrom\s*(?:stdin\b|program\b|e?'|%|\$)")
_HIDES_ITS_TABLES = re.compile(
    r"(?:\A|;)" + COMMENTS + r"(?:(?:drop|alter)\s+(?:schema|database|owned)|commit\s+prepared|xa\s+commit"
    r"|begin\s+not\s+atomic|set\s+statement|truncate\b[^;]*\bcascade)\b"
)


def change_of(sql: str) -> Change:
    if sql.startswith(("SELECT ", "SAVEPOINT ", "RELEASE ")) and ";" not in sql:  # Nearly all that the ORM sends.
        return Change.NONE
    text = sql.lower()
    first = _FIRST_VERB.match(text)
    if first is None or _HIDES_ITS_TABLES.search(text):
        return Change.ANYTHING
    change = _change_by(first[1], text, if_unknown=Change.ANYTHING)
    for verb in set(_LATER_VERB.findall(text)):
        change |= _change_by(verb, text, if_unknown=Change.NONE)  # Such a word is inside a string.
    return change


def _change_by(verb: str, text: str, *, if_unknown: Change) -> Change:
    if verb in _OTHER_VERBS:
        return _OTHER_VERBS[verb]
    if verb not in _ROW_VERBS and not _MAY_HOLD_A_WRITE.fullmatch(verb):
        return Change.NONE if _HARMLESS.fullmatch(verb) else if_unknown
    change = _ROW_VERBS.get(verb, Change.NONE)
    if verb == "copy" and _COPIES_IN.search(text):
        change = Change.INSERT
    for inner in set(_ROW_VERB.findall(text)):  # As in an upsert, or a WITH.
        change |= _ROW_VERBS[inner]
    return change


def may_assign(sql: str, column: str) -> bool:
    """Whether an UPDATE may set this column, and not merely test it."""
    if any(comment in sql for comment in ("/*", "--", "#")):
        return True
    target = rf"(?:\bset|[,(])\s*(?:[^\s,()=]+\.)?[\"`\[]?(?:{re.escape(column)}|_?rowid_?|oid)\b"
    return bool(re.search(target, sql, re.I))
