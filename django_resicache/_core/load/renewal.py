"""Gives an invalidated entry new tokens instead of loading it again, if its plan's `Rechecker` vouches for it.

The caller holds the lease, as for any miss. It reads the entry and its companion, and stops unless the entry suits its
own request and context. The rechecker then takes new tokens, and the old payload is committed with those and with its
remaining life. If a write gets in the way, it starts again, up to `MOST_TRIES` in all. After any other failure the
caller loads, with the same lease.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

from django_resicache._core.envelope import BEHIND_MARK, BOUNDED, Entry, Tokens, Undecodable, tail_of, version_of
from django_resicache._core.steps import Sleep, Steps
from django_resicache._core.validity import Stored

from .ports import Fill, Overtaken, Rechecker
from .state import KeyState, Progress

MOST_TRIES = 3  # One edit is often several commits in a row.
LONGEST_WAIT_S = 0.01  # For a writer to commit, after each try.


def renew(progress: Progress, state: KeyState, rechecker: Rechecker) -> Steps[bool]:
    """For a caller who has been granted the lease. Gives whether the key has its answer. If not, it is to load."""
    ended = progress.invalidated_by[state.key].tags if state.key in progress.invalidated_by else []
    if not (ended and state.token) or state.still_good or state.is_marked or progress.enclosing:
        return False
    for _ in range(MOST_TRIES):
        if not rechecker.is_worth_trying(state.key, state.seen, ended):
            return False
        outcome = yield from _try(progress, state, rechecker, ended)
        if not isinstance(outcome, Overtaken):
            return outcome
        ended = [*ended, *outcome.tags]
    progress.flights.contention.note_lasting_mark(state.key)
    return False


def _try(progress: Progress, state: KeyState, rechecker: Rechecker, ended: Sequence[bytes]) -> Steps[bool | Overtaken]:
    """`Overtaken` means that a write got in the way, and that the lease still stands."""
    read_at = time.monotonic()
    stored, companion = yield from progress.store.read_with_companion(state.key)
    entry = _entry_to_renew(progress, state, stored)
    if entry is None or not (yield from progress.plan.loader.suits(entry)):
        return False

    scope = progress.new_scope([state])  # It collects the new tokens, and any reason to doubt them.
    with progress.services.keep_alive(progress.leases([state]), (), scope):
        reseal = yield from rechecker.recheck(state.key, entry, companion, ended, scope)
    if scope.is_refused_for("marked"):
        if progress.flights.contention.has_lasting_mark(state.key):
            return False
        # A load now would not be stored. All the waits together take less time than it would.
        yield Sleep(min(LONGEST_WAIT_S, entry.load_ms / 1000 / MOST_TRIES))
        return Overtaken(())
    if reseal is None:
        return False
    yield from progress.plan.loader.finish_scope(scope, ())
    left_ms = stored.ttl_ms - int((time.monotonic() - read_at) * 1000) - 1
    if scope.reasons or scope.database.may_have_missed_mark or left_ms <= 0:
        return False

    # Every other tag keeps its old token, so the commit fails if one of those has ended.
    tokens: Tokens = tuple((dict(entry.tokens) | scope.own_tokens()).items())
    # It keeps its timeout too, and so goes on ageing from its load.
    entry = replace(entry, tokens=tokens, signature=b"", ttl_ms=left_ms, value=rechecker.marked(entry.value))
    raw = progress.services.codec.seal(state.key, entry)
    entry.version = version_of(raw)
    (lease,) = progress.leases([state])
    # No stale copy may outlast a deadline, and only the entry's flag tells that it had one.
    stale_ms = 0 if entry.flags & BOUNDED else int(progress.plan.policy.stale_if_error * 1000)
    companion = reseal(entry.version, tokens)
    fill = Fill(lease, state.seen, raw, left_ms, stale_ms, None, tokens, companion, only_replaces=True)
    return (yield from _commit(progress, state, fill, entry))


def _entry_to_renew(progress: Progress, state: KeyState, stored: Stored) -> Entry | None:
    """The entry that the call found, if nothing but its tokens keeps the call from taking it."""
    if stored.raw is None or tail_of(stored.raw) != state.seen or stored.ttl_ms <= 0:
        return None
    codec = progress.services.codec
    try:
        entry = codec.open(state.key, stored.raw)
        entry.value = codec.decode(entry)
    except Undecodable:
        return None
    entry.ttl_ms = stored.ttl_ms
    has_named_tags = dict(entry.tokens).keys() >= set(progress.plan.tags_by_key[state.key])
    return entry if has_named_tags and not entry.flags & BEHIND_MARK and progress.accepts(entry) else None


def _commit(progress: Progress, state: KeyState, fill: Fill, entry: Entry) -> Steps[bool | Overtaken]:
    """It has the size and the deadline of the entry that it replaces, so a budget's charge for that one will do."""
    plan = progress.plan
    (reply,) = yield from progress.store.commit([fill])
    if isinstance(reply, Overtaken):
        return reply
    if isinstance(reply, Stored):
        if winner := (yield from progress.usable([reply])).get(state.key):
            state.token = b""
            progress.answer_from(state, winner)
        return state.answered
    state.token = b""
    progress.services.hints.note(state.key, entry.tokens, plan.tags_by_key[state.key])
    progress.services.endings.note_stored(version_of(fill.raw), time.monotonic() - progress.began)
    progress.events.emit("rechecked", state.key)
    progress.is_rechecked = True
    progress.answer_from(state, entry)
    return True
