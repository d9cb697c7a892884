"""OpenTelemetry metrics, and a span for each load."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from opentelemetry import metrics, trace

from django_resicache import __version__
from django_resicache._core.events import Event, listen, unlisten
from django_resicache._runtime.process import outbox_state_of, runtimes, state_of

__all__ = ["install"]

_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)  # The SDK's own suit milliseconds.

_installed: dict[tuple[object, object], Callable[[], None]] = {}


def _observe(name: str, options: metrics.CallbackOptions) -> Iterator[metrics.Observation]:
    for alias in {runtime.events.alias for runtime in runtimes()}:
        state = {**state_of(alias), **outbox_state_of(alias)}
        yield metrics.Observation(state[name], {"cache": alias})


def install(
    meter_provider: metrics.MeterProvider | None = None, tracer_provider: trace.TracerProvider | None = None
) -> Callable[[], None]:
    """Start recording, and return a function that ends it. Call it from `AppConfig.ready`.

    A second call with the same providers changes nothing.

    Args:
        meter_provider: Takes the metrics. By default, OpenTelemetry's global one.
        tracer_provider: Takes a span for each load. By default, OpenTelemetry's global one.
    """
    providers = meter_provider, tracer_provider
    if providers in _installed:
        return _installed[providers]
    meter = metrics.get_meter("django_resicache", __version__, meter_provider)
    tracer = trace.get_tracer("django_resicache", __version__, tracer_provider)
    events = meter.create_counter("resicache.events", "{event}", "Cache events.")
    seconds = meter.create_histogram(
        "resicache.event.duration",
        unit="s",
        description="Load times, task queue delays and flush times.",
        explicit_bucket_boundaries_advisory=_BUCKETS_S,
    )
    for name in ("open_breakers", "journal_depth", "outbox_depth", "outbox_age_seconds"):
        meter.create_observable_gauge(f"resicache.{name}", [partial(_observe, name)])

    def record(event: Event) -> None:
        attributes = {"cache": event.alias, "event": event.name}
        events.add(event.count, attributes)
        if event.seconds is not None:
            seconds.record(event.seconds, attributes)
            if event.name == "load":
                began_ns = time.time_ns() - int(event.seconds * 1e9)
                tracer.start_span("resicache load", attributes={"cache": event.alias}, start_time=began_ns).end()

    def uninstall() -> None:
        unlisten(record)
        if _installed.get(providers) is uninstall:
            del _installed[providers]

    listen(record)
    _installed[providers] = uninstall
    return uninstall
