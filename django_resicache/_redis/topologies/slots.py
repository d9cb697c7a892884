"""Keeps a key and its companions in one hash slot, where the server demands it of a script's keys.

A cluster always does. So does a sharding proxy, such as Redis Enterprise's, which otherwise looks like one ordinary
server. Every process must use the same names, or its writes would miss the others' companions. So each process asks
the server, and none waits for an error that its own calls might never meet.

The question rides with a process's first write, and with one a minute. That write takes a second round trip behind a
proxy, or with `client=`. A proxy's companions get their key as a hash tag, as in `:1:k~resicache~lease{:1:k}`. There
and on a cluster, a call with many keys sends a command per key, pipelined.
"""

import functools
import itertools
import time
from binascii import crc_hqx
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS
from redis.crc import key_slot
from redis.exceptions import ClusterCrossSlotError, ResponseError

from django_resicache._core.steps import Steps
from django_resicache._redis.companions import MARKER, is_suffix, owner_of
from django_resicache._redis.errors import is_misconfiguration
from django_resicache._redis.executor import Command, Mode, batches
from django_resicache._redis.scripts import Args

Route = Callable[[Sequence[Command], Mode], Steps[list[Any]]]

ASK_AGAIN_SECONDS = 60  # A database can be sharded, or replaced by one that is not, while processes run.
_PAD = 4


@functools.cache
def _pads() -> dict[int, bytes]:
    """For every slot, some letters whose checksum falls in it."""
    pads = map(bytes, itertools.product(b"@ABCDEFGHIJKLMNO", repeat=_PAD))
    return {crc_hqx(pad, 0) % SLOTS: pad for pad in pads}


def in_same_slot(key: bytes, name: bytes) -> bytes:
    """`name`, which starts with `key`, padded into the key's slot.

    Braces can't do that for a key such as `a{}b`. But the checksum is linear, so the right pad is one look-up.
    """
    return in_slot(key_slot(key), name)


def in_slot(slot: int, name: bytes) -> bytes:
    """`name`, padded into the slot. Padding can't move a name that has a hash tag."""
    return name if key_slot(name) == slot else name + _pads()[slot ^ crc_hqx(name + bytes(_PAD), 0) % SLOTS]


def behind_proxy(key: bytes, name: bytes) -> bytes:
    """`name`, which starts with `key`, in the key's slot. By a hash tag if possible, since proxies document those."""
    # A name that is in the slot by chance stays: a process that has yet to ask gets no error for it.
    if not key or b"{" in key or b"}" in key or key_slot(name) == key_slot(key):
        return in_same_slot(key, name)
    return b"%b{%b}" % (name, key)


def is_cross_slot(reply: object) -> bool:
    """A proxy may put `ERR` before the code, and then redis-py gives no class of its own."""
    return isinstance(reply, ClusterCrossSlotError) or (isinstance(reply, ResponseError) and "CROSSSLOT" in str(reply))


def _question(key: bytes) -> Command:
    """A script that does nothing, on two names of different slots. They start like `key`, for the sake of ACLs."""
    start = key.partition(b"{")[0] + MARKER
    return (key,), (b"EVAL", b"return 1", 2, start + b"a", start + b"b")


def _key_positions(args: Args) -> range:
    if args[0] == b"EVALSHA":
        return range(3, 3 + args[2])
    if args[0] in (b"DEL", b"MGET"):
        return range(1, len(args))
    if args[0] == b"UNLINK":
        return range(0)  # Its names come from a scan, so they are the real ones.
    return range(1, min(2, len(args)))


def _key_to_ask_about(commands: Sequence[Command]) -> bytes | None:
    """None if no command names a companion, so that the answer would change nothing."""
    for keys, args in commands:
        for position in _key_positions(args):
            name = args[position]
            if type(name) is bytes and owner_of(name) != name:
                return keys[0]
    return None


def _renamed(command: Command) -> Command:
    """The command with a proxy's names for its companions. The same object if that changes nothing."""
    keys, args = command
    changes = {}
    for position in _key_positions(args):
        name = args[position]
        if type(name) is not bytes or MARKER not in name or name in keys:
            continue
        owner, _, kind = name.rpartition(MARKER)
        if owner in keys and is_suffix(MARKER + kind) and (new_name := behind_proxy(owner, name)) != name:
            changes[position] = new_name
    if not changes:
        return command
    return keys, tuple(changes.get(position, arg) for position, arg in enumerate(args))


class SlotRule:
    """Whether one primary refuses scripts whose keys are in different slots, as far as this process knows.

    Callers build a command before it is sent, perhaps before the answer is known. So `send` corrects the names.
    """

    def __init__(self, route: Route) -> None:
        self._route = route
        self.enforced = False
        self.known_until = 0.0  # By `time.monotonic`.

    def groups(self, keys: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
        return batches(keys, 1) if self.enforced else batches(keys)

    def companion(self, key: bytes, kind: bytes) -> bytes:
        """The plain name while in doubt, since `send` can correct only that one."""
        if self.enforced and time.monotonic() < self.known_until:
            return behind_proxy(key, key + kind)
        return key + kind

    def ask(self, key: bytes, mode: Mode) -> Steps[None]:
        """Find out now, for commands that will not pass through `send`."""
        if time.monotonic() >= self.known_until:
            (answer,) = yield from self._route([_question(key)], mode)
            self._learn(answer)

    def send(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        if not self.enforced and not mode.writes and (mode.protected or mode.replica):
            return self._route(commands, mode)  # The path of a hit, which needs no companion.
        return self._send_and_learn(commands, mode)

    def _send_and_learn(self, commands: Sequence[Command], mode: Mode) -> Steps[list[Any]]:
        known = time.monotonic() < self.known_until
        if known and self.enforced:
            return (yield from self._route([_renamed(command) for command in commands], mode))
        key = None if known else _key_to_ask_about(commands)
        if key is None:
            replies = yield from self._route(commands, mode)
        else:  # In the same write, so that an ordinary server costs no extra round trip.
            *replies, answer = yield from self._route([*commands, _question(key)], mode)
            self._learn(answer)
        for position, reply in enumerate(replies):
            if isinstance(reply, ResponseError) and is_cross_slot(reply) and commands[position][1][0] == b"EVALSHA":
                self._learn(reply)
        if self.enforced:
            yield from self._repeat_misnamed(commands, replies, mode)
        return replies

    def _learn(self, answer: object) -> None:
        if answer == 1 or is_cross_slot(answer):
            self.enforced = answer != 1
        elif not (isinstance(answer, ResponseError) and is_misconfiguration(answer)):
            return  # A passing failure. A user who may not ask, though, would only be refused again.
        self.known_until = time.monotonic() + ASK_AGAIN_SECONDS

    def _repeat_misnamed(self, commands: Sequence[Command], replies: list[Any], mode: Mode) -> Steps[None]:
        """Safe, because each was either refused, or named only companions that nobody uses."""
        again = {}
        for position, command in enumerate(commands):
            renamed = _renamed(command)
            if renamed is not command and (is_cross_slot(replies[position]) or not _names_owner(command)):
                again[position] = renamed
        if again:
            for position, reply in zip(again, (yield from self._route(list(again.values()), mode)), strict=True):
                replies[position] = reply


def _names_owner(command: Command) -> bool:
    keys, args = command
    return any(args[position] in keys for position in _key_positions(args))
