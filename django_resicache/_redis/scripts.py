"""Loads the Lua files. Two kinds of comment in them are replaced before Redis sees the script:

    -- include: trailer writing
    -- from django_resicache._core.envelope import LOADED, ABSENT

The first pastes in other files of the same folder. The second declares Python's constants as Lua locals.
"""

import hashlib
import re
from collections.abc import Sequence
from importlib import import_module
from importlib.resources import files
from typing import Any

import hiredis

Args = tuple[Any, ...]  # One Redis command: its name, and then its arguments.

_sources: dict[bytes, str] = {}  # By SHA-1.


class Bulky(tuple[Any, ...]):
    """A SET whose value is too large to copy."""


def _literal(value: int | bytes) -> str:
    if isinstance(value, bytes):
        return "'" + "".join(f"\\{byte}" for byte in value) + "'"
    return f"{value:d}"


def _constants(directive: re.Match[str]) -> str:
    module, names = import_module(directive[1]), directive[2]
    values = [_literal(getattr(module, name)) for name in names.split(", ")]
    return f"local {names} = {', '.join(values)}"


def _read(package: str, name: str) -> str:
    def included(directive: re.Match[str]) -> str:
        return "".join(_read(package, other) for other in directive[1].split())

    source = (files(package) / "lua" / f"{name}.lua").read_text()
    source = re.sub(r"(?m)^-- from (\S+) import (.+)$", _constants, source)
    return re.sub(r"(?m)^-- include: (.+)$", included, source)


class Script:
    """The file `lua/<name>.lua` in a package. Calling it gives the command that runs it."""

    def __init__(self, package: str, name: str) -> None:
        source = _read(package, name)
        self.sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest().encode()
        _sources[self.sha] = source

    def __call__(self, keys: Sequence[bytes], *args: Any) -> Args:
        return (b"EVALSHA", self.sha, len(keys), *keys, *args)


def is_ours(args: Args) -> bool:
    """Whether this EVALSHA runs a `Script`, whose source `spelled_out` has."""
    return args[1] in _sources


def packed_together(commands: Sequence[Args]) -> bytes:
    return b"".join(map(hiredis.pack_command, commands))


def spelled_out(args: Args) -> Args:
    """The same command for a server that may not know the script."""
    return (b"EVAL", _sources[args[1]], *args[2:]) if args[0] == b"EVALSHA" else args
