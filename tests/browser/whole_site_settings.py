"""The shop with `PageCacheMiddleware` in place of its decorators."""

from .settings import *  # noqa: F403
from .settings import MIDDLEWARE

MIDDLEWARE = [*MIDDLEWARE, "django_resicache.middleware.PageCacheMiddleware"]
ROOT_URLCONF = "tests.browser.whole_site_urls"
