"""What the cache keeps in Redis, and the commands that change it. Start with `names.py`, which lists the keys.

    entries.py   values: reading, writing and deleting them
    leases.py    the right to load a value and store it
    tags.py      tokens that invalidate many entries at once
    early.py     the steps of "async" early expiration
    scanning.py  finding and deleting keys by pattern
    stats.py     the counters of all processes
    lua/         one atomic transition a file, each opening with its keys, arguments and reply

The functions take an Executor and return steps, so they serve sync and async callers alike.
"""
