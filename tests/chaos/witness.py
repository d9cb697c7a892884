"""Watches the tables from outside the site, to see the commits of writers that were killed before they could tell."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import psycopg

from .history import Kind, Recorder
from .stalls import noting_stalls

INTERVAL_S = 0.02
LONGEST_WRITE_S = 15


def _watch(settings, recorder, stop):
    names = {"host": "HOST", "port": "PORT", "dbname": "NAME", "user": "USER", "password": "PASSWORD"}
    with psycopg.connect(autocommit=True, **{name: settings[key] for name, key in names.items()}) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE tablename LIKE 'chaos%'")
        sql = " UNION ALL ".join(f"SELECT id, version FROM {table} WHERE version > %(since)s" for (table,) in tables)
        known = set()
        while not stop.wait(INTERVAL_S):
            began = time.monotonic()
            found = set(connection.execute(sql, {"since": began - LONGEST_WRITE_S}).fetchall())
            for row, version in found - known:
                recorder.record(Kind.COMMITTED, row, began, time.monotonic(), version=version)
            known = found


@contextmanager
def witnessing(settings, folder):
    stop, recorder = Event(), Recorder(folder, process=0)
    with ThreadPoolExecutor(1) as pool, noting_stalls(recorder):  # The relay runs in this process.
        watching = pool.submit(_watch, settings, recorder, stop)
        try:
            yield
        finally:
            stop.set()
        watching.result()
