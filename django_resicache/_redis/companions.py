"""A companion is a key that must live on the same server as another key, its owner, so that one script can use both.

Its name is the owner's, then a suffix for its kind, then perhaps some padding that puts it in the owner's hash slot.
This package only routes companions. The layers above declare the kinds, and know what they hold.
"""

MARKER = b"~resicache~"  # Starts every suffix. No owner's name may contain it.

_suffixes: set[bytes] = set()


def declare(kind: str) -> bytes:
    """Add a kind of companion, and return the suffix of its names."""
    suffix = MARKER + kind.encode()
    _suffixes.add(suffix)
    return suffix


def is_suffix(text: bytes) -> bool:
    """Whether this is exactly a declared suffix, with no padding."""
    return text in _suffixes


def owner_of(name: bytes) -> bytes:
    """The key that a companion belongs to. Any other key is its own."""
    key, marker, rest = name.partition(MARKER)
    return key if marker and (marker + rest).startswith(tuple(_suffixes)) else name
