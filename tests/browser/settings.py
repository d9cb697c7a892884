"""The shop's settings, changed so that a slow machine doesn't turn a hit into a miss."""

from config.settings import *  # noqa: F403
from config.settings import CACHES

CACHES["default"]["OPTIONS"] |= {"EARLY_EXPIRATION": None, "FALLBACK_AFTER": 30, "SOCKET_TIMEOUT": 60}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
