"""A connection on which one server announces every change under the alias's prefix.

It uses RESP3 pushes, which need no pub/sub rights, and broadcast mode, which asks nothing of the connections that read.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

from redis.connection import DefaultParser
from redis.exceptions import RedisError, ResponseError

from django_resicache._core.steps import Signal, new_signal

from .endpoint import Endpoint
from .topologies.replicas import is_unready

PINGS_PER_BOUND = 4


class _PassingPushes(DefaultParser):  # type: ignore[valid-type,misc]
    def handle_push_response(self, response: Any, **kwargs: Any) -> Any:
        return response


class Tracking:
    """It never reconnects: what was announced meanwhile is lost, and so is everything that relied on it."""

    def __init__(
        self,
        endpoint: Endpoint,
        prefix: bytes,
        max_silence_s: float,
        *,
        changed: Callable[[list[bytes] | None], None],
        wanted: Callable[[], bool],
        ended: Callable[["Tracking", RedisError | None], None],
    ) -> None:
        """The callbacks run on the connection's own thread.

        `changed` gets the keys that changed, or None for all of them. `wanted` is asked before each PING whether to
        go on. `ended` is called once, with the error if there was one.
        """
        self._endpoint, self._prefix, self._max_silence = endpoint, prefix, max_silence_s
        self._changed, self._wanted, self._ended = changed, wanted, ended
        # Readers compare this with the clock themselves, so the bound holds even if the thread is stuck.
        self.trusted_until = 0.0
        self.ended_at: float | None = None
        self.was_trusted = False
        self.refused = False  # The server has no tracking or RESP3, or this user may not have them.
        self.started: Signal[None] = new_signal()
        self._thread = threading.Thread(target=self._run, name="resicache-tracking", daemon=True)

    def start(self) -> None:
        try:
            self._thread.start()
        except RuntimeError:  # The process is ending, or has no thread to spare. Calls do without the tier.
            self.ended_at = time.monotonic()
            self._announce_start()

    def _run(self) -> None:
        # No health check: its own PING would read, and drop, announcements.
        connection = self._endpoint.connection(
            self._max_silence, protocol=3, parser_class=_PassingPushes, health_check_interval=0
        )
        failure = None
        try:
            connection.send_command(
                "CLIENT", "TRACKING", "ON", "BCAST", *(("PREFIX", self._prefix) * bool(self._prefix))
            )
            connection.read_response()
            while self._wanted():
                self._listen(connection)
        except RedisError as error:
            failure = error
            self.refused = isinstance(error, ResponseError) and not is_unready(error)
        finally:
            self.trusted_until, self.ended_at = 0.0, time.monotonic()
            connection.disconnect()
            self._ended(self, failure)
            self._announce_start()

    def _listen(self, connection: Any) -> None:
        asked = time.monotonic()
        connection.send_command("PING")
        while isinstance(message := connection.read_response(push_request=True), list):
            self._hear(message)
        self.was_trusted = True
        # Whatever changed before the PING was sent has been announced by now.
        self.trusted_until = asked + self._max_silence
        self._announce_start()
        next_ping = asked + self._max_silence / PINGS_PER_BOUND
        while (left := next_ping - time.monotonic()) > 0 and connection.can_read(left):
            self._hear(connection.read_response(push_request=True))

    def _hear(self, message: list[Any]) -> None:
        if message[0] == b"invalidate":
            self._changed(message[1])

    def _announce_start(self) -> None:
        if not self.started.done():
            self.started.set_result(None)
