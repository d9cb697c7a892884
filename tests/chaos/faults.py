"""The faults. Each keeps every acknowledged write or loses all data: the promises exclude a return to old data."""

import os
import signal
import socket
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from redis.exceptions import ConnectionError

from tests.support.servers import HOST, RedisServer, eventually

from .checker import WRONG_PASSWORD

USER, PASSWORD = "site", "for-tests-only"
PAST_THE_HEARTBEAT = 3.3


def make_server():
    slow_loading = "key-load-delay 1500\nloading-process-events-interval-bytes 1024"
    return RedisServer(config=f"user {USER} on >{PASSWORD} ~* +@all\n{slow_loading}")


def url_of(port):
    return f"redis://{USER}:{PASSWORD}@{HOST}:{port}/0"


class Faults:
    """Each method takes a duration, and returns once the fault has healed."""

    def __init__(self, server, relay, fleet, random):
        self._server, self._relay, self._fleet, self._random = server, relay, fleet, random
        self._admin = server.client
        self.by_name = {
            "partition": self.partition,
            "frozen": self.freeze,
            "reset in mid-reply": self.reset_replies,
            "replies held": self.hold_replies,
            "refused, then empty": self.restart_empty,
            "loading": self.restart_loading,
            "demoted": self.demote,
            "full": self.fill,
            "evicting": self.evict,
            "scripts flushed": self.flush_scripts,
            "connections closed": self.close_connections,
            WRONG_PASSWORD: self.change_password,
            "holder killed": self.kill_holder,
            "holder paused": self.pause_holder,
        }

    def partition(self, seconds):
        with self._relay.partitioned():
            time.sleep(seconds)

    def freeze(self, seconds):
        with self._server.frozen():
            time.sleep(seconds)

    def reset_replies(self, seconds):
        for _ in _ticks(seconds, 0.003):
            self._relay.reset_next_reply(self._random.randrange(4))
        self._relay.reset_next_reply(None)

    def hold_replies(self, seconds):
        with self._relay.replies_held():
            time.sleep(seconds)

    def restart_empty(self, seconds):
        self._server.kill()
        time.sleep(seconds)
        self._start()

    def restart_loading(self, seconds):
        self._admin.shutdown(save=True)  # No write comes between this snapshot and the exit.
        self._server.process.wait()
        self._start()
        Path(self._server.folder, "dump.rdb").unlink()  # A later restart must not go back to it.

    def _start(self):
        def answers():
            with suppress(ConnectionError):
                return self._admin.ping()

        self._server.start()
        eventually(answers, 60)

    def demote(self, seconds):
        with socket.socket() as nobody:  # A primary that never answers, so the data stays.
            nobody.bind((HOST, 0))
            self._admin.replicaof(*nobody.getsockname())
            time.sleep(seconds)
            self._admin.replicaof("NO", "ONE")

    @contextmanager
    def _memory_limit(self, policy, limit):
        self._admin.config_set("maxmemory-policy", policy)
        self._admin.config_set("maxmemory", limit)
        yield
        self._admin.config_set("maxmemory", 0)

    def fill(self, seconds):
        with self._memory_limit("noeviction", 1):
            time.sleep(seconds)

    def evict(self, seconds):
        with self._memory_limit("allkeys-lru", self._admin.info("memory")["used_memory"] - 20_000):
            time.sleep(seconds)

    def flush_scripts(self, seconds):
        for _ in _ticks(seconds, 0.05):
            self._admin.script_flush()

    def close_connections(self, seconds):
        for _ in _ticks(seconds, 0.1):
            self._admin.client_kill_filter(user=USER)

    def change_password(self, seconds):
        self._admin.execute_command("ACL", "SETUSER", USER, "resetpass", ">another")
        self._admin.client_kill_filter(user=USER)
        time.sleep(seconds)
        self._admin.execute_command("ACL", "SETUSER", USER, "resetpass", f">{PASSWORD}")

    def _signal_in_loader(self, number):
        victim = self._random.choice(self._fleet.victims)
        victim.board.signal.value = number
        eventually(lambda: not victim.board.signal.value, 30, "the victim runs a loader")
        return victim

    def kill_holder(self, seconds):
        began = time.monotonic()
        self._fleet.replace(self._signal_in_loader(signal.SIGKILL), died_after=began)

    def pause_holder(self, seconds):
        victim = self._signal_in_loader(signal.SIGSTOP)
        time.sleep(PAST_THE_HEARTBEAT)
        os.kill(victim.process.pid, signal.SIGCONT)


def _ticks(seconds, interval):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield
        time.sleep(interval)
