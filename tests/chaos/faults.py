"""The faults, to Redis, the network and the site's processes."""

import os
import signal
import socket
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from redis.exceptions import ConnectionError

from tests.support.deployments import SYNC_AT_ONCE, replicate
from tests.support.servers import HOST, RedisServer, eventually, free_port

from .board import Place
from .history import Harm
from .promises import WRONG_PASSWORD

USER, PASSWORD = "site", "for-tests-only"
PAST_THE_HEARTBEAT = 3.3
UNDELIVERED = 24


def make_server(*arguments):
    slow_loading = "key-load-delay 500\nloading-process-events-interval-bytes 1024"
    return RedisServer(*SYNC_AT_ONCE, *arguments, config=f"user {USER} on >{PASSWORD} ~* +@all\n{slow_loading}")


def url_of(port):
    return f"redis://{USER}:{PASSWORD}@{HOST}:{port}/0"


class Faults:
    """Each method takes a duration, and returns once the fault has healed."""

    def __init__(self, server, relay, fleet, random):
        self._server, self._relay, self._fleet, self._random = server, relay, fleet, random
        self._admin = server.client
        by_harm = {
            Harm.DISRUPTS: {
                "partition": self.partition,
                "frozen": self.freeze,
                "reset in mid-reply": self.reset_replies,
                "replies held": self.hold_replies,
                "refused, then empty": self.restart_empty,
                "loading": self.restart_loading,
                "demoted": self.demote,
                "full": self.fill,
                "scripts flushed": self.flush_scripts,
                "connections closed": self.close_connections,
                WRONG_PASSWORD: self.change_password,
                "holder paused": self.pause_holder,
                "exit in a partition": self.exit_in_partition,
                "writer killed in a partition": self.kill_in_partition,
            },
            Harm.EVICTS: {"evicting": self.evict},
            Harm.LOSES_WRITES: {
                "old snapshot": self.restart_from_snapshot,
                "failover": self.fail_over,
                "failback": self.fail_back,
                "writer killed after a failover": self.fail_over_in_commit,
            },
            Harm.ENDS_A_PROCESS: {
                "holder killed": partial(self.kill, Place.LOADER),
                "writer killed at random": partial(self.kill, Place.WRITE),
                "writer killed before its commit": partial(self.kill, Place.BEFORE_COMMIT),
                "writer killed in its commit": partial(self.kill, Place.COMMIT_SENT),
                "writer killed after its commit": partial(self.kill, Place.AFTER_COMMIT),
            },
        }
        self.by_name = {name: (harm, inject) for harm, faults in by_harm.items() for name, inject in faults.items()}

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
        Path(self._server.folder, "dump.rdb").unlink(missing_ok=True)
        time.sleep(seconds)
        self._start()

    def restart_loading(self, seconds):
        self._admin.shutdown(save=True)  # No write comes between this snapshot and the exit.
        self._server.process.wait()
        self._start()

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

    def _signal_at(self, place, number, member):
        member.board.signal.value, member.board.place.value = number, place
        eventually(lambda: not member.board.place.value, 30, f"a worker gets to {place.name}")

    def _kill_at(self, place, member):
        began = time.monotonic()
        self._signal_at(place, signal.SIGKILL, member)
        self._fleet.replace_killed(member, died_after=began)

    def _victim(self):
        return self._random.choice(self._fleet.victims)

    def kill(self, place, seconds):
        self._kill_at(place, self._victim())

    def pause_holder(self, seconds):
        victim = self._victim()
        self._signal_at(Place.LOADER, signal.SIGSTOP, victim)
        time.sleep(PAST_THE_HEARTBEAT)
        os.kill(victim.process.pid, signal.SIGCONT)

    @contextmanager
    def _leaver_in_partition(self, seconds):
        """Gives it once it has invalidations that it could not deliver."""
        leaver = self._fleet.leaver
        eventually(lambda: any(leaver.board.operations), 30, "the leaver has begun")
        with self._relay.partitioned():
            time.sleep(seconds)
            leaver.board.invalidating.value, enough = True, sum(leaver.board.operations) + UNDELIVERED
            eventually(lambda: sum(leaver.board.operations) > enough, 30, "the leaver writes")
            yield leaver

    def kill_in_partition(self, seconds):
        with self._leaver_in_partition(seconds) as leaver:
            self._kill_at(Place.AFTER_COMMIT, leaver)

    def exit_in_partition(self, seconds):
        with self._leaver_in_partition(seconds) as leaver:
            self._fleet.recycle(leaver)

    def restart_from_snapshot(self, seconds):
        self._admin.save()
        time.sleep(seconds)
        self._server.kill()
        self._start()

    @contextmanager
    def _replica_left_behind(self):
        """Gives a promoted replica, which misses every write from now on."""
        # It shares the primary's folder, so that a later restart finds its snapshot.
        arguments = "--dir", self._server.folder, "--key-load-delay", 0, "--replicaof", HOST, self._server.port
        with make_server(*arguments) as replica:
            replicate(self._server)
            replica.client.replicaof("NO", "ONE")
            yield replica

    def _hand_over(self, replica):
        """The replica takes the primary's address, as it would a DNS name or a floating IP."""
        self._server.kill()
        replica.client.config_set("port", self._server.port)
        self._server.process, replica.process = replica.process, self._server.process

    def fail_over(self, seconds):
        with self._replica_left_behind() as replica:
            time.sleep(seconds)
            self._hand_over(replica)

    def fail_over_in_commit(self, seconds):
        """The mark is lost, readers have time to load the old row, and no clear follows the commit."""
        victim, began = self._victim(), time.monotonic()
        with self._replica_left_behind() as replica:
            self._signal_at(Place.BEFORE_COMMIT, signal.SIGSTOP, victim)
            self._fleet.contested.value = eventually(lambda: victim.board.committing.value)
            self._hand_over(replica)
        time.sleep(seconds)

        def has_ended():
            with suppress(ProcessLookupError):  # Repeated, since a slow victim may stop only after the first.
                os.kill(victim.process.pid, signal.SIGCONT)
            return not victim.process.is_alive()

        eventually(has_ended, 30, "the victim commits")
        self._fleet.replace_killed(victim, died_after=began)

    def fail_back(self, seconds):
        """The same process is the primary again, with the data of a replica that was behind."""
        with self._replica_left_behind() as replica:
            time.sleep(seconds)
            with self._admin.client() as admin:  # One connection, which outlasts the change of port.
                admin.config_set("port", free_port())
                admin.client_kill_filter(user=USER)
                admin.replicaof(HOST, replica.port)
                eventually(lambda: admin.info("replication")["master_link_status"] == "up", 30, "it has the copy")
                admin.replicaof("NO", "ONE")
                admin.config_set("port", self._server.port)


def _ticks(seconds, interval):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield
        time.sleep(interval)
