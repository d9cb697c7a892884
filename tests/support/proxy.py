"""A relay with the rule of a sharding proxy: only a few commands may name keys of different hash slots."""

import hiredis
from redis.crc import key_slot

from .relay import Relay

# Sent in place of a refused command, so that the server puts the refusal in its turn among the replies.
REFUSAL = "return redis.error_reply(ARGV[1])"
CROSSSLOT = "CROSSSLOT Keys in request don't hash to the same slot"


def keys_that_must_share_a_slot(name, *args):
    """`DEL`, `UNLINK`, `MGET`, `MSET`, `EXISTS` and `TOUCH` are the ones that may cross."""
    name = name.upper()
    if name in (b"EVAL", b"EVALSHA", b"EVAL_RO", b"EVALSHA_RO", b"FCALL"):
        return args[2 : 2 + int(args[1])]
    if name in (b"RENAME", b"RENAMENX", b"COPY", b"SMOVE", b"LMOVE"):
        return args[:2]
    if name.startswith((b"SUNION", b"SINTER", b"SDIFF", b"WATCH")):
        return args
    return ()


class ShardingProxy(Relay):
    def __init__(self, port):
        super().__init__(port)
        self.enforcing, self.error, self.slot_of = True, CROSSSLOT, key_slot
        self.refused = 0
        self._readers = {}

    def _on_request(self, server, data):
        reader = self._readers.setdefault(server, hiredis.Reader())
        reader.feed(data)
        passed = []
        while command := reader.gets():
            if self.enforcing and len(set(map(self.slot_of, keys_that_must_share_a_slot(*command)))) > 1:
                self.refused += 1
                command = ("EVAL", REFUSAL, 0, self.error)
            passed.append(hiredis.pack_command(tuple(command)))
        super()._on_request(server, b"".join(passed))

    def _drop(self, sock):
        self._readers.pop(sock, None)
        super()._drop(sock)
