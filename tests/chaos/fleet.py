"""The worker processes: starting, replacing, watching and measuring them."""

import multiprocessing
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .worker import Board, work


class Usage(NamedTuple):
    megabytes: float
    threads: int
    sockets: int


def usage_of(pid):
    """None where there is no /proc."""
    folder = Path(f"/proc/{pid}")
    with suppress(OSError, KeyError):
        status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
        sockets = 0
        for descriptor in (folder / "fd").iterdir():
            with suppress(OSError):
                sockets += os.readlink(descriptor).startswith("socket:")
        return Usage(int(status["VmRSS"].split()[0]) / 1024, int(status["Threads"]), sockets)
    return None


class Member(NamedTuple):
    process: multiprocessing.Process
    board: Board
    is_async: bool


class Fleet:
    """Two veterans behind the relay, which live through the run, and two victims that reach Redis directly."""

    def __init__(self, plan, relayed_url, direct_url, folder):
        # The run has threads, so it must not fork; a fork server still replaces a victim quickly.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([work.__module__, "django_resicache.cache"])
        self._plan, self._direct_url, self._folder = plan, direct_url, folder
        self.faulty = self._context.RawValue("b")
        self.deaths, self.crashes, self.stuck = {}, [], set()
        self._everyone = []
        self.veterans = [self._start(relayed_url, is_async) for is_async in (False, True)]
        self.victims = [self._start(direct_url, is_async) for is_async in (False, True)]

    def _start(self, url, is_async):
        plan, board = self._plan, Board(self._context, self.faulty)
        seed = f"{plan.seed}.{len(self._everyone)}"
        arguments = plan.subject, url, plan.options, is_async, seed, board, self._folder
        member = Member(self._context.Process(target=work, args=arguments, daemon=True), board, is_async)
        member.process.start()
        self._everyone.append(member)
        return member

    @property
    def members(self):
        return self.veterans + self.victims

    def operations(self):
        return sum(sum(member.board.operations) for member in self._everyone)

    def replace(self, victim, died_after):
        victim.process.kill()
        victim.process.join()
        self.deaths[victim.process.pid] = died_after
        self.victims[self.victims.index(victim)] = self._start(self._direct_url, victim.is_async)

    def watch(self):
        """Notes crashes, and calls that never end and so leave no event. Gives whether there are none."""
        for process, board, _ in self.members:
            if process.exitcode and process.pid not in self.crashes:
                self.crashes.append(process.pid)
            overdue = time.monotonic() - self._plan.promises.hang
            self.stuck.update((process.pid, since) for since in board.busy_since if 0 < since < overdue)
        return not (self.crashes or self.stuck)

    def stop(self):
        stopped = time.monotonic()
        for member in self.members:
            member.board.stop.value = True
            self.deaths[member.process.pid] = stopped
        for member in self.members:
            member.process.join(max(0, stopped + self._plan.promises.hang + 1 - time.monotonic()))
        self.watch()
        for member in self.members:
            member.process.kill()
            member.process.join()
