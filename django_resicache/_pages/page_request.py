"""What is known about a request for a page by the time that its view is to run."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest

from django_resicache._core.steps import Either

from .keys import Address
from .options import PageOptions
from .request.visitor import Visitor


@dataclass(slots=True)
class ViewCall:
    """A view's arguments, and the effect that calls it with them."""

    request: Any  # As the view gets it. REST framework wraps Django's.
    args: Any
    kwargs: Any
    effect: Either
    is_by_middleware: bool = False


@dataclass(slots=True)
class PageRequest:
    """A request that may use the cache, and has found no page there."""

    options: PageOptions
    view: ViewCall
    visitor: Visitor
    address: Address
    key: str  # That of the URL's first copy. Other variants' keys begin with it.
    query: str  # The query string without its ignored parameters.
    owner: str  # What `vary_on` gave before the view ran, or "".

    @property
    def request(self) -> HttpRequest:
        return self.visitor.request
