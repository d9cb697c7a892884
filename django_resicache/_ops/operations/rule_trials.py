"""Finds the rule of `RESICACHE_PAGES` that would help a page, and tries it out before anybody is told to paste it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from glob import escape
from typing import Any

from django.conf import settings

from django_resicache._core import parsing
from django_resicache._core.load.reasons import Reason
from django_resicache._core.memo import Memo
from django_resicache._pages import rules
from django_resicache._pages.decorator import has_own_cache_page
from django_resicache._pages.inputs import clock

from .visits import Browser, Identity, Visit

TIMEOUT_S = 60  # For a page with an input that nothing follows.
MOST_BROWSERS = 50
# What a rule can lift at no cost but age or memory. A hit would skip a write or a task, so those are not offered.
LIFTABLE = frozenset(("user", "service", "clock"))


@dataclass(frozen=True, slots=True)
class Trial:
    lifted: frozenset[str]  # The codes that a rule must lift. Empty if none would help.
    reasons: list[Reason]  # The page's own, and those that showed only once others were lifted.


class Trials:
    """Requests pages again, under the site's rules with one more in front."""

    def __init__(self, identity: Identity, *, has_tracking: bool) -> None:
        self._identity = identity
        # Without tracking, a member's own copy would not show what they have just put in their basket.
        self._liftable = LIFTABLE if has_tracking and identity.username is not None else LIFTABLE - {"user"}
        self._browsers = Memo[str, Browser](MOST_BROWSERS)

    def run(self, url: str, visit: Visit) -> Trial:
        reasons, match = visit.reasons, visit.match
        if match is None or has_own_cache_page(match.func):  # Such a view follows no rule.
            return Trial(frozenset(), reasons)
        lifted, latest = frozenset[str](), visit
        while obstacles := _obstacles(latest):
            if not obstacles <= self._liftable - lifted:
                return Trial(frozenset(), reasons)
            lifted |= obstacles
            options = options_that_lift(lifted, [options_now(visit)])
            latest = self._browser(escape(match.view_name), options).visit(url)
            reasons += [reason for reason in latest.reasons if reason.code not in {one.code for one in reasons}]
        return Trial(lifted if latest.miss else frozenset(), reasons)

    def _browser(self, glob: str, options: dict[str, Any]) -> Browser:
        name = f"{glob} {options}"
        if (browser := self._browsers.get(name)) is None:
            others = {key: rule for key, rule in site_rules().items() if key != glob}
            browser = self._browsers[name] = Browser(self._identity, {glob: merged(glob, options)} | others)
        return browser


def _obstacles(visit: Visit) -> set[str]:
    """The codes of what keeps the page from being stored, or from lasting more than a moment."""
    life = visit.miss.life if visit.miss else None
    is_momentary = life and life.cause == clock.CAUSE and life.seconds <= clock.SHORTEST_LIFE_S
    return {reason.code for reason in visit.reasons} | ({"clock"} if is_momentary else set())


def site_rules() -> Mapping[str, Any]:
    return getattr(settings, rules.SETTING, None) or {}


def options_now(visit: Visit) -> dict[str, Any]:
    """What the site's rules give this page."""
    name = visit.match.view_name if visit.match else ""
    return rules.options_for(rules.from_settings(), name, visit.path_info) or {}


def options_that_lift(codes: frozenset[str], now: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """For pages that have these options `now`. The new rule comes first, so it must repeat what they are allowed."""
    options: dict[str, Any] = {"per_user": True} if "user" in codes else {}
    if allowed := set(codes - {"user"}):
        timeout_s: float = TIMEOUT_S
        for given in now:
            allowed.update(given.get("allow", ()))
            timeout_s = min(timeout_s, parsing.seconds(given.get("timeout") or settings.CACHE_MIDDLEWARE_SECONDS))
        options |= {"allow": sorted(allowed), "timeout": int(timeout_s) if timeout_s % 1 == 0 else timeout_s}
    return options


def merged(glob: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """A dict holds one rule for a key, so a new one must keep the other options of the one that it replaces."""
    old = next((rule.options for rule in rules.from_settings() if rule.glob == glob), None) or {}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in {**old, **options}.items()}
