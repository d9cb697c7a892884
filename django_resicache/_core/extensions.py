"""The places where `_integrations/` tells the rest of the code about other packages.

Each is filled while `django_resicache` is imported, and only read afterwards. Each may be empty.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .load.reasons import Reason

# Requests.

reporting_modules: list[str] = []
"""How the names of modules begin that read a request only to report on it. Outside a render, their reads are free."""

access_checks: set[tuple[str, str]] = set()
"""The functions, as (module, name), that decide who may see a view. `shared=True` leaves out their reads."""

identity_properties: list[str] = []
"""The properties that tell who is asking, on an object that wraps Django's request."""

negotiated_attributes: list[str] = []
"""The attributes that choose the response's format, on such a wrapper. Their values are part of a page's key."""

request_bookkeeping: list[str] = []
"""The private attributes in which a package keeps what follows from the URL, the visitor and the database.

Each is a glob for what follows the underscore. They are not compared, and a page is not refused for setting one.
"""

field_wrappers: dict[tuple[str, str], Callable[[Any], object]] = {}
"""By the (module, name) of a class that wraps a field's data: what gives that data, without changing it."""

# Pages and fragments.

on_pages_start: list[Callable[[], None]] = []
"""These are called when pages or fragments are first used, once the apps are ready. They may be called again."""

self_caching_views: set[tuple[str, str]] = set()
"""The views, as (module, name), that have a page cache of their own. The middleware leaves them alone."""

fragment_obstacles: list[Callable[[Any], Reason | None]] = []
"""Each is given a fragment's request, or None. It gives a reason if the fragment must pass the cache by."""

hole_fillers: dict[str, Callable[[Any, dict[str, Any], str | None], str]] = {}
"""By the kind of hole: what makes its HTML from the request, the values that were stored with it, and its language."""

# Holes. One is made only if every caller between it and the response passes its text on, and keeps no copy.

passing_modules: set[str] = set()
"""The modules in which every function passes a template's text on."""

passing_functions: set[tuple[str, str]] = set()
"""Single functions that do so, as (module, name)."""

passing_nodes: set[str] = set()
"""The names of the template nodes that do so. The node's `render` must be in one of the two sets above as well."""

# What a view does besides answering.

task_signals: list[str] = []
"""The dotted paths of signals that are sent when a task is queued or run. The middleware stores no such page."""

# Re-checks.


class WatchedColumns(NamedTuple):
    """A few columns of one model that are often written, and that pages select but seldom show."""

    app: str  # As in `INSTALLED_APPS`.
    model: str  # Its label. Its subclasses are watched too.
    attributes: frozenset[str]  # For a foreign key, the one that ends in `_id`.
    field_classes: frozenset[tuple[str, str]] = frozenset()  # As (module, name). Each such field is watched too.
    # The `__get__` and `__set__` of the package's descriptors, which touch only the item of their own `field`.
    getters: frozenset[tuple[str, str]] = frozenset()
    setters: frozenset[tuple[str, str]] = frozenset()
    # The functions, as (module, name), that ask only whether such a value is zero.
    zero_tests: frozenset[tuple[str, str]] = frozenset()
    # Those that only copy the values into a new instance of the model or of a subclass.
    copiers: frozenset[tuple[str, str]] = frozenset()


watched_columns: list[WatchedColumns] = []
"""A re-check ignores a change to one of these columns, unless the render read it."""

# Tenants.


class TenantVariable(NamedTuple):
    """Where one module of a package keeps the current tenant."""

    attribute: str  # The module's name for its local or context variable.
    tenant: Callable[[Any], object]  # Takes the module. Gives rows or plain values, which may be in lists and dicts.


tenant_variables: dict[str, TenantVariable] = {}
"""By the module's name. What a load read with one tenant is served to no other."""

service_calls: list[tuple[str, str, str]] = []
"""The methods, as (module, class, name), by which a client asks a service unseen by the standard library."""

exempt_modules: list[str] = []
"""Modules and packages, each with a dot at its end, whose sockets and threads bring a page no data."""

# Databases.

search_path_readers: list[Callable[[Any], tuple[str, ...] | None]] = []
"""Each gives the search path that a connection's backend sets before every query, or None for another backend."""

missing_outbox_advice: list[str] = []
"""Sentences that the doctor adds when a database has no outbox table."""

on_tracking_start: list[Callable[[], None]] = []
"""These are called once the apps are ready, if an alias has `TRACK`, and again when a test changes the settings."""

on_ready: list[Callable[[], None]] = []
"""These are called once the apps are ready, whatever the options."""
