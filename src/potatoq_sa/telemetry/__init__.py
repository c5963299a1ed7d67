"""OpenTelemetry spans, from `delay()` to each attempt. Metrics and probes are the worker's own."""

from weakref import WeakSet

lazy from opentelemetry.trace import TracerProvider

from potatoq_sa.model.exceptions import ConfigurationError
lazy from potatoq_sa.api.app import Potatoq

__all__ = ["instrument"]

_instrumented: WeakSet[Potatoq] = WeakSet()


def instrument(app: Potatoq, tracer_provider: TracerProvider | None = None) -> None:
    """Trace the app's jobs. Call it where the app is made, so that callers and workers both do."""
    try:
        from potatoq_sa.telemetry.spans import Spans
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            "Tracing needs OpenTelemetry. Run: pip install 'potatoq-sa[opentelemetry]'"
        ) from error
    if app not in _instrumented:
        _instrumented.add(app)
        spans = Spans(tracer_provider)
        app.on_enqueue(spans.send)
        app.around_task(spans.process)
        app.on_process_stop(spans.flush)
