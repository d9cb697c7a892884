"""OpenTelemetry metrics, and a span for each load."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from opentelemetry import metrics, trace

from django_resicache import __version__
from django_resicache._core.events import Event, listen, unlisten
from django_resicache._runtime.process import runtimes, state_of

__all__ = ["install"]


def _observe(name: str, options: metrics.CallbackOptions) -> Iterator[metrics.Observation]:
    for alias in {runtime.events.alias for runtime in runtimes()}:
        yield metrics.Observation(state_of(alias)[name], {"cache": alias})


def install(
    meter_provider: metrics.MeterProvider | None = None, tracer_provider: trace.TracerProvider | None = None
) -> Callable[[], None]:
    """Call it once, as from `AppConfig.ready`. It returns a function that stops the recording."""
    meter = metrics.get_meter("django_resicache", __version__, meter_provider)
    tracer = trace.get_tracer("django_resicache", __version__, tracer_provider)
    events = meter.create_counter("resicache.events", "{event}", "Cache events.")
    seconds = meter.create_histogram("resicache.event.duration", "s", "Load times, task queue delays and flush times.")
    for name in ("open_breakers", "journal_depth"):
        meter.create_observable_gauge(f"resicache.{name}", [partial(_observe, name)])

    def record(event: Event) -> None:
        attributes = {"cache": event.alias, "event": event.name}
        events.add(event.count, attributes)
        if event.seconds is not None:
            seconds.record(event.seconds, attributes)
            if event.name == "load":
                began = time.time_ns() - int(event.seconds * 1e9)
                tracer.start_span("resicache load", attributes={"cache": event.alias}, start_time=began).end()

    listen(record)
    return partial(unlisten, record)
