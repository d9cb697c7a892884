"""What Wagtail needs: holes in its blocks and for its user bar, uncached previews, and pages that outlast a draft."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from django.apps import apps
from django.utils import translation
from django.utils.functional import classproperty

from django_resicache._core import extensions, patches
from django_resicache._core.load.reasons import Reason
from django_resicache._core.patches import Feature

# What it finds for a request.


def _list_site_settings() -> None:
    """Each is kept on the request under its model's label."""
    if module := sys.modules.get("wagtail.contrib.settings.models"):
        for model in apps.get_models():
            if issubclass(model, module.AbstractSetting):
                extensions.request_bookkeeping.append(model._meta.label_lower)


def _blocks_of(stream: Any) -> list[object]:
    """A block that has been looked at may have been changed since, which its raw data doesn't show."""
    pairs = zip(stream._raw_data, stream._bound_blocks, strict=True)
    return [raw if block is None else (block.block_type, block.id, block.value) for raw, block in pairs]


extensions.request_bookkeeping.extend(("wagtail_site", "wagtail_route_for_request", "wagtail_cached_site_root_paths"))
extensions.on_ready.append(_list_site_settings)
extensions.field_wrappers["wagtail.blocks.stream_block", "StreamValue"] = _blocks_of
extensions.field_wrappers["wagtail.blocks.list_block", "ListValue"] = list

# Blocks.

extensions.passing_functions.add(("wagtail.templatetags.wagtailcore_tags", "render"))
extensions.passing_nodes.add("IncludeBlockNode")

# A block that overrides one of these adds a frame from its own module, and so gets the real text.
for module in ("base", "list_block", "stream_block", "struct_block"):
    for function in ("render", "render_as_block", "render_basic", "<listcomp>"):  # The last is a frame before 3.12.
        extensions.passing_functions.add((f"wagtail.blocks.{module}", function))

# The user bar. It asks who the visitor is, which would make every page personal.

_TAG = "wagtailuserbar"  # Also the kind of its hole.
_TAG_MODULE = f"wagtail.admin.templatetags.{_TAG}"


def _with_bar_as_hole(tags: dict[str, Any]) -> dict[str, Any]:
    def compile_tag(parser: Any, token: Any) -> Any:
        node = tags[_TAG](parser, token)
        node.func = _place_bar
        return node

    return tags | {_TAG: compile_tag}


def _place_bar(context: Any, *args: Any, **kwargs: Any) -> Any:
    """Where no hole can be made, Wagtail's tag gets the template's own context, whose page may be a draft."""
    from django_resicache._pages.holes import markers

    tag = import_module(_TAG_MODULE)
    page = tag.get_page_instance(context)
    values = {"page_id": None if page is None else page.pk, "args": list(args), "kwargs": kwargs}
    marker = markers.marker_of_kind(_TAG, values, context["request"]) if "request" in context else None
    return marker or tag.wagtailuserbar(context, *args, **kwargs)


def _fill_bar(request: Any, values: dict[str, Any], language: str | None) -> str:
    # The tag asks this too, but only an editor is worth the query for the page.
    if not (hasattr(request, "user") and request.user.has_perm("wagtailadmin.access_admin")):
        return ""
    tag = import_module(_TAG_MODULE)
    found = tag.Page.objects.filter(pk=values["page_id"]).first()
    page = None if found is None else found.specific
    context = {"request": request, tag.PAGE_TEMPLATE_VAR: page, "self": page}
    with translation.override(language):
        return str(tag.wagtailuserbar(context, *values["args"], **values["kwargs"]))


extensions.hole_fillers[_TAG] = _fill_bar
extensions.passing_functions.add((__name__, _place_bar.__name__))

# Renditions. Wagtail 7.4 sets each one again whenever it is shown, with that page's alt text in its bytes. That write
# would keep the page from being stored, and would end every other page that shows the image.


class _RenditionCache:
    """Stands in for the renditions' cache. `_from_cache` is Wagtail's own flag, which only `get_renditions` heeds."""

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def get_many(self, *args: Any, **kwargs: Any) -> Any:
        found = self._cache.get_many(*args, **kwargs)
        for rendition in found.values():
            rendition._from_cache = True
        return found

    def set(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(value, "_from_cache", False):
            return None
        return self._cache.set(key, value, *args, **kwargs)


def _without_writing_back(model: type) -> object:
    original = vars(model)["cache_backend"].fget
    return classproperty(lambda cls: _RenditionCache(original(cls)))


# Previews. A draft is in no table, so a fragment would show the published text, or keep the draft for visitors.

_is_previewing: ContextVar[bool] = ContextVar("resicache_wagtail_preview", default=False)


def _noting_preview(make_preview_request: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make_preview_request)
    def preview(*args: Any, **kwargs: Any) -> Any:
        token = _is_previewing.set(True)
        try:
            return make_preview_request(*args, **kwargs)
        finally:
            _is_previewing.reset(token)

    return preview


def _preview_reason(request: Any) -> Reason | None:
    """A block's template may have no request. And other packages' previews only set the request's flag."""
    return Reason("preview") if _is_previewing.get() or getattr(request, "is_preview", False) else None


extensions.fragment_obstacles.append(_preview_reason)

# Re-checks. Routing and menus select whole rows of the tree, so each page has selected columns that any edit changes.

_WATCHED = extensions.WatchedColumns(
    app="wagtail",
    model="wagtailcore.Page",
    attributes=frozenset(
        {
            *("latest_revision_id", "latest_revision_created_at", "live_revision_id"),
            *("draft_title", "has_unpublished_changes"),
            *("locked", "locked_at", "locked_by_id"),
            *("first_published_at", "last_published_at", "go_live_at", "expire_at"),
            "numchild",
        }
    ),
    # Routing loads the whole of each page on the way, so a section's text would count for every page below it.
    field_classes=frozenset({("wagtail.fields", "RichTextField"), ("wagtail.fields", "StreamField")}),
    getters=frozenset({("wagtail.fields", "__get__")}),
    setters=frozenset({("wagtail.fields", "__set__")}),
    zero_tests=frozenset({("treebeard.mp_tree", "is_leaf")}),
    copiers=frozenset({("wagtail.models.specific", "get_specific"), ("wagtail.models.specific", "<genexpr>")}),
)
extensions.watched_columns.append(_WATCHED)

# Every page with a link reads the key of the sites' root paths, which Wagtail deletes at any save of a home page.

_IN_ROOT_PATHS = ("slug", "url_path", "locale_id", "translation_key")


def _unless_paths_are_unchanged(page_model: Any, clear: Callable[[], None]) -> object:
    save_code = inspect.unwrap(page_model.save).__code__

    def clear_if_changed() -> None:
        caller = sys._getframe(1)
        if not (caller.f_code is save_code and _keeps_root_paths(caller.f_locals)):
            clear()

    return staticmethod(clear_if_changed)


def _keeps_root_paths(variables: Mapping[str, Any]) -> bool:
    """Given the variables of a running `Page.save`. It has read the old row, unless it leaves the slug out."""
    if (old := variables.get("old_record")) is not None:
        return all(getattr(old, name) == getattr(variables["self"], name) for name in _IN_ROOT_PATHS)
    saved = variables.get("kwargs", {}).get("update_fields")
    return isinstance(saved, list | tuple | set) and {"locale", *_IN_ROOT_PATHS}.isdisjoint(saved)


def _install() -> None:
    if apps.is_installed("wagtail"):
        models = import_module("wagtail.models")
        patches.wrap(Feature.PAGES, models.PreviewableMixin, "make_preview_request", _noting_preview)
        keeping_paths = functools.partial(_unless_paths_are_unchanged, models.Page)
        patches.wrap(Feature.PAGES, models.Site, "clear_site_root_paths_cache", keeping_paths)
    if apps.is_installed("wagtail.admin"):
        patches.wrap(Feature.PAGES, import_module(_TAG_MODULE).register, "tags", _with_bar_as_hole)
    if apps.is_installed("wagtail.images"):
        rendition = import_module("wagtail.images.models").AbstractRendition
        patches.wrap(Feature.PAGES, rendition, "cache_backend", lambda _: _without_writing_back(rendition))


extensions.on_pages_start.append(_install)
