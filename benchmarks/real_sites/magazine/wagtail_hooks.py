"""wagtail-cache follows no write. Its manual has a site empty it from this hook."""

from django.apps import apps
from wagtail import hooks

if apps.is_installed("wagtailcache"):
    from wagtailcache.cache import clear_cache

    @hooks.register("after_edit_page")
    def empty_the_cache(request, page):
        clear_cache()
