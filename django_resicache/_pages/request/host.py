"""A request's host, as `request.get_host()` gives it. That call is slow, so its answers are recalled."""

import sys
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpRequest

from django_resicache._core.memo import Memo

MOST_HOSTS = 256

_DJANGOS_GLOBALS = vars(sys.modules[HttpRequest.__module__])
# By the two headers that Django finds it in: the host, and `ALLOWED_HOSTS` as it was then. Sites edit that list.
_hosts: Memo[tuple[str, str | None], tuple[str, object]] = Memo(MOST_HOSTS)


def host_of(request: Any) -> str:
    """It raises `DisallowedHost` as Django does. A site that finds hosts in its own way is asked each time."""
    sent: Any = dict.get(request.META, "HTTP_HOST"), dict.get(request.META, "HTTP_X_FORWARDED_HOST")
    can_recall = (
        sent[0]
        and getattr(request.get_host, "__globals__", None) is _DJANGOS_GLOBALS
        and getattr(request._get_raw_host, "__globals__", None) is _DJANGOS_GLOBALS
        and not request.META.reads.renders  # The page that is being rendered must see these reads.
    )
    if can_recall and (known := _hosts.get(sent)) and known[1] == settings.ALLOWED_HOSTS:
        return known[0]
    host: str = request.get_host()
    if can_recall and type(allowed := settings.ALLOWED_HOSTS) in (list, tuple):
        _hosts[sent] = host, allowed[:]
    return host


@receiver(setting_changed)
def _forget_hosts(**kwargs: object) -> None:
    _hosts.clear()
