"""A TCP relay on loopback that counts round trips and breaks the network on request."""

import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress

from .servers import HOST


class Relay:
    def __init__(self, port):
        self.target = port  # New connections go here; change it as a DNS record or a proxy would.
        self._listener = socket.create_server((HOST, 0), backlog=256)
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}/0"
        self.requests = []  # What clients wrote, one item per write, while `recording`.
        self.recording = False
        self.swallowing = False  # A partition: nothing gets through, and nobody is told.
        self._swallowed = threading.Event()
        self.replies_flow = threading.Event()
        self.replies_flow.set()
        self.reply_held = threading.Event()
        self.delay_seconds = 0  # Added to each piece of a reply.
        self._bytes_per_second = None
        self._reset_after = None
        self._sockets = set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.replies_flow.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop_connections()

    @contextmanager
    def recorded(self):
        self.requests, self.recording = [], True
        try:
            yield self.requests
        finally:
            self.recording = False

    @contextmanager
    def partitioned(self):
        """Gives an event that is set once something has been lost."""
        self._swallowed.clear()
        self.swallowing = True
        try:
            yield self._swallowed
        finally:
            self.drop_connections()  # They have lost bytes.
            self.swallowing = False

    @contextmanager
    def replies_held(self):
        """Commands arrive and run; their replies wait. Gives an event that is set once one does."""
        self.reply_held.clear()
        self.replies_flow.clear()
        try:
            yield self.reply_held
        finally:
            self.replies_flow.set()

    def throttle(self, bytes_per_second):
        """A slow link, in both directions. Call it before clients connect."""
        self._bytes_per_second = bytes_per_second
        # A real link holds little, and a client can't see what waits in the relay's own buffer.
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)

    def reset_next_reply(self, after=1):
        """Let this many bytes of the next reply through, then reset the connection."""
        self._reset_after = after

    def drop_connections(self):
        for sock in list(self._sockets):
            self._drop(sock)

    def _drop(self, sock):
        self._sockets.discard(sock)
        with suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection((HOST, self.target)) as server:
            for sock in (client, server):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets.add(sock)
            replies = threading.Thread(target=self._pump, args=(server, client, self._on_reply), daemon=True)
            replies.start()
            self._pump(client, server, self._on_request)
            replies.join()

    def _pump(self, source, sink, forward):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self._bytes_per_second:
                    time.sleep(len(data) / self._bytes_per_second)
                if self.swallowing:
                    self._swallowed.set()
                else:
                    forward(sink, data)
        self._drop(source)
        self._drop(sink)

    def _on_request(self, server, data):
        if self.recording:
            self.requests.append(data)
        server.sendall(data)

    def _on_reply(self, client, data):
        if self.delay_seconds:
            time.sleep(self.delay_seconds)
        if not self.replies_flow.is_set():
            self.reply_held.set()
            self.replies_flow.wait(30)
        after, self._reset_after = self._reset_after, None
        client.sendall(data[:after])
        if after is not None:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            raise ConnectionResetError
