import os
from pathlib import Path

from config.settings import *  # noqa: F403
from config.settings import CACHES, INSTALLED_APPS, LOGGING, TEMPLATES

# Default options, and each backend reads only what it wrote.
_backend = os.environ.get("SHOP_CACHE_BACKEND", CACHES["default"]["BACKEND"])
CACHES["default"] |= {"BACKEND": _backend, "KEY_PREFIX": _backend, "OPTIONS": {}}
# A catalog with no visitor, form or nonce: Django's `cache_page` can't share a page that has them.
MIDDLEWARE = []
RESICACHE_PAGES = {}
INSTALLED_APPS.remove("django.contrib.admin")  # It needs middleware.
TEMPLATES[0] |= {"DIRS": [Path(__file__).parent / "templates"], "OPTIONS": {}}
ROOT_URLCONF = "benchmarks.shopfront.urls"
LOGGING["loggers"]["shop"]["level"] = "WARNING"
