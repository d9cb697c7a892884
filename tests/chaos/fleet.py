"""The worker processes: starting, replacing, watching and measuring them."""

import multiprocessing
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .board import Board
from .worker import install_site, work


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
    url: str
    is_async: bool
    serial: int


class Fleet:
    """The site's five processes.

    Two veterans are behind the relay, and live through the run. Two victims reach Redis directly, and are killed and
    paused. The leaver is behind the relay, and ends during partitions.
    """

    def __init__(self, plan, relayed_url, direct_url, database, folder):
        # The run has threads, so it must not fork; a fork server still replaces a victim quickly.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([work.__module__, "django_resicache.cache", "django.db.models"])
        self._plan, self._database, self._folder = plan, database, folder
        self.faulty = self._context.RawValue("b")
        self.contested = self._context.RawValue("q")  # A row that readers prefer, or 0.
        self.deaths, self.exits, self.crashes, self.stuck = {}, {}, [], set()
        self._everyone = []
        installer = self._context.Process(target=install_site, args=(plan, direct_url, database))
        installer.start()
        installer.join()
        assert installer.exitcode == 0, "the site's tables could not be made"
        self.members = [self._start(url, is_async) for url in (relayed_url, direct_url) for is_async in (False, True)]
        self.members.append(self._start(relayed_url, is_async=False))

    def _start(self, url, is_async):
        plan, board = self._plan, Board(self._context, self.faulty, self.contested)
        serial = len(self._everyone) + 1
        arguments = plan, url, self._database, is_async, serial, board, self._folder
        member = Member(self._context.Process(target=work, args=arguments, daemon=True), board, url, is_async, serial)
        member.process.start()
        self._everyone.append(member)
        return member

    @property
    def veterans(self):
        return self.members[:2]

    @property
    def victims(self):
        return self.members[2:4]

    @property
    def leaver(self):
        return self.members[4]

    def operations(self):
        return sum(sum(member.board.operations) for member in self._everyone)

    def replace_killed(self, member, died_after):
        member.process.join(self._plan.promises.hang)
        assert member.process.exitcode == -signal.SIGKILL, f"a worker's exit code is {member.process.exitcode}"
        self.deaths[member.serial] = died_after
        self._replace(member)

    def recycle(self, member):
        """Has it finish its calls and exit."""
        member.board.stop.value = True
        member.process.join(self._plan.promises.hang)
        assert member.process.exitcode == 0, f"a worker's exit code is {member.process.exitcode}"
        self.exits[member.serial] = time.monotonic()
        self._replace(member)

    def _replace(self, member):
        self.members[self.members.index(member)] = self._start(member.url, member.is_async)

    def watch(self):
        """Notes crashes, and calls that never end and so leave no event. Gives whether there are none."""
        for process, board, *_ in self.members:
            if process.exitcode and process.pid not in self.crashes:
                self.crashes.append(process.pid)
            overdue = time.monotonic() - self._plan.promises.hang
            self.stuck.update((process.pid, since) for since in board.busy_since if 0 < since < overdue)
        return not (self.crashes or self.stuck)

    def stop(self):
        stopped = time.monotonic()
        for member in self.members:
            member.board.stop.value = True
            self.deaths[member.serial] = stopped
        for member in self.members:
            member.process.join(max(0, stopped + self._plan.promises.hang + 1 - time.monotonic()))
        self.watch()
        for member in self.members:
            member.process.kill()
            member.process.join()
