"""Names the row in which a request for a page is counted, on the dashboard and in reports.

A row is a view. But one catch-all view may serve a whole site, so it has a row for each template, such as
"serve (blog/post.html)". What it answers without a template, such as a 404, is counted under the view's own name.
"""

import functools
import re
from typing import Any

from django.urls import ResolverMatch

NO_PATTERN = "(no URL pattern)"
MOST_TEMPLATES = 50  # For one view in one process. Any more are counted under the view's own name.
MOST_VIEWS = 2000

_NEGATED_SET = re.compile(r"\[\^[^]]*]")
# The converter `path`; `.*` or `.+`; a set that has a slash; or a repeated group that ends with one.
_TAKES_SLASHES = re.compile(r"<path:|(?<!\\)\.[*+]|\[[^]]*/[^]]*]|/\??\)[*+]")


def row_name(match: ResolverMatch | None, response: Any = None, first_template: str = "") -> str:
    """Without a response, this is the view's own name. `first_template` is the first that the view rendered."""
    if match is None:
        return NO_PATTERN
    if getattr(response, "status_code", None) != 200 or not is_catch_all(match):
        return match.view_name
    template = _template_of(response) or first_template
    known = _templates_of(match.view_name)
    if template and len(known) < MOST_TEMPLATES:
        known.add(template)
    return f"{match.view_name} ({template})" if template in known else match.view_name


def is_row_of(view_name: str, row: str) -> bool:
    """Whether the row is the view's own, or that of one of its templates."""
    return row == view_name or row.startswith(f"{view_name} (")


def is_catch_all(match: ResolverMatch) -> bool:
    """Whether its URL pattern matches paths of any depth, as a CMS's does."""
    # The last that was tried is the one that matched. Its route doesn't tell `path("blog/")` from `re_path("blog/")`.
    has_open_end = match.tried and not match.tried[-1][-1].pattern.regex.pattern.endswith(("$", r"\Z", r"\z"))
    return bool(has_open_end) or _takes_slashes(match.route or "")


@functools.lru_cache(maxsize=MOST_VIEWS)
def _takes_slashes(route: str) -> bool:
    return bool(_TAKES_SLASHES.search(_NEGATED_SET.sub("x", route)))


@functools.lru_cache(maxsize=MOST_VIEWS)
def _templates_of(view_name: str) -> set[str]:
    return set()


def _template_of(response: Any) -> str:
    """A `TemplateResponse` has a name, a template, or a list of names. Of those the last is the most general."""
    given = getattr(response, "template_name", None)
    if isinstance(given, list | tuple):
        given = given[-1] if given else None
    return given if isinstance(given, str) else name_of_template(given)


def name_of_template(template: object) -> str:
    """Empty for a template that was made from a string."""
    return str(getattr(getattr(template, "origin", None), "template_name", None) or "")
