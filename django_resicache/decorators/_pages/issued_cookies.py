"""Learns which cookies middleware gives to visitors who come without them.

It may have made up the value, such as a cart's id, before the view ran. A page that shows it is not for the next
visitor who lacks that cookie. But the cookie is set only after the page would have been stored.
"""

from collections.abc import Callable
from typing import Any

from .late_vary import on_close
from .reads import COOKIE, MOST_ITEMS
from .visitor import Visitor


class IssuedCookies:
    """One view's."""

    def __init__(self) -> None:
        self._was_issued: dict[str, bool] = {}  # By item, for the last render that found it absent.

    def may_be_issued(self, visitor: Visitor) -> bool:
        """One that was looked for before the view is suspect until a response has gone out without it."""
        earlier = visitor.reads.earlier_that_count()
        return any(self._was_issued.get(item, item in earlier) for item in visitor.absent_cookies())

    def watch(self, visitor: Visitor, response: Any, drop_page: Callable[[], object] | None) -> None:
        """Look at the response again when it has been sent. `drop_page` is None if nothing was stored."""
        absent, cookies = visitor.absent_cookies(), response.cookies

        def check() -> None:
            issued = {COOKIE + name for name, cookie in cookies.items() if cookie.value} & absent
            if len(self._was_issued) >= MOST_ITEMS:
                self._was_issued.clear()
            self._was_issued.update({item: item in issued for item in absent})
            if issued and drop_page:
                drop_page()

        if absent:
            on_close(response, check)
