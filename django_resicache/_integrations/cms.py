"""Leaves django CMS's pages to its own page cache. Where that one stores no page, it sends `no-store`."""

from django_resicache._core import extensions

extensions.self_caching_views.add(("cms.views", "details"))
extensions.request_bookkeeping.extend(("current_page_cache", "cms_language"))
