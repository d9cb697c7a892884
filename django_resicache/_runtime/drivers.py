"""The two drivers. They perform effects and hold no policy."""

from collections.abc import Callable
from typing import Any, TypeVar

from redis.exceptions import RedisError

from django_resicache._core.steps import Steps
from django_resicache._redis.tracebacks import without_frames_of

T = TypeVar("T")


def run(steps: Steps[T]) -> T:
    resume: Callable[[Any], Any] = steps.send
    reply = stop = None
    try:
        while True:
            effect = resume(reply)
            try:
                resume, reply = steps.send, effect.run()
            except BaseException as error:  # Not only Exception: an interrupted caller must give its lease up.
                resume, reply = steps.throw, error
                stop = error if isinstance(error, StopIteration) else stop
    except StopIteration as end:
        result: T = end.value
        return result
    except RedisError as error:
        raise without_frames_of("django_resicache", error)  # noqa: B904 - it is the same error
    except RuntimeError as error:
        if stop is None or error.__cause__ is not stop:
            raise
    finally:
        del reply  # An error's traceback holds this frame.
    raise stop  # The loader's own, which Python turned into a RuntimeError on its way through a generator.


async def arun(steps: Steps[T]) -> T:
    resume: Callable[[Any], Any] = steps.send
    reply = None
    try:
        while True:
            effect = resume(reply)
            try:
                resume, reply = steps.send, await effect.arun()
            except BaseException as error:
                # A frame of `sync_to_async` holds the future that holds a sync loader's error.
                resume, reply = steps.throw, without_frames_of("asgiref", error)
    except StopIteration as end:
        result: T = end.value
        return result
    except RedisError as error:
        raise without_frames_of("django_resicache", error)  # noqa: B904 - it is the same error
    finally:
        del reply
