"""Words that people know, for a tag's source and for an item that a result varies on."""

from collections.abc import Collection

from django.apps import apps
from django.db.models import Model

from django_resicache._core.load.endings import UNKNOWN as UNKNOWN
from django_resicache._functions.decorator import PREFIX as FUNCTION_PREFIX
from django_resicache._pages.keys import PREFIX as PAGE_PREFIX
from django_resicache._pages.request.reads import header_name
from django_resicache._pages.request.session_reads import LOGIN, SESSION
from django_resicache._pages.request.visitor import MESSAGES, MESSAGES_IN_COOKIE, MESSAGES_IN_SESSION, OF_THE_SITE, USER
from django_resicache._store.sources import ANY_TABLE, SITE_TAG, TABLE

PURGE, INVALIDATE = "a purge", "its own invalidate()"
DELETION, OUR_RECORD = "a deletion of the fragment's key", "a record of the cache's own"

_ITEMS = {
    **dict.fromkeys((USER, *LOGIN), "the user"),
    **dict.fromkeys((MESSAGES, MESSAGES_IN_COOKIE, MESSAGES_IN_SESSION), "waiting messages"),
    SESSION: "the whole session",
    "REMOTE_ADDR": "the address",
}


def of_table(table: str) -> str:
    """Its model, if it has one."""
    model = _model_of(table)
    return f"model {model._meta.label}" if model else TABLE + table


def _model_of(table: str) -> type[Model] | None:
    models = apps.get_models(include_auto_created=True)
    return next((model for model in models if model._meta.db_table == table and not model._meta.proxy), None)


def of_row(source: str, pairs: Collection[str]) -> str:
    """Of these, such as "id=7" and "shelf_id=2", the one that is the table's primary key. Empty if none is."""
    model = _model_of(source.removeprefix(TABLE))
    return next((pair for pair in pairs if model and pair.partition("=")[0] == model._meta.pk.column), "")


def of_source(source: str) -> str:
    if source.startswith(TABLE):
        return of_table(source.removeprefix(TABLE))
    if source.startswith(SITE_TAG + PAGE_PREFIX.rstrip(".")):
        return PURGE
    if source.startswith(SITE_TAG + FUNCTION_PREFIX):
        return INVALIDATE
    if source.startswith(SITE_TAG + "template.cache."):
        return DELETION
    return OUR_RECORD if source.startswith(SITE_TAG + "resicache.") else source


def is_telling(source_label: str) -> bool:
    """False for what nearly every entry depends on."""
    return source_label not in (PURGE, INVALIDATE, ANY_TABLE, DELETION, OUR_RECORD)


def of_item(item: str) -> str:
    """Such as "header HX-Request", "cookie theme" or "language"."""
    if item in _ITEMS:
        return _ITEMS[item]
    if item.startswith("HTTP_"):
        return "header " + header_name(item)
    return item.removeprefix("fact:").replace(":", " ", 1).strip()


def differs_by_visitor(item_label: str) -> bool:
    kinds = ("header ", "cookie ", "session ", "the address", "the whole session")
    return item_label.startswith(kinds) and item_label not in map(of_item, OF_THE_SITE)
