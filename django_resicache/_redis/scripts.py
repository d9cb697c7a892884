"""The Lua files, each with its includes pasted in."""

import hashlib
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

Args = tuple[Any, ...]

_sources: dict[bytes, str] = {}


class Bulky(tuple[Any, ...]):
    """A SET whose value is too large to copy."""


def _read(package: str, name: str) -> str:
    def included(found: re.Match[str]) -> str:
        return "".join(_read(package, other) for other in found[1].split())

    return re.sub(r"(?m)^-- include: (.+)$", included, (files(package) / "lua" / f"{name}.lua").read_text())


class Script:
    def __init__(self, package: str, name: str) -> None:
        """The file `lua/<name>.lua` in that package."""
        source = _read(package, name)
        self.sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest().encode()
        _sources[self.sha] = source

    def __call__(self, keys: Sequence[bytes], *args: Any) -> Args:
        return (b"EVALSHA", self.sha, len(keys), *keys, *args)


def spelled_out(args: Args) -> Args:
    """The same command for a server that may not know the script."""
    return (b"EVAL", _sources[args[1]], *args[2:]) if args[0] == b"EVALSHA" else args
