"""Which errors count as the causes of a connection's error."""

import pytest
import redis

from django_resicache._redis.pool import _is_still_open
from django_resicache._redis.tracebacks import causes


class Breaking:
    """A connection whose socket fails."""

    def can_read(self):
        raise OSError("closed")


def test_an_error_that_a_pool_was_handling_is_a_cause():
    with pytest.raises(OSError, match="closed") as caught:
        _is_still_open(Breaking())
    handled = caught.value.with_traceback(caught.tb.tb_next)  # As if the pool's own frame had caught it.
    error = redis.ConnectionError()
    error.__context__ = handled
    assert list(causes(error)) == [error, handled]
    handled.with_traceback(caught.tb)  # As if the site had.
    assert list(causes(error)) == [error]
