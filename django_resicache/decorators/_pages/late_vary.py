"""Learns of a `Vary` that middleware or an outer decorator adds once `cache_page` has returned.

Nearly always the read behind it has been seen already. This is for one that can't be, as by a WSGI wrapper.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any

from .keys import vary_names

MOST_HEADERS = 32  # Per view.
# Django's middleware adds these for its own work, which it does on a hit too.
_DJANGOS = frozenset(("HTTP_COOKIE", "HTTP_ACCEPT_LANGUAGE", "HTTP_ACCEPT_ENCODING", "HTTP_*"))


class _Closer(functools.partial[None]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A cache further out, such as Django's, pickles the response. Its copy gets one that does nothing."""
        return functools.partial, (tuple,)


def on_close(response: Any, check: Callable[[], None]) -> None:
    response._resource_closers.append(_Closer(check))


class LateVary:
    """One view's."""

    def __init__(self) -> None:
        self.items: frozenset[str] = frozenset()

    def watch(self, response: Any, covered: Collection[str], drop_page: Callable[[], object]) -> None:
        """Look at the response again when it has been sent. `covered` is what its page varies on."""
        headers, ours = response.headers, response.get("Vary", "")

        def check() -> None:
            if (final := headers.get("Vary", "")) == ours:
                return
            if missed := set(vary_names(final)).difference(vary_names(ours), covered, _DJANGOS):
                if len(self.items) < MOST_HEADERS:
                    self.items |= missed
                drop_page()

        on_close(response, check)
