"""Some code reads keys, the clock or a service only for itself, as a session backend does. That is no page's input."""

from contextvars import ContextVar

from .scope import Scope, scopes

# Inside `exempt`, how many loads were around that block. Otherwise None.
_loads_outside: ContextVar[int | None] = ContextVar("resicache_exempt", default=None)


class exempt:
    """Keys, the clock and services that the block reads don't count against the loads around it. Its queries do.

    It surrounds every `get_user` and `has_perm`, where `contextmanager` would take several times as long.
    """

    def __enter__(self) -> None:
        self._token = _loads_outside.set(len(scopes.get()))

    def __exit__(self, *exc_info: object) -> None:
        _loads_outside.reset(self._token)


def is_exempt() -> bool:
    return _loads_outside.get() is not None


def counting_scopes() -> list[Scope]:
    """The running loads that a read counts against, the outermost first. Those begun inside `exempt` count."""
    return [scope for scope in scopes.get()[_loads_outside.get() :] if scope.running]


def counted_page() -> Scope | None:
    """The scope of the middleware's page, if a read that is made now counts against it."""
    if not scopes.get():
        return None
    counting = counting_scopes()
    return counting[-1] if counting and counting[-1].is_middleware_page else None
