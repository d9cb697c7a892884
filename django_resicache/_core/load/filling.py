"""The load protocol from the load on: run the loader, then commit, share or give the lease up."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from django_resicache._core.envelope import ABSENT, BEHIND_MARK, BOUNDED, LOADED, TOKEN_SIZE, Entry, Tokens, version_of
from django_resicache._core.policy import LOADS_OF_ROOM
from django_resicache._core.steps import Steps
from django_resicache._core.validity import Stored, tags_stand

from . import accounting, counters, renewal, verifying
from .flights import Ending, Shared
from .ports import SCATTER_MS, Approval, Fill, Lease, Loaded, Overtaken, Release, Result, Unavailable, skip_fill
from .reasons import Reason
from .scope import TRACKED, Scope, hand_up, hand_up_deadline, refuse_all
from .state import KeyState, Progress

YOUNG_TOKEN_LIFE_MS = 86_400_000  # For a result that would never expire.
# For a result that may be older than a commit whose mark was lost. If that writer dies, nothing else will end it.
UNGUARDED_LIFE_S = 1.0


def fill(progress: Progress, states: Sequence[KeyState]) -> Steps[Mapping[bytes, Result]]:
    """Answer these keys, or raise what the loader raised. Gives its results, if it had any."""
    try:
        if (yield from _is_renewed(progress, states)):
            return {}
        tokens = yield from _take_tags(progress, states)
        try:
            scope, loaded = yield from _load(progress, states, tokens)
        except Exception as error:
            accounting.note_failure(progress, states, error)
            if not (yield from _recover(progress, states, error)):
                raise
            return {}
        refusal = (yield Approval()) if loaded.needs_approval else None
        is_unstable = refusal is not None and refusal.code == "unstable"
        if refusal and not is_unstable:
            skip_fill(progress.events, loaded.results, refusal)
        yield from verifying.compare(progress, states, scope, loaded, will_replace=not is_unstable)
        if refusal and is_unstable:
            skip_fill(progress.events, loaded.results, refusal)
            for state in states:
                state.unstable_under = hash(frozenset(scope.own_tokens().items()))
            yield from _hand_over(progress, states, int(loaded.seconds * 1000))
            states[0].has_met_write = scope.is_refused_for("marked", "too-young", "overtaken") or (
                progress.flights.contention.is_trying(states[0].key) and (yield from _has_ended(progress, scope))
            )
        yield from _store(progress, states, dict(tokens), scope, loaded)
        accounting.note_load(progress, states, scope, loaded)
        return loaded.results
    except (GeneratorExit, Exception):
        raise  # A closing generator can't yield, and `_recover` has dealt with a failure.
    except BaseException:
        yield from _release(progress, states, Release.CANCELLED)
        raise


def _is_renewed(progress: Progress, states: Sequence[KeyState]) -> Steps[bool]:
    """Whether a re-check has answered the key. Whatever goes wrong with one, the load follows."""
    rechecker = progress.plan.loader.rechecker  # Only a call for one key has one.
    try:
        return rechecker is not None and (yield from renewal.renew(progress, states[0], rechecker))
    except Unavailable as error:
        yield from _release(progress, states, Release.SCATTER)
        progress.go_offline(error.reason)
    except Exception as error:
        progress.events.emit("recheck_failed", states[0].key, detail=type(error).__name__)
    return states[0].answered


def _hand_over(progress: Progress, states: Sequence[KeyState], load_ms: int) -> Steps[None]:
    """Let one of the callers who waited make the second load. The others go on waiting."""
    yield from _release(progress, states, Release.UNSTABLE, load_ms)
    for state in states:
        progress.end_flight(state, Ending.UNSTABLE)


def _has_ended(progress: Progress, scope: Scope) -> Steps[bool]:
    """Whether one of its tags has. That takes an exchange, which is far less than a second load in vain."""
    if (tokens := scope.own_tokens()) and not progress.offline:
        try:
            found = yield from progress.store.read_tags(list(tokens))
            return not tags_stand(tuple(tokens.items()), found.get, ())
        except Unavailable as error:
            progress.go_offline(error.reason)
    return False


def _take_tags(progress: Progress, states: Sequence[KeyState]) -> Steps[Tokens]:
    # Before the load: an invalidation during it then leaves the result with a dead token.
    storing = [state for state in states if state.token]
    tokens = {tag: token for state in storing for tag, token in state.tag_tokens}
    try:
        if untaken := [tag for tag in progress.plan.tags_of([state.key for state in storing]) if tag not in tokens]:
            tokens.update((yield from progress.store.take_tags(untaken)))
        if marked := {tag for tag, token in tokens.items() if not token}:
            tokens.update((yield from _meet_marks(progress, _carrying(progress, states, marked), marked)))
    except Unavailable as error:
        yield from _release(progress, states, Release.SCATTER)
        progress.go_offline(error.reason)
        return ()
    return tuple((tag, token) for tag, token in tokens.items() if token)


def _meet_marks(progress: Progress, states: Sequence[KeyState], tags: set[bytes]) -> Steps[dict[bytes, bytes]]:
    """Gives what these marked tags hold in their tokens' place. Any invalidation changes that too."""
    progress.overtaken_by = min(tags)
    for state in states:
        state.is_marked = True
    # Other processes must not wait for a load that will probably not be stored. This caller keeps its token.
    yield from progress.store.release(progress.leases(states), Release.HOLD_BACK, SCATTER_MS)
    if progress.plan.mirrors_database:
        return {}
    return {tag: value[:TOKEN_SIZE] for tag, value in (yield from progress.store.read_tags(list(tags))).items()}


def _carrying(progress: Progress, states: Sequence[KeyState], tags: set[bytes]) -> list[KeyState]:
    return [state for state in states if state.token and not tags.isdisjoint(progress.plan.tags_by_key[state.key])]


def _refuse(progress: Progress, refused: Sequence[KeyState], load_ms: int) -> Steps[None]:
    """Give up storing these keys, because a tag of theirs has been invalidated."""
    progress.events.emit("fill_refused", count=len(refused))
    for state in refused:
        progress.note_wasted_load(state)
    # Those who waited go on together. One after the other, each might be refused in turn.
    yield from _release(progress, refused, Release.SCATTER, load_ms)


def _is_behind_mark(progress: Progress, state: KeyState) -> bool:
    """Every key of a server that is being swept counts as marked, and gets no token."""
    return state.is_marked or (state.stores and not state.had_token and not progress.offline)


def _load(progress: Progress, states: Sequence[KeyState], tokens: Tokens) -> Steps[tuple[Scope, Loaded]]:
    if early_reloads := sum(state.still_good is not None and not state.verifies for state in states):
        progress.events.emit("early_reload", count=early_reloads)
    if verified := sum(state.verifies for state in states):
        progress.events.emit("verified", count=verified)
    if progress.enclosing:
        hand_up(progress.enclosing, progress.services, tokens)
        if any(_is_behind_mark(progress, state) for state in states):
            if not any(state.is_marked for state in states):
                refuse_all(progress.enclosing, Reason("restart"))  # It comes first, so that no write is blamed.
            refuse_all(progress.enclosing, Reason("marked"))
    scope, leases, loader = progress.new_scope(states), progress.leases(states), progress.plan.loader
    for flight in scope.flights:
        flight.load_began = scope.began
    try:
        with progress.services.keep_alive(leases, tokens, scope):
            loaded: Loaded = yield loader.load([state.key for state in states], scope)
    except Exception:
        if scope.added_tags and progress.enclosing:  # One of those may catch the error, and store what it makes of it.
            yield from _finish_scope(progress, scope)
        raise
    progress.events.emit("load", states[0].key, seconds=loaded.seconds)
    yield from _finish_scope(progress, scope)
    return scope, loaded


def _finish_scope(progress: Progress, scope: Scope) -> Steps[None]:
    yield from progress.plan.loader.finish_scope(scope, progress.enclosing)
    if scope.database.may_have_missed_mark:
        scope.deadline.last_for(UNGUARDED_LIFE_S, "a recent restart of Redis")
    hand_up_deadline(progress.enclosing, scope.deadline)
    if not scope.has_all_tokens:
        progress.refuse_enclosing()


def _release(progress: Progress, states: Sequence[KeyState], how: Release, load_ms: int = 0) -> Steps[None]:
    leases = progress.leases(states)
    for state in states:
        state.token = b""
    if leases:
        with suppress(Exception):  # It must not hide the loader's own result; the heartbeat will lapse.
            yield from progress.store.release(leases, how, max(SCATTER_MS, LOADS_OF_ROOM * load_ms))


def _recover(progress: Progress, states: Sequence[KeyState], error: Exception) -> Steps[bool]:
    """After the loader raised: whether every key has an answer all the same."""
    progress.events.emit("load_failed", states[0].key, error=error)
    spent_ms = (time.monotonic() - progress.began) * 1000
    good = {state: state.still_good for state in states if state.still_good}
    early = {state: entry for state, entry in good.items() if entry.ttl_ms > spent_ms or not entry.timeout_ms}
    cold = [state for state in states if state not in early]
    yield from _release(progress, list(early), Release.BACK_OFF)
    yield from _release(progress, cold, Release.FAILED)
    for state in states:
        progress.end_flight(state, Ending.FAILED)
    if not progress.plan.loader.may_hide(error):
        return False

    for state, entry in early.items():
        progress.events.emit("early_reload_failed", state.key, error=error)
        progress.answer_from(state, entry)
    copies = yield from _stale_copies(progress, cold)
    if len(copies) < len(cold):
        return False
    for state in cold:
        progress.refuse_enclosing()
        progress.events.emit("stale_served", state.key, error=error)
        progress.answer_from(state, copies[state.key])
    return True


def _stale_copies(progress: Progress, states: Sequence[KeyState]) -> Steps[dict[bytes, Entry]]:
    limit_ms = int(progress.plan.policy.stale_if_error * 1000)
    if states and limit_ms and not progress.offline:
        with suppress(Unavailable):
            found = yield from progress.store.read_stale([state.key for state in states], limit_ms)
            return (yield from progress.usable(list(found), stale_ms={copy.key: ms for copy, ms in found.items()}))
    return {}


def seal(
    progress: Progress,
    key: bytes,
    result: Result,
    *,
    tokens: Tokens = (),
    facts: Tokens = (),
    load_ms: int = 0,
    most_ms: int | None = None,
) -> tuple[bytes, int] | None:
    """The bytes and the TTL to store, if the result is to be stored. `most_ms` is what its deadline leaves."""
    policy = progress.plan.policy
    timeout_ms = progress.life_ms(result)
    if result.payload is None or (timeout_ms is not None and timeout_ms <= 0) or most_ms == 0:
        return None
    ttl_ms, window_ms = policy.lifetime(timeout_ms, load_ms)
    flags = result.flags | (LOADED | ABSENT if result.absent else LOADED)
    if most_ms is not None:
        flags |= BOUNDED
        if not ttl_ms or most_ms < ttl_ms:
            ttl_ms, window_ms = most_ms, 0
    entry = Entry(result.payload, timeout_ms=ttl_ms, window_ms=window_ms, load_ms=load_ms, flags=flags, tokens=tokens)
    entry.facts = facts
    return progress.services.codec.seal(key, entry), ttl_ms


def _store(
    progress: Progress, states: Sequence[KeyState], named: Mapping[bytes, bytes], scope: Scope, loaded: Loaded
) -> Steps[None]:
    """`named` has the tokens of the tags that the call named. The scope has what the load came across."""
    plan, load_ms = progress.plan, int(loaded.seconds * 1000)
    found = scope.own_tokens() if scope.tokens else {}
    facts = tuple(scope.facts.read.items()) + (((TRACKED, plan.tracked_as),) if plan.tracked_as else ())
    most_ms = scope.deadline.left_ms()
    for tag, token in found.items():
        if named.get(tag, token) != token:
            scope.refuse_for_tag("overtaken", tag)
    for state in states:
        state.is_held_back = _is_held_back(progress, state, named, scope)
    tokens_of = {}
    if scope.reasons:
        yield from _note_refusal(progress, states, scope, loaded)
    else:
        for state in states:
            if state.token and not (state.is_held_back and state.is_marked):
                own = {tag: named[tag] for tag in plan.tags_by_key[state.key]}
                tokens_of[state] = tuple((own | found).items())

    fills = {}
    for state, tokens in tokens_of.items():
        result = loaded.results[state.key]
        if state.is_marked:
            result = replace(result, flags=result.flags | BEHIND_MARK)
        sealed = seal(progress, state.key, result, tokens=tokens, facts=facts, load_ms=load_ms, most_ms=most_ms)
        if sealed and not state.is_held_back:
            raw, ttl_ms = sealed
            stale_ms = int(plan.policy.stale_if_error * 1000) if ttl_ms else 0
            if most_ms is not None:  # Past its deadline, the result may be wrong and not only old.
                stale_ms = min(stale_ms, most_ms - ttl_ms)
            lease = Lease(state.key, state.token, progress.holder)
            rechecker = plan.loader.rechecker
            companion = rechecker.companion_for(state.key, scope, version_of(raw), tokens) if rechecker else None
            fills[state] = Fill(lease, state.seen, raw, ttl_ms, stale_ms, result.listing, tokens, companion)
            progress.services.hints.note(state.key, tokens, plan.tags_by_key[state.key])
    for state in list(fills):
        if plan.budget and not (yield from plan.budget.charge(fills[state])):
            del fills[state]
            scope.refuse(Reason("budget"))
    if unused := [state for state in states if state.token and state not in fills]:
        held_back = [state for state in unused if state.is_held_back and loaded.results[state.key].payload is not None]
        progress.events.emit("fill_refused", count=len(held_back))
        yield from _release(progress, held_back, Release.HOLD_BACK, load_ms)
        yield from _release(progress, unused, Release.SCATTER, load_ms)

    winners: dict[bytes, Entry] = {}
    try:
        if fills:
            winners = yield from _commit(progress, fills, load_ms)
    except Exception as error:  # A failed write-back never fails the call.
        progress.events.emit("fill_failed", states[0].key, error=error)
        scope.refuse(error.reason if isinstance(error, Unavailable) else Reason("refused"))
        yield from _release(progress, list(fills), Release.SCATTER, load_ms)

    is_overtaken = progress.overtaken_by or scope.is_refused_for("overtaken", "too-young")
    for state in states:
        result = loaded.results[state.key]
        if winner := winners.get(state.key):  # Racing callers agree, as they do in Django.
            progress.answer_from(state, winner)
            continue
        if state.is_held_back or state.passes_by or is_overtaken:
            yield from counters.leave_for_incr(progress, state, result, named)
        progress.answer(state, result.value, absent=result.absent)
        life_ms = (fills[state].ttl_ms or None) if state in fills else progress.life_ms(result)
        progress.limit_page(state.key, life_ms)
        if result.payload is None:
            progress.end_flight(state, Ending.UNSHAREABLE)
        else:
            tags = frozenset(plan.tags_by_key[state.key])
            known = None if state.is_marked else tokens_of.get(state)
            progress.end_flight(
                state,
                Shared(result.payload, result.absent, known, facts, tags, scope.deadline, state.is_held_back, life_ms),
            )


def _is_held_back(progress: Progress, state: KeyState, named: Mapping[bytes, bytes], scope: Scope) -> bool:
    """Whether a writer's mark, or the chance that one was lost, keeps this result from being stored."""
    plan = progress.plan
    if scope.is_refused_for("marked") or (plan.mirrors_database and scope.database.may_have_missed_mark):
        return True
    if not _is_behind_mark(progress, state):
        return False
    has_tokens = bool(state.token) and all(tag in named for tag in plan.tags_by_key[state.key])
    return scope.database.has_queried or plan.mirrors_database or not has_tokens


def _note_refusal(progress: Progress, states: Sequence[KeyState], scope: Scope, loaded: Loaded) -> Steps[None]:
    """The scope has a reason not to store, so the leases that these keys hold will go unused."""
    storing = [state for state in states if state.token and not state.is_held_back]
    storable = [result for state in storing if (result := loaded.results[state.key]).payload is not None]
    progress.events.emit("fill_refused", count=len(storable))
    if storable and scope.is_refused_for("too-young"):
        # They will be old enough for the next load. If they expired first, a quiet page would never be stored.
        # They last no longer than its entry would have, since a visitor's URL may have chosen the rows.
        tokens = tuple(scope.own_tokens().items())
        life_ms = max(YOUNG_TOKEN_LIFE_MS if one.timeout_ms is None else one.timeout_ms for one in storable)
        with suppress(Unavailable):
            yield from progress.store.cover_tags(tokens, max(1, life_ms))


def _commit(progress: Progress, fills: dict[KeyState, Fill], load_ms: int) -> Steps[dict[bytes, Entry]]:
    """Gives the usable entries that are stored instead of ours."""
    replies = dict(zip(fills, (yield from progress.store.commit(list(fills.values()))), strict=True))
    if overtaken := {state: reply for state, reply in replies.items() if isinstance(reply, Overtaken)}:
        progress.overtaken_by = min(tag for reply in overtaken.values() for tag in reply.tags)
        yield from _refuse(progress, list(overtaken), load_ms)
        fills = {state: fill for state, fill in fills.items() if state not in overtaken}
    refused = {state: reply for state, reply in replies.items() if isinstance(reply, Stored)}
    progress.stored = len(refused) < len(fills)
    for state in fills:
        state.token = b""
        if state not in refused:
            progress.versions[state.key], state.stored_size = version_of(fills[state].raw), len(fills[state].raw)
            progress.flights.contention.note_stored(state.key)
    if not refused:
        return {}
    winners = yield from progress.usable(list(refused.values()))
    for state in refused:
        progress.events.emit("fill_refused", state.key)
        if state.key not in winners:
            progress.note_wasted_load(state)
    return winners
