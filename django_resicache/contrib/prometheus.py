"""Prometheus metrics, on the official client. They work in its multiprocess mode too."""

from collections.abc import Callable

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram

from django_resicache._core.events import Event, listen, unlisten
from django_resicache._runtime.process import outbox_state_of, state_of

__all__ = ["install"]

_STATE_EVENTS = {
    "breaker_opened",
    "breaker_closed",
    "journalled",
    "journal_replayed",
    "outbox_saved",
    "outbox_delivered",
}
_DJANGO_PROMETHEUS = {"hit": "get_hits", "miss": "get_misses", "redis_error": "get_fail"}

_installed: dict[CollectorRegistry, Callable[[], None]] = {}


def install(registry: CollectorRegistry = REGISTRY, *, django_prometheus_names: bool = False) -> Callable[[], None]:
    """Start recording, and return a function that ends it. Call it from `AppConfig.ready`.

    A second call with the same registry changes nothing.

    Args:
        registry: Takes the metrics.
        django_prometheus_names: Also feed the `django_cache_get_*` counters of django-prometheus's Redis backend.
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
    # Every process sees the same table.
    gauges |= {
        name: Gauge(f"resicache_{name}", meaning, ["cache"], registry=registry, multiprocess_mode="livemax")
        for name, meaning in (
            ("outbox_depth", "Invalidations that wait in the database."),
            ("outbox_age_seconds", "How long the oldest of them has waited."),
        )
    }
    django_counters = {
        name: Counter(f"django_cache_{name}_total", "As in django-prometheus.", ["backend"], registry=registry)
        for name in ("get", *_DJANGO_PROMETHEUS.values())
        if django_prometheus_names
    }

    # Aliases whose gauges are zero. Any other's are refreshed at every event, since no event marks a sweep's end.
    healthy: set[str] = set()

    def record(event: Event) -> None:
        events.labels(event.alias, event.name).inc(event.count)
        if event.seconds is not None:
            seconds.labels(event.alias, event.name).observe(event.seconds)
        if event.name in _STATE_EVENTS or event.alias not in healthy:
            state = {**state_of(event.alias), **outbox_state_of(event.alias)}
            for name, number in state.items():
                gauges[name].labels(event.alias).set(number)
            if any(state.values()):
                healthy.discard(event.alias)
            else:
                healthy.add(event.alias)
        if django_counters and event.name in _DJANGO_PROMETHEUS:
            django_counters[_DJANGO_PROMETHEUS[event.name]].labels("redis").inc(event.count)
            if event.name != "redis_error":
                django_counters["get"].labels("redis").inc(event.count)

    def uninstall() -> None:
        if _installed.get(registry) is not uninstall:
            return
        del _installed[registry]
        unlisten(record)
        for metric in (events, seconds, *gauges.values(), *django_counters.values()):
            registry.unregister(metric)

    listen(record)
    _installed[registry] = uninstall
    return uninstall
