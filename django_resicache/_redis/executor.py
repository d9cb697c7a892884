"""How commands reach Redis, whatever the topology."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from django_resicache._core.steps import Steps

from .scripts import Args
from .tracebacks import copy_of

T = TypeVar("T")

# The entries that a command concerns, the first of which picks the server; and its arguments.
Command = tuple[Sequence[bytes], Args]

BATCH = 250  # Keys in one command: few enough not to hold Redis up.


@dataclass(frozen=True, slots=True, eq=False)
class Mode:
    protected: bool  # The short deadline, and no attempt while the breaker is open.
    writes: bool  # Never sent twice.
    replica: bool = False
    insists: bool = False  # Tries even though the breaker is open.
    spills: bool = False  # May go to another server if the primary fails: `REPLICA_READ_ONLY` is off.


EXACT_READ = Mode(protected=False, writes=False, replica=True)
PRIMARY_READ = Mode(protected=False, writes=False)
EXACT_WRITE = Mode(protected=False, writes=True)
EXACT_SET = Mode(protected=False, writes=True, spills=True)
PROTECTED_READ = Mode(protected=True, writes=False)
PROTECTED_WRITE = Mode(protected=True, writes=True)
LAST_WRITE = Mode(protected=True, writes=True, insists=True)


class Node(Protocol):
    @property
    def name(self) -> str:
        """Its address, with no password."""

    def send(self, commands: Sequence[Args], mode: Mode) -> Steps[list[Any]]:
        """One reply per command. An error that Redis answered stands in its place; a failed connection raises."""


class Executor(Protocol):
    @property
    def has_replicas(self) -> bool:
        """Whether exact reads may go to a server other than the primary."""

    @property
    def may_split_keys(self) -> bool:
        """Whether an entry and its lease can be on two servers, as while a cluster slot migrates."""

    def send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        """One reply per command. A failure may be raised, or stand in the place of the replies that it cost."""

    def groups(self, keys: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
        """The keys, in batches that one command may name together."""

    def companion(self, key: bytes, kind: bytes) -> bytes: ...

    def primaries(self, mode: Mode) -> Steps[Sequence[Node]]: ...


class ExecutorWrapper:
    """An Executor that is another one, but for what a subclass changes."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self.has_replicas, self.may_split_keys = executor.has_replicas, executor.may_split_keys

    def groups(self, keys: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
        return self._executor.groups(keys)

    def companion(self, key: bytes, kind: bytes) -> bytes:
        return self._executor.companion(key, kind)

    def primaries(self, mode: Mode) -> Steps[Sequence[Node]]:
        return self._executor.primaries(mode)


@dataclass(slots=True)
class Ahead:
    """A read that rides in front of a call's first exchange."""

    command: Command
    reply: Any = None  # Stays None if that exchange fails.


class Carrying(ExecutorWrapper):
    def __init__(self, executor: Executor, ahead: Ahead) -> None:
        super().__init__(executor)
        self._ahead: Ahead | None = ahead

    def send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        ahead, self._ahead = self._ahead, None
        if ahead is None:
            return (yield from self._executor.send(commands, mode))
        ahead.reply, *replies = yield from self._executor.send([ahead.command, *commands], mode)
        return replies


def checked(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            for failure in replies:
                if isinstance(failure, Exception):
                    failure.__traceback__ = None  # It leads to the frame that put the error in this list.
            raise copy_of(reply)
    return replies


def ask(executor: Executor, key: bytes, args: Args, mode: Mode) -> Steps[Any]:
    return checked((yield from executor.send([((key,), args)], mode)))[0]


def batches(items: Sequence[T], size: int = BATCH) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
