"""Works out why a load was not stored, and adds each load to its name's tally."""

import time
from collections.abc import Mapping, Sequence

from django_resicache._core.envelope import FACT

from .exemption import counted_page
from .ports import Loaded, Result
from .reasons import Reason
from .scope import Scope
from .state import KeyState, Progress
from .tally import Tally, Topic


def note_failure(progress: Progress, states: Sequence[KeyState], error: Exception) -> None:
    progress.reason = Reason("failed", type(error).__name__)
    if not progress.plan.mirrors_database and (page := counted_page()):
        page.refuse(progress.reason)  # The view may catch the error, and then no timeout bounds what it shows.
    if tally := progress.plan.tally:
        for state in states:
            _note_caller(progress, tally, state, progress.reason)
        tally.note_unstored(progress.reason, len(states))


def note_load(progress: Progress, states: Sequence[KeyState], scope: Scope, loaded: Loaded) -> None:
    """After the commit, if there was one."""
    if not (tally := progress.plan.tally):
        return
    endings, call_s = progress.services.endings, time.monotonic() - progress.began
    for state in states:
        if (ended := progress.invalidated_by.pop(state.key, None)) and ended.tags:
            endings.note_miss(tally, ended, call_s)
        reason = None
        if state.stored_size:
            endings.note_stored(progress.versions[state.key], call_s)
            tally.note_stored(state.stored_size)
        else:
            reason = progress.reason = why_not_stored(progress, state, scope, loaded.results)
            tally.note_unstored(reason)
        _note_caller(progress, tally, state, reason)
        tally.note_load(loaded.seconds / len(states), reason)
    if progress.stored:
        tally.note_tags(Topic.DEPENDS, [*progress.plan.tags_by_key[states[0].key], *scope.tokens.copy()])
        for fact in scope.facts.read.copy():
            tally.note(Topic.VARIES, fact_item(fact))


def _note_caller(progress: Progress, tally: Tally, state: KeyState, reason: Reason | None) -> None:
    if state.in_background or not progress.plan.is_read:
        return  # Nobody asked for this load's value.
    if state.still_good:
        tally.note_reload(verifies=state.verifies)
    else:
        tally.note_no_hit(reason)


def fact_item(fact: bytes) -> str:
    """How a fact is named beside the items of a request."""
    return "fact:" + fact.removeprefix(FACT).decode()


def why_not_stored(progress: Progress, state: KeyState, scope: Scope, results: Mapping[bytes, Result]) -> Reason:
    result = results[state.key]
    if result.reason:
        return result.reason
    if progress.offline or not state.had_token:
        return progress.why_no_lease(state)
    if result.timeout_ms is not None and result.timeout_ms <= 0:
        return Reason("timeout")
    if scope.reasons:
        return scope.reasons[0]
    culprit = progress.services.tallies.source_of(progress.overtaken_by) if progress.overtaken_by else ""
    if state.is_held_back:
        return Reason("marked", culprit) if state.is_marked else Reason("restart")
    if scope.deadline.left_ms() == 0:
        return Reason("expired")
    return Reason("overtaken", culprit)  # With no culprit, its lease has gone.
