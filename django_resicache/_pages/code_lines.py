"""Finds the line of the site's code, or of its template, that is behind the running call."""

import functools
import sys
from enum import Enum, auto
from pathlib import PurePath
from types import FrameType

DEEPEST = 60  # In frames.

# Above these is only the server, or the cache's own work on the request and its response.
_ENDS = (
    "django.core.handlers.base",
    "django.core.handlers.exception",
    f"{__package__}.request.visitor",
    f"{__package__}.keys",
    f"{__package__}.holes.filler",
)


class _Author(Enum):
    SITE = auto()
    LIBRARY = auto()
    PLUMBING = auto()
    END = auto()


def line_of_caller() -> str:
    """Such as "shop/views.py:12". Failing one of the site's, a library's. Empty if only Django is calling."""
    frame: FrameType | None = sys._getframe(1)
    library = ""
    for _ in range(DEEPEST):
        if frame is None:
            break
        code = frame.f_code
        module = frame.f_globals.get("__name__") or ""
        owner, file = _describe(module, code.co_filename)
        if owner is _Author.END:
            break
        if owner is _Author.SITE:
            return _place(file, frame, module)
        if owner is _Author.LIBRARY:
            library = library or _place(file, frame, module)
        elif code.co_name == "render_annotated" and (line := _template_line(frame.f_locals.get("self"))):
            return line
        frame = frame.f_back
    return library


def _place(file: str, frame: FrameType, module: str) -> str:
    """Code with no module was generated, as from a Jinja2 template, and its line numbers are not the file's."""
    return f"{file}:{frame.f_lineno}" if module else file


def _template_line(node: object) -> str:
    name = getattr(getattr(node, "origin", None), "template_name", None)
    number = getattr(getattr(node, "token", None), "lineno", None)
    return f"{name}:{number}" if name and number else ""


@functools.lru_cache(maxsize=2048)
def _describe(module: str, path: str) -> tuple[_Author, str]:
    """Also gives its file, from its top package down, so that it is the same on every host."""
    package, parts = module.partition(".")[0], PurePath(path).parts
    file = "/".join(parts[-(module.count(".") + 1 + path.endswith("__init__.py")) :])
    if module in _ENDS:
        return _Author.END, file
    if package in ("django", "django_resicache", "asgiref") or package in sys.stdlib_module_names:
        return _Author.PLUMBING, file
    return _Author.LIBRARY if "-packages" in path else _Author.SITE, file
