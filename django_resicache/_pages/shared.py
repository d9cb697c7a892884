"""`shared=True`: one copy for everybody who has passed the access checks, unless the render asks who they are."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.http import HttpRequest
from django.utils.functional import SimpleLazyObject

from django_resicache._core import extensions, patches
from django_resicache._core.patches import Feature
from django_resicache._core.steps import Steps
from django_resicache._runtime.options import Options

from .request import session_reads
from .request.reads import Reads
from .request.visitor import USER, Visitor

_ON_READ = "_resicache_on_read"


class SharedVisitor(Visitor):
    """What the access checks read is left out. They run on a hit too."""

    def __init__(
        self, request: HttpRequest, reads: Reads, alias_options: Options, *, view_request: Any, page_key: str
    ) -> None:
        super().__init__(request, reads, alias_options, may_be_personal=True, view_request=view_request)
        self.page_key = page_key
        self._was_identified = False
        session_reads.forget(self._session, session_reads.LOGIN)
        # Other values, such as a currency, may be on the request by now. Those who have the same share a copy.
        self._earlier_in_session = session_reads.items_read(self._session)

    def _earlier_reads(self) -> dict[str, list[str]]:
        found = self.reads.earlier_that_count(with_access_checks=False)
        found.pop("HTTP_AUTHORIZATION", None)
        return found

    def personal_items_read(self) -> set[str]:
        items = super().personal_items_read() - {USER}
        return items | {USER} if self._was_identified or items & session_reads.LOGIN else items

    def is_personal(self, items: Iterable[str]) -> Steps[bool]:
        rendered = set(items) - self._earlier_in_session
        return USER in rendered or (yield from super().is_personal(rendered))

    def sent_own(self, items: Iterable[str]) -> bool:
        return True  # A cache further out would skip the access checks.

    def watch_identity(self) -> None:
        """The user is loaded already, so from here on stand-ins must tell when somebody looks."""
        attributes = vars(self.request)
        for name in ("user", "auth"):
            if attributes.get(name) is not None:
                attributes[name] = SimpleLazyObject(functools.partial(self._identify, attributes[name]))
        if auser := attributes.get("auser"):
            attributes["auser"] = lambda: self._identify(auser)()
        self._user = attributes.get("user")
        if self._view_request is not self.request:
            vars(self._view_request)[_ON_READ] = self._identify
            self._view_request.__class__ = _watching_class(self._view_request.__class__)

    def apart_from_render(self, ask: Callable[[], Steps[bool]]) -> Steps[bool]:
        """`vary_on` is asked again after the render, and may look at the user to name their tenant."""
        was_identified = self._was_identified
        answer = yield from ask()
        self._was_identified = was_identified
        return answer

    def _identify(self, found: Any) -> Any:
        self._was_identified = True
        return found


class SharedFragmentVisitor(Visitor):
    """For a fragment in a shared page. It counts the reads that the page counts, and takes their values anew."""

    def __init__(self, page: SharedVisitor, alias_options: Options) -> None:
        self._page, self.page_key = page, page.page_key
        super().__init__(page.request, page.reads, alias_options, may_be_personal=True, view_request=page._view_request)

    def _earlier_reads(self) -> dict[str, list[str]]:
        return self._page._earlier_reads()

    def personal_items_read(self) -> set[str]:
        return self._page.personal_items_read()


_rendering_for: ContextVar[SharedVisitor | None] = ContextVar("resicache_shared_render", default=None)


@contextmanager
def rendering_for(visitor: Visitor) -> Iterator[None]:
    """Surrounds a page's render. If the page is shared, its fragments can then find that out."""
    token = _rendering_for.set(visitor if isinstance(visitor, SharedVisitor) else _rendering_for.get())
    try:
        yield
    finally:
        _rendering_for.reset(token)


def fragment_visitor(request: HttpRequest, alias_options: Options) -> SharedFragmentVisitor | None:
    """None unless this request is rendering a shared page that has not yet asked who it is for."""
    page = _rendering_for.get()
    if page is None or page.request is not request or USER in page.personal_items_read():
        return None
    return SharedFragmentVisitor(page, alias_options)


@functools.lru_cache(maxsize=64)
def _watching_class(request_class: type) -> type:
    def watched(original: property) -> property:
        return original.getter(lambda request: vars(request)[_ON_READ](original.__get__(request)))

    patches.note(Feature.SHARED_PAGES, "the class of each API framework's request that renders one")
    names = [name for name in extensions.identity_properties if hasattr(request_class, name)]
    properties = {name: watched(getattr(request_class, name)) for name in names}
    return type(request_class.__name__, (request_class,), properties)
