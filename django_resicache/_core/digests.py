"""The hash that shortens the variable part of a key."""

import functools
import hashlib

LONGEST_RECALLED = 1000


def digest(text: str) -> str:
    """32 characters that stand for the text in a key."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def recalled_digest(text: str) -> str:
    """As `digest`, for a text that many requests will have."""
    return _recall(text) if len(text) <= LONGEST_RECALLED else digest(text)


_recall = functools.lru_cache(maxsize=4096)(digest)
