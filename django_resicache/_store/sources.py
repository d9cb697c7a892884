"""A tag's *source* is what it stands for, less the part that tells rows apart. So there are few to count."""

import functools
import re

from .names import DATA_TAG, KEY_TAG, TAG

TABLE, SITE_TAG = "table ", "tag "  # Each is followed by a name.
ANY_TABLE = "a table that can't be told"
ENTRY = "another cached value"

_IDS = re.compile(r"[0-9A-Za-z]{24,}|[0-9a-f-]{36}|\d+")  # Also keeps session ids and tokens out.


@functools.lru_cache(maxsize=4096)
def source_of(tag: bytes) -> str:
    """Such as "table shop_item" or "tag product:*". Empty for a tag that only repeats another."""
    if DATA_TAG in tag:
        if tag.endswith(b":*"):
            return ANY_TABLE
        return TABLE + tag.rsplit(b":", 2)[1].decode(errors="replace").removesuffix("+ignored")
    if TAG in tag:
        return SITE_TAG + _IDS.sub("*", tag.partition(TAG)[2].decode(errors="replace"))
    return ENTRY if KEY_TAG in tag else ""
