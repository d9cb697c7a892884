"""Words for what ends a page before its timeout."""

from collections.abc import Callable
from dataclasses import dataclass

from django_resicache._functions.decorator import PREFIX as FUNCTION_PREFIX
from django_resicache._pages.http.status import Life
from django_resicache._pages.inputs import clock

from .inspection import text_of


@dataclass(frozen=True, slots=True)
class ShortLife:
    seconds: float
    text: str  # Such as "reads the clock, at `shop/views.py:12`".


def describe(life: Life, masked: Callable[[str], str]) -> ShortLife:
    return ShortLife(round(life.seconds, 1), masked(_text(life)))


def _text(life: Life) -> str:
    if isinstance(life.cause, bytes):
        key = text_of(life.cause)
        if function := key.partition(FUNCTION_PREFIX)[2]:
            return f"uses a result of `{function.rpartition(':')[0]}`, which expires then"
        return f"uses the key `{key}`, which expires then"
    if life.cause == clock.CAUSE:
        return f"reads the clock, at `{life.line}`" if life.line else "reads the clock"
    return f"is limited by {life.cause}"
