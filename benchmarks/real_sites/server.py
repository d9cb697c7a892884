"""A deployment under gunicorn, and its editor at work."""

import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from django.db import connection

from tests import ROOT
from tests.support.servers import eventually

from . import contenders
from .processes import queries_sent, set_up
from .sites import SITES

WORKERS = 4
FIRST_EDIT_AFTER_S = 0.5
_ARGUMENTS = "REAL_SITE"  # An environment variable.


class Server:
    """`editions` has a byte for each item, which the editor's process raises as it commits."""

    def __init__(self, deployment, contender):
        self.deployment, self._contender = deployment, contender
        self.editing = SITES[deployment.site].editing

    def __enter__(self):
        with ExitStack() as self._stack:
            folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
            self.address, self._editions_path = str(folder / "socket"), folder / "editions"
            self._editions_path.write_bytes(bytes(self.editing.items))
            self.editions = self._stack.enter_context(_shared(self._editions_path))
            arguments = json.dumps([self.deployment.site, self._contender.__name__, *self.deployment.place])
            options = [f"--bind=unix:{self.address}", f"--workers={WORKERS}", "--preload", "--log-level=warning"]
            options += ["--no-control-socket", "--graceful-timeout=0"]
            self._process = self._stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-m", "gunicorn", *options, f"{__name__}:application()"],
                    env=os.environ | {_ARGUMENTS: arguments},
                    cwd=ROOT,
                )
            )
            self._stack.callback(self._process.terminate)
            # The first of each kind is the slowest.
            self._first_edits = self.edit(list(dict.fromkeys(self.editing.mix)), within_s=0, seed="first")
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def wait_until_ready(self):
        self._first_edits.result()
        eventually(lambda: os.path.exists(self.address) or self._process.poll() is not None, 120, "gunicorn listens")

    def edit(self, edits, within_s, seed):
        """Start these edits, spread over this time. The seed chooses their items. Gives a future."""
        return self.deployment.editor.submit(_edit, edits, within_s, seed, self._editions_path)


def _shared(path):
    with path.open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def _edit(edits, within_s, seed, editions_path):
    first_s = time.monotonic() + min(FIRST_EDIT_AFTER_S, within_s)
    with _shared(editions_path) as editions:
        for number, edit in enumerate(edits):
            time.sleep(max(0, first_s + number * within_s / len(edits) - time.monotonic()))
            edit(f"{seed} {number}", editions)


def application():
    """For gunicorn: the site, with a header that says how many queries reached the database."""
    site, contender, *place = json.loads(os.environ[_ARGUMENTS])
    handler = set_up(site, getattr(contenders, contender), *place)

    def counting(environ, start_response):
        def start(status, headers):
            return start_response(status, [*headers, ("Queries", str(queries_sent() - before))])

        before = queries_sent()
        return handler(environ, start)

    connection.close()  # The workers must not share one.
    return counting
