"""A small Wagtail blog that knows nothing of the cache. Use it as `@project("wagtail", **SETTINGS)`.

Its `urls` are Wagtail's own. `cached_urls` has the `serve` view under `cache_page`.
"""

from types import SimpleNamespace

from tests.neighbours.project import MIDDLEWARE, templates

SETTINGS = {
    "apps": [
        __name__,
        *(f"wagtail.{name}" for name in ("admin", "documents", "images", "search", "sites", "snippets", "users")),
        "wagtail",
        "taggit",
        "django.contrib.messages",
        "django.contrib.staticfiles",
    ],
    "LANGUAGE_CODE": "en",
    "MIDDLEWARE": MIDDLEWARE,
    "ROOT_URLCONF": f"{__name__}.urls",
    "TEMPLATES": templates(),
    "WAGTAIL_SITE_NAME": "Blog",
    "WAGTAILADMIN_BASE_URL": "http://testserver",
}


def populate():
    """The home page, at /, lists one post, at /first/."""
    from wagtail.models import Locale, Page, Site

    from .models import Footer, Home, Link, Post

    Locale.objects.create(language_code="en")
    home = Page.add_root(title="Root", slug="root").add_child(instance=Home(title="Home", slug="home"))
    site = Site.objects.create(hostname="testserver", site_name="Tea notes", root_page=home, is_default_site=True)
    post = home.add_child(instance=Post(title="First post", slug="first", body="Green tea"))
    link = Link.objects.create(post=post, label="A shop")
    return SimpleNamespace(site=site, home=home, post=post, link=link, footer=Footer.objects.create(text="Since 2020"))
