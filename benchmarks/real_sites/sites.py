"""The sites, each with its content and the write that most of its pages depend on."""

from collections.abc import Callable
from typing import NamedTuple

from tests.neighbours import oscar_shop, wagtail_site

from . import magazine


class Site(NamedTuple):
    settings: dict  # In the form that `tests.neighbours.project` takes.
    populate: Callable[[], list[str]]  # Gives the paths, the most popular first.
    write: Callable[[int], object]  # Takes a serial number, which it puts in the data.


def _populate_blog():
    wagtail_site.populate()
    return ["/", "/first/"]


def _populate_shop():
    category = oscar_shop.populate()[0].categories.get()
    return ["/catalogue/", category.get_absolute_url()]


def _retitle_a_page(serial):
    from wagtail.models import Page

    Page.objects.filter(pk=3).update(title=f"Title {serial}")


def _change_stock(serial):
    from oscar.apps.partner.models import StockRecord

    StockRecord.objects.filter(pk=1).update(num_in_stock=serial + 1)


SITES = {
    "Wagtail": Site(magazine.SETTINGS, magazine.populate, _retitle_a_page),
    "Wagtail, tiny template": Site(wagtail_site.SETTINGS, _populate_blog, _retitle_a_page),
    "Oscar": Site(oscar_shop.SETTINGS, _populate_shop, _change_stock),
}
