"""Redis's `MATCH` patterns, which differ from fnmatch's in backslashes, `[^...]` and what is left unclosed."""

import functools
import re
from collections.abc import Callable

_MEMBER = rb"\\.|[^]]-.|[^]]"
_TOKEN = re.compile(rb"\[(?P<negated>\^?)(?P<members>(?:%b)*)(?P<end>]?)|\\?." % _MEMBER, re.DOTALL)


def escape(text: str) -> str:
    return re.sub(r"([*?\[\]\\])", r"\\\1", text)


def _members(token: re.Match[bytes]) -> bytes:
    """A bracket's members, each behind a backslash."""
    ends = [
        sorted(part[::2]) if len(part) == 3 else [part[-1]] for part in re.findall(_MEMBER, token["members"], re.DOTALL)
    ]
    return bytes(byte for end in ends for member in range(end[0], end[-1] + 1) for byte in (ord("\\"), member))


def closed(glob: bytes) -> bytes:
    """The same pattern, in a form that more can be appended to."""

    def close(token: re.Match[bytes]) -> bytes:
        if token["end"] == b"":
            return b"[%b%b]" % (token["negated"], _members(token))
        return rb"\\" if token[0] == b"\\" else token[0]

    return _TOKEN.sub(close, glob)


def literal_start(glob: bytes) -> bytes:
    return re.split(rb"[*?[\\]", glob)[0]


@functools.lru_cache
def matcher(glob: bytes) -> Callable[[bytes], bool]:
    # The runs between stars are found one after the other, so no pattern can make this backtrack.
    runs = [b""]
    for token in _TOKEN.finditer(glob):
        if token[0] == b"*":
            runs.append(b"")
        elif token["members"] is None:
            runs[-1] += b"." if token[0] == b"?" else re.escape(token[0][-1:])
        else:
            choice = b"|".join(re.escape(bytes([member])) for member in _members(token)[1::2]) or b"(?!)"
            runs[-1] += b"(?:(?!%b).)" % choice if token["negated"] else b"(?:%b)" % choice
    runs[0] = rb"\A" + runs[0]
    runs[-1] += rb"\Z"
    patterns = [re.compile(run, re.DOTALL) for run in runs]

    def matches(key: bytes) -> bool:
        position = 0
        for pattern in patterns:
            if not (found := pattern.search(key, position)):
                return False
            position = found.end()
        return True

    return matches
