"""Makes `save()` leave a write-behind field alone unless the user has assigned it.

Otherwise it would write back what the instance showed: counting pending changes twice, or undoing a flush.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from django.db.models import F
from django.db.models.signals import post_save


def _assigned(instance: Any) -> frozenset[str]:
    return getattr(instance._state, "resicache_assigned", frozenset())


def _mark(instance: Any, names: Iterable[str]) -> None:
    instance._state.resicache_assigned = frozenset(names)


class _Noting:
    """Around a field's own descriptor."""

    def __init__(self, attname: str, inner: Any) -> None:
        self._attname, self._inner = attname, inner

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self._inner.__get__(instance, owner)

    def __set__(self, instance: Any, value: Any) -> None:
        if not instance._state.adding:  # `from_db` clears that only after it has set the fields.
            _mark(instance, _assigned(instance) | {self._attname})
        if hasattr(self._inner, "__set__"):
            self._inner.__set__(instance, value)
        else:
            vars(instance)[self._attname] = value

    def __delete__(self, instance: Any) -> None:
        _mark(instance, _assigned(instance) - {self._attname})
        del vars(instance)[self._attname]


def guard(field: Any) -> None:
    model = field.model
    if isinstance(vars(model).get(field.attname), _Noting):
        return
    setattr(model, field.attname, _Noting(field.attname, vars(model)[field.attname]))
    pre_save = field.pre_save

    def keep_unless_assigned(instance: Any, add: bool) -> Any:
        value = pre_save(instance, add)
        return value if add or instance._state.adding or field.attname in _assigned(instance) else F(field.attname)

    field.pre_save = keep_unless_assigned
    if not hasattr(model, "_resicache_guarded"):
        model._resicache_guarded = True
        model.clean_fields = _cleaning(model.clean_fields)
        model.refresh_from_db = _refreshing(model.refresh_from_db)
        post_save.connect(_saved, dispatch_uid="resicache")


def _cleaning(clean_fields: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(clean_fields)
    def method(instance: Any, *args: Any, **kwargs: Any) -> None:
        before = _assigned(instance)
        try:
            clean_fields(instance, *args, **kwargs)  # It assigns every field its own value.
        finally:
            _mark(instance, before)

    return method


def _refreshing(refresh_from_db: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(refresh_from_db)
    def method(instance: Any, *args: Any, **kwargs: Any) -> None:
        before = _assigned(instance)
        _mark(instance, ())
        try:
            refresh_from_db(instance, *args, **kwargs)
        finally:
            _mark(instance, before - _assigned(instance))

    return method


def _saved(instance: Any, update_fields: frozenset[str] | None, **kwargs: Any) -> None:
    if assigned := _assigned(instance):
        _mark(instance, assigned - update_fields if update_fields else ())
