"""The private attributes of a request that are neither compared nor watched, since other rules cover what they hold.

A name that is missing here can only cost hits.
"""

import functools
from fnmatch import fnmatchcase

from django_resicache._core import extensions

# These are globs for what follows the underscore.
_PYTHONS_AND_OURS = ("_*__", "resicache_*")
_DJANGOS = (
    # The body. A request that has one passes the cache by.
    *("stream", "read_started", "body", "encoding", "post", "post_parse_error", "files", "upload_handlers"),
    "multipart_parser_class",
    *("cached_user", "acached_user", "messages", "csp_nonce"),  # `privacy.py` follows these.
    *("current_scheme_host", "cache_update_cache", "dont_enforce_csrf_checks"),
)


@functools.lru_cache(maxsize=1024)
def is_bookkeeping(name: str) -> bool:
    globs = (*_PYTHONS_AND_OURS, *_DJANGOS, *extensions.request_bookkeeping)
    return name.startswith("_") and any(fnmatchcase(name[1:], glob) for glob in globs)
