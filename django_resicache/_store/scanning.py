"""Finding keys by pattern, a bounded batch at a time. Never `KEYS`, which blocks the server."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from redis.exceptions import RedisError

from django_resicache._core.steps import Steps
from django_resicache._redis import globs
from django_resicache._redis.companions import owner_of
from django_resicache._redis.executor import EXACT_WRITE, PRIMARY_READ, Executor, Mode, Node, checked

from . import tags
from .names import LEASE, MARKER, MARKS, TAG

SCAN_COUNT = 1000
Pass = tuple[bytes, Callable[[bytes], bool]]


class Scan:
    """A pass over all the primaries, or over one. A key may come up twice."""

    def __init__(
        self,
        executor: Executor,
        glob: bytes,
        mode: Mode = PRIMARY_READ,
        count: int | None = None,
        node: Node | None = None,
    ) -> None:
        self._executor, self._mode = executor, mode
        self._options = (b"MATCH", glob, b"COUNT", count or SCAN_COUNT)
        self._nodes: list[Node] | None = [node] if node else None
        self._cursor = 0

    def next(self) -> Steps[list[bytes] | None]:
        """The next batch, which may be empty; None at the end."""
        if self._nodes is None:
            self._nodes = list((yield from self._executor.primaries(self._mode)))
        if not self._nodes:
            return None
        replies = yield from self._nodes[-1].send([(b"SCAN", self._cursor, *self._options)], self._mode)
        cursor, names = checked(replies)[0]
        self._cursor = int(cursor)
        if not self._cursor:
            self._nodes.pop()
        return list(names)


@dataclass(frozen=True, slots=True)
class Selection:
    """The entries that a `delete_pattern` or a `clear` concerns."""

    glob: bytes
    strict: re.Pattern[bytes] | None = None
    with_tags: bool = False

    def _holds(self, key: bytes) -> bool:
        return self.strict is None or self.strict.fullmatch(key) is not None

    def covers(self, key: bytes) -> bool:
        """Whether a scan would pick this entry or tag."""
        if TAG in key:
            key = key.partition(TAG)[0] if self.with_tags else MARKER
        return MARKER not in key and self._holds(key) and globs.matcher(self.glob)(key)

    def passes(self) -> list[Pass]:
        """Globs to scan in this order, each with a test of the names that it finds."""

        def companion(name: bytes) -> bool:
            return (owner := owner_of(name)) != name and self._holds(owner)

        def anything(name: bytes) -> bool:
            return self._holds(name) if MARKER not in name else companion(name) or self.covers(name)

        # All the leases first: a load could otherwise commit to a key that the scan for values has passed.
        glob = globs.closed(self.glob)
        passes: list[Pass] = [(glob + LEASE + b"*", companion), (glob, anything)]
        # The other companions last: a key's tag that ended before its value could be taken again for that value.
        return [*passes, (glob + MARKER + b"*", companion)]


def visit(
    executor: Executor,
    selection: Selection,
    act: Callable[[list[bytes]], Steps[int]],
    *,
    mode: Mode,
    finished_servers: set[str],
    count: int | None = None,
) -> Steps[int]:
    """Call `act` on the selection's names, and add up what it gives.

    It skips the servers in `finished_servers`, and adds each one that it finishes. `count` is SCAN's.
    Server by server, since companions live with their entry: one that is away must not spare the others.
    """
    total, failures = 0, []
    for node in (yield from executor.primaries(mode)):
        try:
            for glob, wanted in selection.passes() if node.name not in finished_servers else ():
                scan = Scan(executor, glob, mode, count=count, node=node)
                while (found := (yield from scan.next())) is not None:
                    total += yield from act(list(filter(wanted, found)))
            finished_servers.add(node.name)
        except RedisError as error:
            failures.append(error)
    checked(failures)
    return total


def delete_selection(executor: Executor, selection: Selection, count: int | None = None) -> Steps[int]:
    """How many entries were deleted."""

    def delete(names: list[bytes]) -> Steps[int]:
        # Marks stay, on tags and on keys: their writers have yet to commit.
        if tag_names := [name for name in names if TAG in name]:
            yield from tags.invalidate(executor, tag_names, EXACT_WRITE)
        companions = [name for name in names if MARKER in name and TAG not in name and MARKS not in name]
        yield from _unlink(executor, companions)
        return (yield from _unlink(executor, [name for name in names if MARKER not in name]))

    return visit(executor, selection, delete, mode=PRIMARY_READ, finished_servers=set(), count=count)


def _unlink(executor: Executor, names: Sequence[bytes]) -> Steps[int]:
    if not names:
        return 0
    commands = [([owner_of(name) for name in group], (b"UNLINK", *group)) for group in executor.groups(names)]
    return int(sum(checked((yield from executor.send(commands, EXACT_WRITE)))))
