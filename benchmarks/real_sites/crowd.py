"""Visitors who each send their next request when the last is answered.

It is one thread on bare sockets, since it shares the machine with the site.
"""

import re
import selectors
import socket
import time
from dataclasses import dataclass, field

VISITORS = 4
PATIENCE_S = 60

_QUERIES = re.compile(rb"\r\nQueries: (\d+)")
_HITS = (b"\r\nCache-Status: resicache; hit", b"\r\nX-Wagtail-Cache: hit")


@dataclass
class Result:
    seconds: float = 0
    waits_s: list[float] = field(default_factory=list)  # One for each request.
    queries: int = 0
    hits: int = 0
    stale: int = 0

    @property
    def requests(self):
        return len(self.waits_s)

    @property
    def per_second(self):
        return self.requests / self.seconds


def visit(server, requests, result, seconds=float("inf")):
    """Send these requests, until they or the time run out, and add to the result."""

    def send_next():
        if time.monotonic() < began_s + seconds and (request := next(requests, None)):
            # Copied first, so a response is held only to what was committed before its request began.
            editions, sent_s = server.editions[:], time.monotonic()
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(server.address)
            connection.sendall(request)
            selector.register(connection, selectors.EVENT_READ, (editions, sent_s, []))

    def judge(editions, sent_s, pieces):
        result.waits_s.append(time.monotonic() - sent_s)
        head, _, page = b"".join(pieces).partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        result.queries += int(_QUERIES.search(head)[1])
        result.hits += any(sign in head for sign in _HITS)
        result.stale += server.editing.is_stale(page, editions)

    requests, began_s = iter(requests), time.monotonic()
    with selectors.DefaultSelector() as selector:
        for _ in range(VISITORS):
            send_next()
        while selector.get_map():
            ready = selector.select(PATIENCE_S)
            assert ready, "The site has stopped answering."
            for key, _ in ready:
                if piece := key.fileobj.recv(1 << 18):
                    key.data[-1].append(piece)
                else:  # A sync worker closes the connection after each response.
                    selector.unregister(key.fileobj)
                    key.fileobj.close()
                    judge(*key.data)
                    send_next()
    result.seconds += time.monotonic() - began_s
    return result
