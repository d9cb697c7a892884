"""The hash that shortens the variable part of a key."""

import hashlib


def digest(text: str) -> str:
    """32 characters that stand for the text in a key."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()
