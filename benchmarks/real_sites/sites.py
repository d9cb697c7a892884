"""The sites, each with its content and its writes."""

import re
from collections.abc import Callable
from typing import NamedTuple

from . import magazine, shop


class Editing(NamedTuple):
    """An editor's work. Each edit gives one item a new edition, which every page that shows the item spells out."""

    # Takes the item's number, its new edition, and a function to call as soon as that is committed.
    edit: Callable[[int, int, Callable[[], None]], None]
    every_s: float
    items: int
    shown: re.Pattern[bytes]  # Finds an item's number, counted from `first_number`, and its edition.
    first_number: int = 0

    def is_stale(self, page, editions):
        """Whether it shows an older edition of any item than these."""
        return any(
            int(edition) < editions[int(number) - self.first_number] for number, edition in self.shown.findall(page)
        )


class Site(NamedTuple):
    settings: dict  # In the form that `tests.neighbours.project` takes.
    populate: Callable[[], list[str]]  # Gives the paths, the most popular first.
    editing: Editing
    write: Callable[[int], object]  # One statement that most pages depend on. It puts a serial number in the data.
    written_paths: slice  # The pages that it ends.
    cpu_requests: int  # For each figure of CPU time.


def _retitle_a_page(serial):
    from wagtail.models import Page

    Page.objects.filter(pk=3).update(title=f"Title {serial}")


def _change_stock(serial):
    from oscar.apps.partner.models import StockRecord

    StockRecord.objects.filter(pk=1).update(num_in_stock=serial + 1)


SITES = {
    "Wagtail": Site(
        magazine.SETTINGS,
        magazine.populate,
        Editing(
            magazine.publish, every_s=10, items=magazine.ARTICLES, shown=re.compile(rb"Article (\d+), edition (\d+)")
        ),
        _retitle_a_page,
        written_paths=slice(None),
        cpu_requests=150,
    ),
    "Oscar": Site(
        shop.SETTINGS,
        shop.populate,
        Editing(
            shop.restock,
            every_s=1,
            items=shop.PRODUCTS,
            shown=re.compile(r"£(\d{3})\.(\d\d)".encode()),
            first_number=shop.LOWEST_PRICE,
        ),
        _change_stock,
        written_paths=slice(2),
        cpu_requests=30,
    ),
}
