from config.settings import *  # noqa: F403
from config.settings import CACHES, LOGGING

# Default options, and each backend reads only what it wrote.
CACHES["default"] |= {"KEY_PREFIX": CACHES["default"]["BACKEND"], "OPTIONS": {}}
ROOT_URLCONF = "benchmarks.shopfront.urls"
LOGGING["loggers"]["shop"]["level"] = "WARNING"
