"""Turns what single pages need into few rules of `RESICACHE_PAGES`, which cover no more than they should."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django_resicache._pages.row_names import is_catch_all

from . import rule_trials
from .visits import Visit

FEWEST_FOR_WILDCARD = 3  # So many pages of a folder, or views of a namespace, share one rule.

_GIVEN_UP = {
    "user": "each logged-in visitor fills copies of their own, which take memory",
    "service": "the service's answer may be {timeout} s old, and a hit doesn't call it",
    "clock": (
        "what is due at a certain time may show, or go, {timeout} s late; "
        "a signed link may be {timeout} s old when it is shown, or be accepted {timeout} s after it expired"
    ),
}


@dataclass(frozen=True, slots=True)
class Need:
    """One page, and what a rule must lift for it. That may be nothing."""

    view: str
    path: str
    is_named_by_view: bool  # Whether its view's name stands for pages like it, and no others.
    lifted: frozenset[str]
    options_now: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class SuggestedRule:
    key: str
    options: dict[str, Any]
    pages: int  # Those that were crawled, and that it helps.
    gives_up: str
    replaces: bool  # Whether the site has a rule with this key.


def need_of(visit: Visit, lifted: frozenset[str]) -> Need:
    view = visit.match.view_name if visit.match else ""
    # Without a URL name it is the view's dotted path, and one of Django's generic views may serve anything.
    is_named = bool(lifted) and not view.startswith("django.") and not (visit.match and is_catch_all(visit.match))
    return Need(view, visit.path_info, is_named, lifted, rule_trials.options_now(visit))


def suggest(needs: Sequence[Need]) -> list[SuggestedRule]:
    """In the order in which they must stand: paths before names."""
    by_key: dict[str, list[tuple[Need, frozenset[str]]]] = defaultdict(list)
    for key, need, codes in _keyed(needs):
        by_key[key].append((need, codes))
    suggested = []
    for key, helped in by_key.items():
        codes = frozenset().union(*(codes for _, codes in helped))
        options = rule_trials.options_that_lift(codes, [need.options_now for need, _ in helped])
        gives_up = "; ".join(text.format_map(options) for code, text in _GIVEN_UP.items() if code in codes)
        is_replacing = key in rule_trials.site_rules()
        pages = len({id(need) for need, _ in helped})  # One page may be here for each of two needs.
        suggested.append(SuggestedRule(key, rule_trials.merged(key, options), pages, gives_up, is_replacing))
    return sorted(suggested, key=lambda rule: (not rule.key.startswith("/"), rule.key.endswith("*"), rule.gives_up))


def _keyed(needs: Sequence[Need]) -> Iterator[tuple[str, Need, frozenset[str]]]:
    """Each rule's key, with a page that it is for and the codes that it lifts there."""
    folders: dict[tuple[str, str, frozenset[str]], bool] = {}
    personal_views = {need.view for need in needs if "user" in need.lifted}
    namespaces = Counter(view.rpartition(":")[0] for view in personal_views)
    for need in needs:
        allowed = need.lifted - {"user"}
        # `per_user` changes nothing for a page that doesn't read the user, so it may cover more than was crawled.
        if "user" in need.lifted:
            namespace = need.view.rpartition(":")[0]
            is_widespread = namespace and namespaces[namespace] >= FEWEST_FOR_WILDCARD
            yield glob.escape(namespace) + ":*" if is_widespread else glob.escape(need.view), need, frozenset(["user"])
        if allowed and need.is_named_by_view:
            yield glob.escape(need.view), need, allowed
        elif allowed:
            folder = need.path.rstrip("/").rpartition("/")[0] + "/"
            if (kind := (folder, need.view, allowed)) not in folders:
                folders[kind] = _is_alike_throughout(*kind, needs)
            yield _escaped(folder) + "?*" if folders[kind] else _escaped(need.path), need, allowed


def _is_alike_throughout(folder: str, view: str, allowed: frozenset[str], needs: Sequence[Need]) -> bool:
    inside = [need for need in needs if need.path.startswith(folder) and need.path != folder]
    is_alike = all(need.view == view and need.lifted - {"user"} == allowed for need in inside)
    return folder != "/" and is_alike and len({need.path for need in inside}) >= FEWEST_FOR_WILDCARD


def _escaped(path: str) -> str:
    """Besides a glob's own characters, those that would make the key look like a mistake, or be stripped."""
    return re.sub(r"[*?\[$:\s]", r"[\g<0>]", path)
