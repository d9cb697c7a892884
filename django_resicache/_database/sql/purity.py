"""What a query's answer may depend on, besides its parameters and the rows of the tables that it names."""

import re
from collections.abc import Iterable
from enum import Flag, auto


class Impurity(Flag):
    NONE = 0
    CLOCK = auto()  # It reads the time.
    CHANCE = auto()  # It uses random numbers.
    OTHER = auto()  # It reads the session or the catalogue, takes locks, or calls a function that we don't know.


# With the keywords and types that can stand before a bracket.
_PURE_FUNCTION = re.compile(
    r"between|case|escape|except|group|intersect|interval|is|ilike|regexp|rlike|binary|zone|limit|row|array|xor|div"
    r"|(?:var)?char|decimal|numeric|date|time|datetime|timestamp|date_(?:trunc|part|format|add|sub)|convert(?:_tz)?"
    r"|year|quarter|month|week|yearweek|weekday|dayofweek|makedate|time_to_sec|timestampdiff"
    r"|abs|a?(?:cos|sin|tan)|atan2|cot|ceil(?:ing)?|degrees|exp|floor|ln|log|mod|pi|pow(?:er)?|radians|round|sign|sqrt"
    r"|greatest|least|if|ifnull|ascii|chr|ord|unicode|concat(?:_ws)?|instr|locate|position|strpos|left|right|[lr]pad"
    r"|(?:char_)?length|[lr]?trim|repeat|replace|reverse|substr(?:ing)?|regexp_like|md5|sha\d+|encode"
    r"|(?:stddev|var)_(?:pop|samp)|(?:array|string|jsonb)_agg|group_concat|(?:bit|bool)_(?:and|or|xor)"
    r"|row_number|(?:dense_|percent_)?rank|cume_dist|ntile|lag|lead|(?:first|last|nth)_value"
    r"|jsonb?_(?:array|object|build_array|build_object|contains|contains_path|extract|type|unquote|valid)"
    r"|array_length|cardinality|unnest|to_tsvector|\w*to_tsquery|setweight|ts_(?:rank|rank_cd|headline)"
    r"|django_(?:date|time|datetime|timestamp|format)_\w+",
    re.I,
)
_CLOCK_FUNCTION = re.compile(
    r"now|(?:statement|transaction|clock)_timestamp|timeofday|age|cur(?:date|time)|sysdate"
    r"|(?:current_|utc_|local)(?:date|time|timestamp)",
    re.I,
)
_CHANCE_FUNCTION = re.compile(r"rand|(?:gen_)?random\w*|uuid(?:_short|_?v\d|_generate_v[14]\w*)?|sys_guid", re.I)

_QUOTED_NAME = re.compile(r'"\w+"|`\w+`')
# These find what is no call, or is one only with certain arguments.
_PHRASES = {
    Impurity.CLOCK: re.compile(
        r"\b(?:(?:current_|utc_|local)(?:date|time|timestamp)|sysdate)\b|'\s*(?:now|today|tomorrow|yesterday)\b"
        r"|\b(?:date|time|datetime|julianday|unixepoch|unix_timestamp)\s*\(\s*\)",
        re.I,
    ),
    Impurity.CHANCE: re.compile(r"\btablesample\b", re.I),
    Impurity.OTHER: re.compile(
        r"\b(?:current_(?!(?:date|time|timestamp)\b)\w+|(?:session_|system_)?user|value\s+for|\w+_schema|sqlite_\w+)\b"
        r"|@[\w`]|;",
        re.I,
    ),
}
_SETTING = re.compile(r"""\bcurrent_setting"?\s*\((?:\s*'([\w.$]+)'(?:::text)?\s*[,)])?""", re.I)
_USER_VARIABLE = re.compile(r"[\s(,=<>]@[\w`]")  # MySQL's. In an email address, a letter comes first.


def settings_read(sql: str) -> frozenset[str]:
    """The names that it gives to `current_setting`. An empty one stands for a computed name, or a user variable."""
    names = frozenset(_SETTING.findall(sql))
    return names | {""} if "@" in sql and _USER_VARIABLE.search(sql) else names


def impurity_of(sql: str, functions: Iterable[str]) -> Impurity:
    found, unquoted = Impurity.NONE, _QUOTED_NAME.sub("", sql)
    for impurity, phrase in _PHRASES.items():
        if phrase.search(unquoted):
            found |= impurity
    for name in functions:
        if _CLOCK_FUNCTION.fullmatch(name):
            found |= Impurity.CLOCK
        elif _CHANCE_FUNCTION.fullmatch(name):
            found |= Impurity.CHANCE
        elif not _PURE_FUNCTION.fullmatch(name):
            found |= Impurity.OTHER
    return found
