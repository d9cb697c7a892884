"""Where the manual is on this machine, so that a message can name a file that its reader can open."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol, TypeVar

_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel has it inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "docs" if (_PACKAGE / "docs").is_dir() else _PACKAGE.parent / "docs"

CHECKS = FOLDER / "checks.md"
OPTIONS = FOLDER / "options.md"
TOPOLOGIES = FOLDER / "topologies.md"
PAGES = (CHECKS, OPTIONS, TOPOLOGIES)


class _Message(Protocol):
    id: str | None
    hint: str | None


Message = TypeVar("Message", bound=_Message)


def with_links(messages: Iterable[Message]) -> list[Message]:
    """End each system check's hint with where to read more. A full stop would become part of a terminal's link."""
    messages = list(messages)
    for message in messages:
        if str(FOLDER) not in (hint := message.hint or ""):
            message.hint = f"{hint} See {message.id} in {CHECKS}".lstrip()
    return messages
