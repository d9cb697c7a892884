"""The load protocol from the load on: run the loader, then commit, share or give the lease up."""

import time
from collections.abc import Sequence
from contextlib import suppress

from django_resicache._core.envelope import ABSENT, LOADED, Entry, Tokens
from django_resicache._core.policy import LOADS_OF_ROOM
from django_resicache._core.steps import Steps

from .flights import Ending, Shared
from .ports import SCATTER, Fill, Lease, Loaded, Release, Result, Stored, Unavailable
from .state import KeyState, Progress


def fill(progress: Progress, states: Sequence[KeyState]) -> Steps[None]:
    """Answer these wants, or raise what the loader raised."""
    try:
        tokens = yield from _take_tags(progress, states)
        try:
            loaded = yield from _load(progress, states, tokens)
        except Exception as error:
            if not (yield from _recover(progress, states, error)):
                raise
        else:
            yield from _store(progress, states, tokens, loaded)
    except (GeneratorExit, Exception):
        raise  # A closing generator can't yield, and `_recover` has dealt with a failure.
    except BaseException:
        yield from _release(progress, states, Release.CANCELLED)
        raise


def _take_tags(progress: Progress, states: Sequence[KeyState]) -> Steps[Tokens]:
    # Before the load: an invalidation during it then leaves the result with a dead token.
    if progress.call.tags and any(state.token for state in states):
        try:
            return (yield from progress.services.store.take_tags(progress.call.tags))
        except Unavailable:
            yield from _release(progress, states, Release.SCATTER)
            progress.go_offline()
    return ()


def _load(progress: Progress, states: Sequence[KeyState], tokens: Tokens) -> Steps[Loaded]:
    services, frame = progress.services, progress.frame(states)
    services.events.emit("early_reload", count=sum(state.good is not None for state in states))
    for flight in frame.flights:
        flight.load_began = time.monotonic()
    with services.keep_alive(progress.leases(states), tokens, frame):
        loaded: Loaded = yield progress.call.loader.load([state.key for state in states], frame)
    services.events.emit("load", states[0].key, seconds=loaded.seconds)
    return loaded


def _release(progress: Progress, states: Sequence[KeyState], how: Release, load_time: int = 0) -> Steps[None]:
    leases = progress.leases(states)
    for state in states:
        state.token = b""
    if leases:
        with suppress(Exception):  # It must not hide the loader's own result; the heartbeat will lapse.
            yield from progress.services.store.release(leases, how, max(SCATTER, LOADS_OF_ROOM * load_time))


def _recover(progress: Progress, states: Sequence[KeyState], error: Exception) -> Steps[bool]:
    """After the loader raised: whether every want has an answer all the same."""
    events = progress.services.events
    events.emit("load_failed", states[0].key, error=error)
    spent = (time.monotonic() - progress.began) * 1000
    early = {state: state.good for state in states if state.good and state.good.ttl_ms > spent}
    cold = [state for state in states if state not in early]
    yield from _release(progress, list(early), Release.BACK_OFF)
    yield from _release(progress, cold, Release.FAILED)
    for state in states:
        progress.end_flight(state, Ending.FAILED)

    for state, good in early.items():
        events.emit("early_reload_failed", state.key, error=error)
        progress.answer_from(state, good)
    copies = yield from _stale_copies(progress, cold)
    if len(copies) < len(cold):
        return False
    for state in cold:
        events.emit("stale_served", state.key, error=error)
        progress.answer_from(state, copies[state.key])
    return True


def _stale_copies(progress: Progress, states: Sequence[KeyState]) -> Steps[dict[bytes, Entry]]:
    limit = int(progress.call.policy.stale_if_error * 1000)
    if states and limit and not progress.offline:
        with suppress(Unavailable):
            found = yield from progress.services.store.read_stale([state.key for state in states], limit)
            stale_ms = {copy.key: ms for copy, ms in found.items()}
            return (yield from progress.check(list(found), stale_ms=stale_ms))
    return {}


def seal(progress: Progress, key: bytes, result: Result, tokens: Tokens, load_time: int) -> tuple[bytes, int] | None:
    """The bytes and the TTL to store, if the result is to be stored."""
    policy = progress.call.policy
    timeout = policy.cap_null(result.timeout) if result.value is None else result.timeout
    if result.payload is None or (timeout is not None and timeout <= 0):
        return None
    ttl, window = policy.lifetime(timeout, load_time)
    entry = Entry(result.payload, None, ttl, window, load_time, LOADED | ABSENT * result.absent, tokens)
    return progress.services.codec.seal(key, entry), ttl


def _store(progress: Progress, states: Sequence[KeyState], tokens: Tokens, loaded: Loaded) -> Steps[None]:
    load_time = int(loaded.seconds * 1000)
    stale = int(progress.call.policy.stale_if_error * 1000)
    fills = {}
    for state in states:
        if state.token and (sealed := seal(progress, state.key, loaded.results[state.key], tokens, load_time)):
            raw, ttl = sealed
            fills[state] = Fill(
                Lease(state.key, state.token, progress.holder), state.seen, raw, ttl, stale if ttl else 0
            )
    yield from _release(progress, [state for state in states if state not in fills], Release.SCATTER, load_time)

    winners: dict[bytes, Entry] = {}
    if fills:
        try:
            winners = yield from _commit(progress, fills, tokens, load_time)
        except Exception as error:  # A failed write-back never fails the call.
            progress.services.events.emit("fill_failed", states[0].key, error=error)
            yield from _release(progress, list(fills), Release.SCATTER, load_time)

    for state in states:
        result = loaded.results[state.key]
        if winner := winners.get(state.key):  # Racing callers agree, as they do in Django.
            progress.answer_from(state, winner)
        else:
            progress.answer(state, result.value, absent=result.absent)
            if result.payload is None:
                progress.end_flight(state, Ending.SCATTER)
            else:
                progress.end_flight(state, Shared(result.payload, result.absent, frozenset(progress.call.tags)))


def _commit(
    progress: Progress, fills: dict[KeyState, Fill], tokens: Tokens, load_time: int
) -> Steps[dict[bytes, Entry]]:
    """The good values that are stored instead of ours."""
    store, events = progress.services.store, progress.services.events
    if tokens:
        longest = max(f.ttl + f.stale for f in fills.values()) if all(f.ttl for f in fills.values()) else 0
        if not (yield from store.cover_tags(tokens, longest)):
            events.emit("fill_refused", count=len(fills))
            for state in fills:
                progress.note_wasted_load(state)
            # Those who waited go on together. One after the other, each might be refused in turn.
            yield from _release(progress, list(fills), Release.SCATTER, load_time)
            return {}
    replies = yield from store.commit(list(fills.values()))
    refused: list[Stored] = [reply for reply in replies if reply]
    progress.stored = len(refused) < len(replies)
    for state in fills:
        state.token = b""
    winners = yield from progress.check(refused)
    for state, reply in zip(fills, replies, strict=True):
        if reply:
            events.emit("fill_refused", state.key)
            if state.key not in winners:
                progress.note_wasted_load(state)
    return winners
