"""For running on your own machine only."""

import os
from pathlib import Path

import django
from django.core.exceptions import ImproperlyConfigured

# No default: a Redis that happens to run on this machine may be another project's.
if not (REDIS_URL := os.environ.get("SHOP_REDIS_URL")):
    raise ImproperlyConfigured("Set SHOP_REDIS_URL to a Redis that the shop may write to, or run `make demo`.")

CACHES = {
    "default": {
        "BACKEND": "django_resicache.cache.ResiCache",
        "LOCATION": REDIS_URL,
        "KEY_PREFIX": "shop",
        "OPTIONS": {
            # A wide window and a short grace, so that there is something to see within seconds.
            "EARLY_EXPIRATION": "async",
            "EARLY_THRESHOLD": 0.5,
            "GRACE": 2,
            # Unset, it is the default. The demo and the tests raise it, or a busy machine would pass for an outage.
            "FALLBACK_AFTER": os.environ.get("SHOP_FALLBACK_AFTER"),
            # Whatever is cached follows the rows that it read. The view counter need not renew any page.
            "TRACK": "__all__",
            "TRACK_IGNORE": ["shop.Product.views", "shop.Product.last_viewed"],
        },
    }
}
CELERY_BROKER_URL = REDIS_URL
CELERY_BEAT_SCHEDULE = {"write-behind": {"task": "django_resicache.flush", "schedule": 5}}

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("SHOP_DATABASE", Path(__file__).parent.parent / "db.sqlite3"),
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_resicache",
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django_resicache.middleware.PageCacheMiddleware",  # Last. It caches every page that is safe to cache.
]
RESICACHE_PAGES = {
    # These show the cache's other layers, which a cached page would hide.
    "/api/*": False,
    "/bestsellers/*": False,
    "/reports/*": False,
    # A visitor from a campaign gets the same copy as everybody else.
    "*": {"ignore_params": ["utm_*", "gclid", "fbclid"]},
}
CONTEXT_PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]

if django.VERSION >= (6, 0):  # Earlier versions have no Content Security Policy of their own.
    from django.utils.csp import CSP

    MIDDLEWARE.insert(0, "django.middleware.csp.ContentSecurityPolicyMiddleware")
    CONTEXT_PROCESSORS.append("django.template.context_processors.csp")
    SECURE_CSP = {"default-src": [CSP.SELF], "script-src": [CSP.NONCE, CSP.SELF]}

ROOT_URLCONF = "config.urls"
STATIC_URL = "static/"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": CONTEXT_PROCESSORS},
    }
]
LOGIN_REDIRECT_URL = LOGOUT_REDIRECT_URL = "catalog"
SECRET_KEY = "an example, not a secret"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
TIME_ZONE = "UTC"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "loggers": {name: {"handlers": ["console"], "level": "INFO"} for name in ("shop", "django_resicache")}
    | {"django.request": {"handlers": ["console"], "level": "ERROR"}},
}
