"""Prometheus metrics, on the official client. They work in its multiprocess mode too."""

from collections.abc import Callable

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram

from django_resicache._core.events import Event, listen, unlisten
from django_resicache._runtime.process import state_of

__all__ = ["install"]

_STATE_EVENTS = {"breaker_opened", "breaker_closed", "journalled", "journal_replayed"}
_DJANGO_PROMETHEUS = {"hit": "hits", "miss": "misses", "redis_error": "fail"}

_installed: dict[CollectorRegistry, Callable[[], None]] = {}


def install(registry: CollectorRegistry = REGISTRY, *, django_prometheus_names: bool = False) -> Callable[[], None]:
    """Call it from `AppConfig.ready`; a second call changes nothing. It returns a function that undoes it.

    `django_prometheus_names` also feeds the `django_cache_get_*` counters of django-prometheus's own Redis backend.
    """
    if registry in _installed:
        return _installed[registry]
    events = Counter("resicache_events", "Cache events.", ["cache", "event"], registry=registry)
    seconds = Histogram(
        "resicache_event_seconds",
        "Load times, task queue delays and flush times.",
        ["cache", "event"],
        registry=registry,
    )
    gauges = {
        name: Gauge(f"resicache_{name}", meaning, ["cache"], registry=registry, multiprocess_mode="livesum")
        for name, meaning in (
            ("open_breakers", "Servers that are away."),
            ("journal_depth", "Undelivered invalidations."),
        )
    }
    familiar = {
        name: Counter(
            f"django_cache_get{name and '_'}{name}_total", "As in django-prometheus.", ["backend"], registry=registry
        )
        for name in ("", *_DJANGO_PROMETHEUS.values())
        if django_prometheus_names
    }

    healthy: set[str] = set()  # The others are read again at every event: a sweep ends without one of its own.

    def record(event: Event) -> None:
        events.labels(event.alias, event.name).inc(event.count)
        if event.seconds is not None:
            seconds.labels(event.alias, event.name).observe(event.seconds)
        if event.name in _STATE_EVENTS or event.alias not in healthy:
            state = state_of(event.alias)
            for name, figure in state.items():
                gauges[name].labels(event.alias).set(figure)
            (healthy.discard if any(state.values()) else healthy.add)(event.alias)
        if familiar and event.name in _DJANGO_PROMETHEUS:
            familiar[_DJANGO_PROMETHEUS[event.name]].labels("redis").inc(event.count)
            if event.name != "redis_error":
                familiar[""].labels("redis").inc(event.count)

    def uninstall() -> None:
        if _installed.get(registry) is not uninstall:
            return
        del _installed[registry]
        unlisten(record)
        for metric in (events, seconds, *gauges.values(), *familiar.values()):
            registry.unregister(metric)

    listen(record)
    _installed[registry] = uninstall
    return uninstall
