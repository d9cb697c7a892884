"""Gets commands to Redis and replies back, with a bound on every wait. It knows nothing of caching.

Start with `executor.py`, the interface that the layers above use. A command then passes through:

    retrying.py             waits for a server that is restarting
    topologies/             picks the server
    server.py, breaker.py   one server, and whether it is worth trying
    pool.py, async_pool.py  its connections
    replies.py              reads what comes back

`connections.py` builds these from an alias's settings, with `endpoint.py`, `credentials.py` and `sockets.py`.
The rules that they share are in `errors.py` (what an error means), `resending.py` (what may be sent twice) and
`companions.py` (which keys must live together). `tracking.py` hears of changed keys, and `caller_client.py` sends
through a client that the site passed. `checking.py` lets the layers above question each new connection.
`scripts.py`, `globs.py` and `tracebacks.py` are helpers.
`releases.py` has what differs between redis-py's releases.
"""
