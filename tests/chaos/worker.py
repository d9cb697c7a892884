"""One process of the site: a few callers, on threads or on an event loop."""

import asyncio
import logging
import os
import threading
import time
import traceback
from contextlib import contextmanager

import django
from django.conf import settings
from django.core.cache import caches

from django_resicache._runtime.drivers import arun, run

from .history import Recorder
from .subjects import SUBJECTS
from .workload import Caller

CALLERS = 4


class Board:
    """Memory that a worker shares with the run. It has no locks, which a killed worker would keep."""

    def __init__(self, context, faulty):
        self.faulty = faulty
        self.stop = context.RawValue("b")
        self.signal = context.RawValue("i")  # The worker's next loader sends this to its own process.
        self.operations = context.RawArray("q", CALLERS)
        self.busy_since = context.RawArray("d", CALLERS)

    def obey_signal(self):
        if number := self.signal.value:
            self.signal.value = 0
            os.kill(os.getpid(), number)

    @contextmanager
    def operating(self, caller):
        self.busy_since[caller] = time.monotonic()
        try:
            yield
        except Exception:  # One that no operation expects. The run reports the exit status.
            traceback.print_exc()
            os._exit(1)
        self.busy_since[caller] = 0
        self.operations[caller] += 1


def _call(caller, number, board):
    while not board.stop.value:
        with board.operating(number):
            run(caller.next_operation())


async def _acall(caller, number, board):
    while not board.stop.value:
        with board.operating(number):
            await arun(caller.next_operation())
        await asyncio.sleep(0)  # A call that is answered in the process need not yield to the loop.


async def _acall_all(callers, board):
    await asyncio.gather(*(_acall(caller, number, board) for number, caller in enumerate(callers)))


def work(subject_name, url, options, is_async, seed, board, folder):
    subject = SUBJECTS[subject_name]
    subject.patch()
    settings.configure(CACHES={"default": subject.alias(url, options)}, SECRET_KEY="for tests only")
    django.setup()
    logging.disable()
    recorder, is_async = Recorder(folder), is_async and subject.ours
    callers = [
        Caller(caches.create_connection("default"), subject.ours, board, recorder, f"{seed}.{number}", is_async)
        for number in range(CALLERS)
    ]
    if is_async:
        asyncio.run(_acall_all(callers, board))
        return
    threads = [threading.Thread(target=_call, args=(caller, n, board)) for n, caller in enumerate(callers)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
