"""A Bloom filter on a plain bitmap. lua/bloom.lua has the layout."""

import hashlib
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from django_resicache._core.envelope import TOKEN_SIZE, new_token
from django_resicache._core.steps import Steps
from django_resicache._redis.executor import (
    EXACT_WRITE,
    PROTECTED_READ,
    PROTECTED_WRITE,
    Command,
    Executor,
    ask,
    batches,
    checked,
)
from django_resicache._redis.scripts import Script

ADD, CHECK, BEGIN, FINISH, DOUBT = (
    Script(__package__, f"bloom_{name}") for name in ("add", "check", "begin", "finish", "doubt")
)

LARGEST = 16 * 2**20  # Bytes in a bitmap. A build copies it in one script.
ROWS_PER_SCRIPT = 100


@dataclass(frozen=True, slots=True)
class Shape:
    size: int
    hashes: int

    @classmethod
    def holding(cls, capacity: int, error_rate: float) -> "Shape":
        bits = -capacity * math.log(error_rate) / math.log(2) ** 2
        if bits > LARGEST * 8:
            raise ValueError(f"must fit in {LARGEST >> 20} MB, which is about 14 million rows at 1%")
        return cls(math.ceil(bits / 8), min(30, max(1, round(bits / capacity * math.log(2)))))

    def error_rate(self, rows: int) -> float:
        return (1 - math.exp(-self.hashes * rows / (self.size * 8))) ** self.hashes


def _hashes(rows: Sequence[str]) -> list[int]:
    return [h for row in rows for h in struct.unpack(">II", hashlib.blake2b(row.encode(), digest_size=8).digest())]


def add(executor: Executor, key: bytes, shape: Shape, rows: Sequence[str], build: bytes = b"") -> Steps[bool]:
    commands = [
        ((key,), ADD([key], build, shape.size, shape.hashes, *_hashes(some))) for some in batches(rows, ROWS_PER_SCRIPT)
    ]
    return all(checked((yield from executor.send(commands, EXACT_WRITE if build else PROTECTED_WRITE))))


def _mark_of(source: str) -> bytes:
    return hashlib.blake2b(source.encode(), digest_size=TOKEN_SIZE // 2).digest()


def new_build(source: str) -> bytes:
    """A build's token. It starts with a mark of the database that the build reads, and stays in the filter."""
    return _mark_of(source) + new_token()[: TOKEN_SIZE // 2]


def may_exist(executor: Executor, key: bytes, rows: Sequence[str], source: str, unless: bytes) -> Steps[list[bool]]:
    """Every row may, if the filter was built from another source, or the key `unless` exists."""
    header: Command = ((key,), (b"GETRANGE", key, 1, TOKEN_SIZE))
    checks = [((key,), CHECK([key], *_hashes(some))) for some in batches(rows, ROWS_PER_SCRIPT)]
    commands = [((unless,), (b"EXISTS", unless)), header, *checks, header]
    doubted, build, *replies, build_after = checked((yield from executor.send(commands, PROTECTED_READ)))
    if doubted or build != build_after or not build.startswith(_mark_of(source)):
        return [True] * len(rows)
    return [bool(bit) for reply in replies for bit in reply]


def doubt(executor: Executor, key: bytes) -> Steps[None]:
    yield from ask(executor, key, DOUBT([key]), PROTECTED_WRITE)


def begin(executor: Executor, key: bytes, shape: Shape, build: bytes) -> Steps[None]:
    yield from ask(executor, key, BEGIN([key], build, shape.size, shape.hashes), EXACT_WRITE)


def finish(executor: Executor, key: bytes, build: bytes) -> Steps[bool]:
    return bool((yield from ask(executor, key, FINISH([key], build), EXACT_WRITE)))


def is_ready(executor: Executor, key: bytes) -> Steps[bool]:
    return bool((yield from ask(executor, key, (b"GETRANGE", key, 0, 0), PROTECTED_READ)) == b"1")


def is_trusted(executor: Executor, key: bytes, source: str, unless: bytes) -> Steps[bool]:
    """Whether `may_exist` would deny anything."""
    commands: list[Command] = [((unless,), (b"EXISTS", unless)), ((key,), (b"GETRANGE", key, 0, TOKEN_SIZE))]
    doubted, header = checked((yield from executor.send(commands, PROTECTED_READ)))
    return not doubted and bool(header.startswith(b"1" + _mark_of(source)))
