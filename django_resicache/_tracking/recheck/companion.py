"""The record that is stored beside a page, for re-checks alone: a signature, and then JSON.

The signature covers the page's key, version and tokens. So a companion counts only beside the very entry that it was
written for, and nobody without the project's secret can choose a statement or its parameters.
"""

import json
from typing import Any, NamedTuple

from django.utils.crypto import constant_time_compare, salted_hmac

from django_resicache._core.envelope import SIGNATURE_SIZE, Tokens, pack_tokens
from django_resicache._core.load.scope import Scope, alias_prefix
from django_resicache._store import data_tags

from . import watched
from .recording import Recording

MOST_BYTES = 256 * 1024
_SALT = "django_resicache.recheck.2"  # Change the number with the format, and older companions stop counting.


class Check(NamedTuple):
    """One statement to run again."""

    statement_id: str
    params: list[Any] | None
    database: str
    place: str
    may_lag: bool
    digest: str
    unread: watched.Unread  # What the digest leaves out.
    tags: list[int]  # Positions among the entry's tokens.


class Companion(NamedTuple):
    checks: list[Check]
    unpinned: list[int]  # The positions of the tags whose end these checks can answer for.


def of_render(recording: Recording, scope: Scope, tokens: Tokens) -> Companion | None:
    """For the entry that has these tokens. None if no re-check could ever succeed."""
    position_of = {tag: position for position, (tag, _) in enumerate(tokens)}
    prefix = alias_prefix(scope.owner)
    pinned = {name.removeprefix(prefix) for name in recording.pinned.copy()}
    pinned |= {_any_tag_for(tag) for tag in pinned if tag not in position_of}
    checks: dict[str, Check] = {}
    for query in recording.queries.copy():
        tags = {tag for table in query.tables for tag in table.among(position_of)}
        if not tags <= position_of.keys():
            return None
        unread = watched.unread(query.watched_places, recording.column_reads)
        if (digest := query.digest(unread)) is None:
            pinned |= tags
        elif not tags <= pinned:
            positions = sorted(position_of[tag] for tag in tags)
            check = Check(
                query.statement_id, query.params, query.database, query.place, query.may_lag, digest, unread, positions
            )
            checks[repr(check)] = check  # Templates repeat queries.
    unpinned = {position for check in checks.values() for position in check.tags if tokens[position][0] not in pinned}
    return Companion(list(checks.values()), sorted(unpinned)) if unpinned else None


def _any_tag_for(tag: bytes) -> bytes:
    """A load does without a table's finer tags if it holds this one."""
    return tag.removesuffix(b"bulk") + b"any" if tag.endswith(b":bulk") else data_tags.any_tag_for(tag) or tag


def to_body(companion: Companion) -> bytes | None:
    """None if it is too large to be worth its room."""
    body = json.dumps(companion, separators=(",", ":")).encode()
    return body if len(body) <= MOST_BYTES else None


def seal(key: bytes, body: bytes, version: bytes, tokens: Tokens) -> bytes:
    packed = pack_tokens(tokens, b"")
    message = b"".join((b"%d:%d:%d:" % (len(key), len(version), len(packed)), key, version, packed, body))
    return salted_hmac(_SALT, message, algorithm="sha256").digest() + body


def verified_body(key: bytes, raw: bytes, version: bytes, tokens: Tokens) -> bytes | None:
    body = raw[SIGNATURE_SIZE:]
    return body if constant_time_compare(seal(key, body, version, tokens), raw) else None


def from_body(body: bytes) -> Companion:
    checks, unpinned = json.loads(body)
    return Companion([Check(*check) for check in checks], unpinned)
