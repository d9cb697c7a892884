"""Turns what a load read of its context into facts about its caller.

A load may switch the language or the tenant for a while. Its result is then for callers whose context is the one that
it was *called* in, whatever its reads found.

A database setting is the exception. Code that sets one usually has the tenant from a variable that we can't see, while
every caller's connection looks the same. So such a load is not stored.
"""

from django_resicache._core.envelope import FACT
from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.scope import Scope
from django_resicache._core.steps import Steps

from . import context, facts

MOST_SWITCHED = 1000


class Settler:
    """One function's or view's."""

    def __init__(self) -> None:
        self._switched: frozenset[bytes] = frozenset()  # Facts that its loads have been seen to change.

    def before_load(self, scope: Scope) -> Steps[None]:
        scope.facts.called_in = yield from facts.current_for_site((*context.always_at_hand(), *self._switched))

    def after_load(self, scope: Scope) -> Steps[None]:
        """Any other fact is taken to be the caller's if it ends as it was first read."""
        found = scope.facts.read.copy()
        now = yield from facts.current_for_site(found.keys() - scope.facts.called_in.keys())
        switched = {name for name in now if now[name] != found[name]}
        if switched and len(self._switched) < MOST_SWITCHED:
            self._switched |= switched
        known = scope.facts.called_in | now | dict.fromkeys(switched, facts.UNKNOWN)
        if scope.facts.has_changed_setting:
            settings = [name for name in found if facts.parse(name)[0] in (context.ROW_SECURITY, context.SETTING)]
            known |= dict.fromkeys(settings, facts.UNKNOWN)
        scope.facts.read = {name: known[name] for name in found}
        scope.facts.observes = False
        for name, digest in scope.facts.read.items():
            if digest == facts.UNKNOWN:
                scope.refuse(Reason("context", name.removeprefix(FACT).decode()))
