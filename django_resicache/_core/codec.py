"""Values to stored bytes and back, with django-redis's rules for integers."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

from . import envelope
from .envelope import ABSENT, MAGIC, PLAIN_ENDINGS, TRAILER, Entry, Undecodable


class BadSignature(Undecodable):
    """The entry is unsigned, or was signed with another key."""


class Signer(Protocol):
    def sign(self, message: bytes) -> bytes: ...
    def verify(self, message: bytes, signature: bytes) -> bool: ...


def is_counter(value: object) -> bool:
    """Whether an exact call stores this as digits, which `INCRBY` needs."""
    return isinstance(value, int) and not isinstance(value, bool | Enum)


@dataclass(frozen=True, slots=True)
class Codec:
    """One alias's serializer, compressor and signer, together."""

    dumps: Callable[[Any], bytes]
    loads: Callable[[Any], Any]  # Takes bytes or a memoryview.
    faithful: bool = True  # Values come back as they went in; JSON turns a tuple into a list.
    ignores_trailer: bool = False  # `loads` stops at the end of its data, so the payload need not be cut out.
    wraps: bool = True  # Whether a value gets an envelope even if it has no tags and no signature.
    signer: Signer | None = None
    requires_signature: bool = False
    key_prefix: bytes = b""

    def encode(self, key: bytes, value: Any, timeout_ms: int, flags: int = 0, tokens: envelope.Tokens = ()) -> bytes:
        """The bytes for an exact write."""
        if isinstance(value, int) and is_counter(value) and not tokens:
            return b"%d" % value
        if self.wraps and not (tokens or self.signer):
            return self.dumps(value) + envelope.trailer(timeout_ms, flags)
        return self.seal(key, Entry(self.dumps(value), timeout_ms=timeout_ms, flags=flags, tokens=tokens))

    def bare(self, value: Any) -> bytes | int:
        """As django-redis would hand it to redis-py."""
        return int(value) if is_counter(value) else self.dumps(value)

    def seal(self, key: bytes, entry: Entry) -> bytes:
        """The bytes to store for an entry whose payload is already serialized."""
        if self.signer:
            entry.signature = self.signer.sign(self._signed_part(key, entry))
        elif not (self.wraps or entry.tokens):
            return bytes(entry.payload)
        return envelope.pack(entry, self.key_prefix)

    def open(self, key: bytes, raw: bytes) -> Entry:
        """Unpack stored bytes and check their signature. The payload stays serialized until `decode`."""
        entry = envelope.unpack(raw)
        if self.signer and self.requires_signature:
            if entry.version is None and _integer(raw) is not None:
                return entry
            if not entry.signature or not self.signer.verify(self._signed_part(key, entry), entry.signature):
                raise BadSignature("this project did not sign it")
        return entry

    def decode_plain(self, raw: bytes, otherwise: Any) -> Any:
        """For the fast path: the value, or `otherwise` if it has tags or a signature to check, or won't decode."""
        if self.requires_signature:
            return otherwise
        try:
            if raw.endswith(PLAIN_ENDINGS):
                return self.loads(raw if self.ignores_trailer else raw[: -TRAILER.size])
            return otherwise if raw.endswith(MAGIC) else self.decode(Entry(raw))
        except Exception:
            return otherwise

    def decode(self, entry: Entry) -> Any:
        if entry.version is None and (number := _integer(entry.payload)) is not None:
            return number
        try:
            return self.loads(entry.payload)
        except Exception as error:
            # Only the type: a decoder's message may quote the value.
            raise Undecodable(f"decoding raised {type(error).__name__}") from error

    def _signed_part(self, key: bytes, entry: Entry) -> bytes:
        # The timeout and the window are left out: `touch` rewrites them inside Redis.
        tags = envelope.pack_tokens(entry.tokens + entry.facts, self.key_prefix)
        return b"".join((b"%d:%d:%d:" % (len(key), len(tags), entry.flags & ABSENT), key, tags, entry.payload))


def _integer(raw: bytes | memoryview) -> int | None:
    if raw[-1:] not in b"0123456789":
        return None
    try:
        return int(bytes(raw))
    except ValueError:
        return None
