"""Keeps a fragment that adds to one of sekizai's blocks from being stored, since a hit would add nothing.

Holes work after `{% render_block %}`, but not inside `{% addtoblock %}`.
"""

import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any

from django.apps import apps

from django_resicache._core import extensions, patches
from django_resicache._core.load.reasons import Reason
from django_resicache._core.patches import Feature

# `{% render_block %}` renders the whole rest of its template, so without this a page could have no holes.
extensions.passing_functions.add(("classytags.core", "render"))
extensions.passing_functions.add(("sekizai.templatetags.sekizai_tags", "render_tag"))
extensions.passing_nodes.add("render_block")  # classytags names the class after its tag.


def _refusing_fragments(insert: Callable[..., None]) -> Callable[..., None]:
    """Comparing the block before and after would miss an addition that it already has, and the next page lacks."""
    from django_resicache._pages import fragments

    @functools.wraps(insert)
    def add(*args: Any, **kwargs: Any) -> None:
        fragments.refuse_those_rendering(Reason("outer-block"))
        insert(*args, **kwargs)

    return add


def _install() -> None:
    if apps.is_installed("sekizai"):
        patches.wrap(Feature.PAGES, import_module("sekizai.data").UniqueSequence, "insert", _refusing_fragments)


extensions.on_pages_start.append(_install)
