"""What a piece of SQL does to its transaction, its locks and its session."""

import re
from enum import Enum
from typing import NamedTuple

from .comments import BEFORE_VERB, with_and_without_comments


class TransactionCommand(Enum):
    BEGIN = "BEGIN"
    COMMIT = "COMMIT"
    ROLLBACK = "ROLLBACK"
    SAVEPOINT = "SAVEPOINT"
    RELEASE = "RELEASE"
    ROLLBACK_TO = "ROLLBACK TO"


class SessionChange(NamedTuple):
    """How a statement may change the search path, the role or the choice of database. The defaults are the worst."""

    sets_fixed_path: bool = False  # It gives the same search path whenever it runs, and does nothing else.
    may_set_role: bool = True
    may_begin_transaction: bool = True
    may_be_local: bool = True  # It may last only until its transaction ends.
    database: str = ""  # The one that it chooses, if it is a single `USE`.


_SAVEPOINT = re.compile(r"\s*(SAVEPOINT|RELEASE|ROLLBACK TO)(?: SAVEPOINT)? (\S+)", re.I)
_BEGIN = re.compile(r"\s*(?:BEGIN|START\s+TRANSACTION)\b[^;]*;?\s*\Z", re.I)
_END = re.compile(r"\s*(?:(COMMIT|END)|ROLLBACK|ABORT)(?:\s+(?:WORK|TRANSACTION))?\s*;?\s*\Z", re.I)
_MAY_END = re.compile(r"\s*(?:ROLLBACK|COMMIT|ABORT|END)", re.I)
_LATER_COMMIT = re.compile(r";\s*commit\b", re.I)

# These are matched against SQL in lower case. Looking for a word first is far quicker than a pattern.
_ISOLATION = re.compile(r"isolation\s+level|transaction_isolation")
_LOCK = re.compile(r"\bfor\s+(?:no\s+key\s+|key\s+)?(?:update|share)\b|\block\s+in\b|_lock\w*\s*\(")
_SESSION_LOCK = re.compile(r"advisory_lock|\bget_lock\b|\block\s+table")
_NOTIFY_OR_SEQUENCE = re.compile(rf'(?:\A|;){BEFORE_VERB}notify\b|\b(?:pg_notify|nextval|setval)"?\s*\(')
_SESSION_WORDS = ("search_path", "set_config", "schema", "role", "authorization", "reset", "discard", "use ", "use`")
_CHANGES_SESSION = re.compile(
    r"\b(?:re)?set\s+(?:session\s+|local\s+)?(?:\"?search_path|schema|role|authorization|all)\b"
    r"|\bset_config\b|\bdiscard\s+all\b|(?:^|;|\*/)\s*use\b"
)
_USE = re.compile(rf"{BEFORE_VERB}use\s*(?:`([^`]+)`|([\w$]+))\s*;?\s*", re.I)
_SETS_FIXED_PATH = re.compile(
    r"\s*(?:set\s+(?:session\s+|local\s+)?search_path\s*(?:=|to\b)(?!\s*default\b)[^;]+"
    r"|select\s+set_config\(\s*'search_path'\s*,\s*(?:%s|'[^']*')\s*,\s*(?:true|false|%s)\s*\))\s*;?\s*"
)
# A setting of the site's own has a dot in its name. A name that is not spelled may be one.
_SITES_SETTING = r"""(?:[\w$]+"?\.|application_name\b)"""
_CHANGES_SITES_SETTING = re.compile(
    rf"""(?:\A|;|\bbegin\b)\s*(?:(?:re)?set\s+(?:session\s+|local\s+)?"?{_SITES_SETTING}|(?:reset|discard)\s+all\b)"""
    rf"""|\bset_config"?\s*\(\s*(?:'{_SITES_SETTING}|(?!\s|'\w+'\s*,))"""
)


def command_of(sql: str) -> tuple[TransactionCommand | None, str]:
    """The command, and the name of its savepoint if it has one."""
    if match := _SAVEPOINT.match(sql):
        return TransactionCommand(match[1].upper()), match[2]
    if match := _END.match(sql):
        return TransactionCommand.COMMIT if match[1] else TransactionCommand.ROLLBACK, ""
    return TransactionCommand.BEGIN if _BEGIN.match(sql) else None, ""


def may_undo_settings(sql: str) -> bool:
    return bool(_MAY_END.match(sql))


def commits_midway(sql: str) -> bool:
    return bool(_LATER_COMMIT.search(sql))


def sets_isolation(sql: str) -> bool:
    text = sql.lower()
    return "isolation" in text and bool(_ISOLATION.search(with_and_without_comments(text)))


def takes_locks(sql: str) -> bool:
    text = sql.lower()
    return ("for" in text or "lock" in text) and bool(_LOCK.search(with_and_without_comments(text)))


def locks_session(sql: str) -> bool:
    text = sql.lower()
    return "lock" in text and bool(_SESSION_LOCK.search(with_and_without_comments(text)))


def acts_without_writing(sql: str) -> bool:
    text = sql.lower()
    has_word = "notify" in text or "nextval" in text or "setval" in text
    return has_word and bool(_NOTIFY_OR_SEQUENCE.search(with_and_without_comments(text)))


def changes_sites_setting(sql: str) -> bool:
    text = sql.lower()
    return ("set" in text or "discard" in text) and bool(_CHANGES_SITES_SETTING.search(with_and_without_comments(text)))


def session_change_of(sql: str) -> SessionChange | None:
    text = sql.lower()
    if text.startswith("select ") and ";" not in text and "set_config" not in text:  # Most statements.
        return None
    if not (any(word in text for word in _SESSION_WORDS) and _CHANGES_SESSION.search(with_and_without_comments(text))):
        return None
    return SessionChange(
        sets_fixed_path=bool(_SETS_FIXED_PATH.fullmatch(text)),
        may_set_role="role" in text or "authorization" in text,
        may_begin_transaction="begin" in text,
        may_be_local="local" in text or ("set_config" in text and "false" not in text),
        database=(use[1] or use[2]) if (use := _USE.fullmatch(sql)) else "",
    )
