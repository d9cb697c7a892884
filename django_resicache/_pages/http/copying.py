"""Copies a kept page for each hit, which is quicker than decoding it. The copies share only what can't change."""

import pickle
from http.cookies import SimpleCookie
from typing import Any

from django.http import HttpResponse, JsonResponse
from django.http.response import ResponseHeaders

from django_resicache._core import extensions
from django_resicache._core.envelope import Entry
from django_resicache._core.load.conditional import Conditional
from django_resicache._core.load.kept import CopyValue

from .stored_page import Page

_IMMUTABLE = (str, bytes, int, float, bool, type(None))
_CONTAINERS = (list, dict)


def copier(first: Entry) -> tuple[CopyValue | None, int]:
    """A `Copier` for an entry that `as_page` and `with_facts` have accepted, before its page is served."""
    found, facts = first.value if type(first.value) is Conditional else (first.value, None)
    if not _can_be_copied(found.response):
        return None, 0
    state = {name: _copied(value) for name, value in vars(found.response).items() if name not in ("headers", "cookies")}
    containers = [name for name, value in state.items() if type(value) in _CONTAINERS]
    response_class, header_store = type(found.response), vars(found.response.headers)["_store"].copy()
    page = found._replace(response=None)
    pickled = pickle.dumps((page.holes, page.request_attributes))
    can_be_changed = _gives_site_mutable_values(page)
    age_when_stored_ms = page.age_ms - first.age_ms

    def copy(entry: Entry) -> Page | Conditional:
        response, headers = object.__new__(response_class), object.__new__(ResponseHeaders)
        headers.__dict__ = {"_store": header_store.copy()}
        response.__dict__ = attributes = {**state, "headers": headers, "cookies": SimpleCookie()}
        for name in containers:
            attributes[name] = state[name].copy()
        holes, request_attributes = pickle.loads(pickled) if can_be_changed else (page.holes, page.request_attributes)
        new = Page(
            page.vary,
            page.variant,
            page.max_age_s,
            response,
            holes,
            page.browser_s,
            age_when_stored_ms + entry.age_ms,
            request_attributes,
            page.row,
            entry.ttl_ms,
            entry.timeout_ms,
        )
        return Conditional(new, facts.copy()) if facts else new

    # What is stored may be compressed, and far smaller.
    return copy, len(pickle.dumps((state, header_store, page, pickled)))


def _can_be_copied(response: Any) -> bool:
    """False if it holds objects of the site's own, or one container inside another."""
    if type(response) not in (HttpResponse, JsonResponse) or type(response.headers) is not ResponseHeaders:
        return False
    return all(_is_flat(value) for name, value in vars(response).items() if name not in ("headers", "cookies"))


def _gives_site_mutable_values(page: Page) -> bool:
    """A hole's template gets the hole's values, and middleware gets the request's attributes."""
    if any(hole.values and hole.kind not in extensions.hole_fillers for hole in page.holes.values()):
        return True
    return not _is_immutable(tuple((page.request_attributes or {}).values()))


def _copied(flat: Any) -> Any:
    return flat.copy() if type(flat) in _CONTAINERS else flat


def _is_flat(value: Any) -> bool:
    """Whether a shallow copy of it is a whole one."""
    if type(value) is dict:
        return _is_immutable(tuple(value.items()))
    return _is_immutable(tuple(value) if type(value) is list else value)


def _is_immutable(value: object) -> bool:
    return all(map(_is_immutable, value)) if type(value) is tuple else type(value) in _IMMUTABLE
