"""Sentry reads requests only to report them. It sees our calls through `_backend/profilers.py`."""

from django_resicache._core import extensions

extensions.reporting_modules.append("sentry_sdk.")
extensions.request_bookkeeping.append("sentry_*")
# Not the whole package, since its wrappers are also around the site's own calls.
extensions.exempt_modules.extend(
    f"sentry_sdk.{part}." for part in ("client", "transport", "sessions", "monitor", "profiler")
)
