"""The load protocol from the load on: run the loader, then commit, share or give the lease up."""

import time
from collections.abc import Sequence
from contextlib import suppress

from django_resicache._core.envelope import ABSENT, LOADED, Entry, Tokens
from django_resicache._core.policy import LOADS_OF_ROOM
from django_resicache._core.steps import Steps

from .flights import Ending, Shared
from .ports import SCATTER, Fill, Lease, Loaded, Release, Result, Stored, Unavailable
from .state import Progress, Want


def fill(progress: Progress, wants: Sequence[Want]) -> Steps[None]:
    """Answer these wants, or raise what the loader raised."""
    try:
        tokens = yield from _take_tags(progress, wants)
        try:
            loaded = yield from _load(progress, wants, tokens)
        except Exception as error:
            if not (yield from _recover(progress, wants, error)):
                raise
        else:
            yield from _store(progress, wants, tokens, loaded)
    except (GeneratorExit, Exception):
        raise  # A closing generator can't yield, and `_recover` has dealt with a failure.
    except BaseException:
        yield from _release(progress, wants, Release.CANCELLED)
        raise


def _take_tags(progress: Progress, wants: Sequence[Want]) -> Steps[Tokens]:
    # Before the load: an invalidation during it then leaves the result with a dead token.
    if progress.call.tags and any(want.token for want in wants):
        try:
            return (yield from progress.site.store.take_tags(progress.call.tags))
        except Unavailable:
            yield from _release(progress, wants, Release.SCATTER)
            progress.go_offline()
    return ()


def _load(progress: Progress, wants: Sequence[Want], tokens: Tokens) -> Steps[Loaded]:
    site, frame = progress.site, progress.frame(wants)
    site.events.emit("early_reload", count=sum(want.good is not None for want in wants))
    for flight in frame.flights:
        flight.load_began = time.monotonic()
    with site.keep_alive(progress.leases(wants), tokens, frame):
        loaded: Loaded = yield progress.call.loader.load([want.key for want in wants], frame)
    site.events.emit("load", wants[0].key, seconds=loaded.seconds)
    return loaded


def _release(progress: Progress, wants: Sequence[Want], how: Release, load_time: int = 0) -> Steps[None]:
    leases = progress.leases(wants)
    for want in wants:
        want.token = b""
    if leases:
        with suppress(Exception):  # It must not hide the loader's own result; the heartbeat will lapse.
            yield from progress.site.store.release(leases, how, max(SCATTER, LOADS_OF_ROOM * load_time))


def _recover(progress: Progress, wants: Sequence[Want], error: Exception) -> Steps[bool]:
    """After the loader raised: whether every want has an answer all the same."""
    events = progress.site.events
    events.emit("load_failed", wants[0].key, error=error)
    spent = (time.monotonic() - progress.began) * 1000
    early = {want: want.good for want in wants if want.good and want.good.ttl > spent}
    cold = [want for want in wants if want not in early]
    yield from _release(progress, list(early), Release.BACK_OFF)
    yield from _release(progress, cold, Release.FAILED)
    for want in wants:
        progress.end_flight(want, Ending.FAILED)

    for want, good in early.items():
        events.emit("early_reload_failed", want.key, error=error)
        progress.answer_from(want, good)
    copies = yield from _stale_copies(progress, cold)
    if len(copies) < len(cold):
        return False
    for want in cold:
        events.emit("stale_served", want.key, error=error)
        progress.answer_from(want, copies[want.key])
    return True


def _stale_copies(progress: Progress, wants: Sequence[Want]) -> Steps[dict[bytes, Entry]]:
    limit = int(progress.call.policy.stale_if_error * 1000)
    if wants and limit and not progress.offline:
        with suppress(Unavailable):
            found = yield from progress.site.store.read_stale([want.key for want in wants], limit)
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
    return progress.site.codec.seal(key, entry), ttl


def _store(progress: Progress, wants: Sequence[Want], tokens: Tokens, loaded: Loaded) -> Steps[None]:
    load_time = int(loaded.seconds * 1000)
    stale = int(progress.call.policy.stale_if_error * 1000)
    fills = {}
    for want in wants:
        if want.token and (sealed := seal(progress, want.key, loaded.results[want.key], tokens, load_time)):
            raw, ttl = sealed
            fills[want] = Fill(Lease(want.key, want.token, progress.holder), want.seen, raw, ttl, stale if ttl else 0)
    yield from _release(progress, [want for want in wants if want not in fills], Release.SCATTER, load_time)

    winners: dict[bytes, Entry] = {}
    if fills:
        try:
            winners = yield from _commit(progress, fills, tokens, load_time)
        except Exception as error:  # A failed write-back never fails the call.
            progress.site.events.emit("fill_failed", wants[0].key, error=error)
            yield from _release(progress, list(fills), Release.SCATTER, load_time)

    for want in wants:
        result = loaded.results[want.key]
        if winner := winners.get(want.key):  # Racing callers agree, as they do in Django.
            progress.answer_from(want, winner)
        else:
            progress.answer(want, result.value, absent=result.absent)
            if result.payload is None:
                progress.end_flight(want, Ending.SCATTER)
            else:
                progress.end_flight(want, Shared(result.payload, result.absent, frozenset(progress.call.tags)))


def _commit(progress: Progress, fills: dict[Want, Fill], tokens: Tokens, load_time: int) -> Steps[dict[bytes, Entry]]:
    """The good values that are stored instead of ours."""
    store, events = progress.site.store, progress.site.events
    if tokens:
        longest = max(f.ttl + f.stale for f in fills.values()) if all(f.ttl for f in fills.values()) else 0
        if not (yield from store.cover_tags(tokens, longest)):
            events.emit("fill_refused", count=len(fills))
            for want in fills:
                progress.note_wasted_load(want)
            # Those who waited go on together. One after the other, each might be refused in turn.
            yield from _release(progress, list(fills), Release.SCATTER, load_time)
            return {}
    replies = yield from store.commit(list(fills.values()))
    refused: list[Stored] = [reply for reply in replies if reply]
    progress.stored = len(refused) < len(replies)
    for want in fills:
        want.token = b""
    winners = yield from progress.check(refused)
    for want, reply in zip(fills, replies, strict=True):
        if reply:
            events.emit("fill_refused", want.key)
            if want.key not in winners:
                progress.note_wasted_load(want)
    return winners
