"""The shop with `cache_page` on its catalog and the middleware on its products, so that both are tested on each."""

from .settings import *  # noqa: F403

ROOT_URLCONF = "tests.browser.swapped_urls"
