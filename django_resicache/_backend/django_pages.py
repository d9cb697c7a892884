"""Early expiration for Django's own `cache_page`, cache middleware and `{% cache %}`, which call `get`, then `set`."""

import re
import time
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from redis.exceptions import RedisError

from django_resicache._core.envelope import ABSENT, LOADED, Entry, new_token, tail_of
from django_resicache._core.load.ports import HEARTBEAT_MS, Claim, Grant, Patience, Unavailable
from django_resicache._core.load.scope import refuse_all, running_scopes
from django_resicache._core.steps import Steps
from django_resicache._core.validity import usable_entries
from django_resicache._delivery.invalidation import journalled
from django_resicache._delivery.journal import Failed
from django_resicache._dependencies import plain_keys
from django_resicache._redis.executor import PROTECTED_WRITE
from django_resicache._runtime.process import Runtime
from django_resicache._store import entries

_HEADER_LIST = "views.decorators.cache.cache_header."
_FRAGMENT = "template.cache."
PREFIXES = ("views.decorators.cache.cache_page.", _HEADER_LIST, _FRAGMENT)

# The header list is written before its page is rendered, and without it nobody finds the page.
HEADER_LIST_MARGIN_MS = 60_000
_URL_HASH = re.compile(r"\.[0-9a-f]{32}\b")
_DEEPEST_NESTING = 16

# When this request's latest misses were, so that `set` can tell how long the render took.
_misses: ContextVar[tuple[tuple[str, float], ...]] = ContextVar("resicache_page_misses", default=())


def _may_use_fragment() -> bool:
    """No query ends Django's fragments. A tracked page can end when they do; other tracked loads render them afresh."""
    return all(scope.is_page for scope in running_scopes() if scope.tracked)


def _end_pages_with_fragment(key: bytes, ttl_ms: int) -> None:
    for scope in running_scopes():
        if scope.tracked and scope.is_page and ttl_ms > 0:  # Otherwise it never expires.
            scope.deadline.end_in(ttl_ms / 1000, key)


def _subject(name: str) -> str:
    # A cold page misses on its header list, and is then stored under another key.
    found = None if name.startswith(_FRAGMENT) else _URL_HASH.search(name)
    return found[0] if found else name


def get(runtime: Runtime, name: str, key: bytes, default: Any) -> Steps[Any]:
    store, entry = runtime.store, None
    may_use = not name.startswith(_FRAGMENT) or _may_use_fragment()
    loads = plain_keys.followers() if may_use else []
    try:
        followed = (yield from plain_keys.read(runtime, loads, [key])) if loads else None
        found = [followed[0].stored] if followed else (yield from store.read([key], ())).found
        usable = yield from usable_entries(found, runtime.codec, runtime.events, store.read_tags)
        if followed:
            yield from plain_keys.depend_on(runtime, loads, followed, usable)
        entry = usable.get(key) if may_use else None
    except Unavailable as error:
        refuse_all(loads, error.reason)
        runtime.events.emit("fallback")
    if entry and not entry.flags & ABSENT and not (yield from _must_render(runtime, key, entry, tail_of(found[0].raw))):
        runtime.events.emit("hit", key)
        if name.startswith(_FRAGMENT):
            _end_pages_with_fragment(key, entry.ttl_ms)
        return entry.value
    runtime.events.emit("miss", key)
    _misses.set((*_misses.get()[-_DEEPEST_NESTING:], (_subject(name), time.monotonic())))
    return default


def _must_render(runtime: Runtime, key: bytes, entry: Entry, tail: bytes) -> Steps[bool]:
    action = runtime.policy.action(entry)
    if action == "async":
        runtime.shorten_later(key, entry, runtime.policy.grace_of(entry))
    elif action:
        # Nobody keeps this heartbeat, and no `set` may follow. Leave time for a second caller to try.
        turn_ms = max(min(HEARTBEAT_MS, entry.window_ms // 2), 2 * entry.load_ms, 1)
        with suppress(Unavailable):
            (reply,) = yield from runtime.store.claim([Claim(key, tail, Patience.EARLY, turn_ms)], new_token())
            if isinstance(reply, Grant):
                runtime.events.emit("early_reload", key)
                return True
    return False


def put(runtime: Runtime, name: str, key: bytes, value: Any, timeout_ms: int | None) -> Steps[bool]:
    """For a timeout that stores something."""
    entry = Entry(runtime.codec.dumps(value), flags=LOADED)
    if name.startswith(_HEADER_LIST):
        entry.timeout_ms = timeout_ms + HEADER_LIST_MARGIN_MS if timeout_ms else 0
    else:
        now = time.monotonic()
        entry.load_ms = int((now - dict(_misses.get()).get(_subject(name), now)) * 1000)
        entry.timeout_ms, entry.window_ms = runtime.policy.replace({"spares_quick_loads": False}).lifetime(
            timeout_ms, entry.load_ms
        )
    if name.startswith(_FRAGMENT):
        _end_pages_with_fragment(key, entry.timeout_ms)
    raw = runtime.codec.seal(key, entry)
    write = entries.write_one(runtime.executor, entries.SET, key, entry.timeout_ms, raw, mode=PROTECTED_WRITE)
    try:
        yield from journalled(runtime, Failed.SET, [key], write)
    except RedisError as error:
        runtime.store.report_or_raise(error)
        return False
    return True
