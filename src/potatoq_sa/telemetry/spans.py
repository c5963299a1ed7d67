"""The spans, named as OpenTelemetry's messaging conventions ask."""

from collections.abc import Iterator

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider

from potatoq_sa.api.hooks import Enqueued
from potatoq_sa.api.request import Request
from potatoq_sa.model.exceptions import Retry, Snooze


class Spans:
    def __init__(self, provider: TracerProvider | None) -> None:
        self._provider = provider
        self._tracer = trace.get_tracer("potatoq_sa", tracer_provider=provider)

    def send(self, call: Enqueued) -> None:
        attributes = _attributes("send", call.queue, call.task)
        if len(call.ids) == 1:
            attributes["messaging.message.id"] = call.ids[0]
        else:
            attributes["messaging.batch.message_count"] = len(call.ids)
        name = f"send {call.queue}".rstrip()  # a job sent by name may have no queue yet
        with self._tracer.start_as_current_span(name, kind=SpanKind.PRODUCER, attributes=attributes):
            propagate.inject(call.headers)

    def process(self, job: Request) -> Iterator[None]:
        attributes = _attributes("process", job.queue, job.task)
        attributes |= {"messaging.message.id": str(job.id), "messaging.potatoq.retries": job.retries}
        origin = propagate.extract(job.headers)
        sender = trace.get_current_span(origin).get_span_context()
        token = context.attach(origin)
        try:
            with self._tracer.start_as_current_span(
                f"process {job.queue}",
                kind=SpanKind.CONSUMER,
                attributes=attributes,
                links=[Link(sender)] if sender.is_valid else [],
                record_exception=False,
                set_status_on_exception=False,
            ) as span:
                try:
                    yield
                except Snooze:
                    span.add_event("snoozed")
                    raise
                except BaseException as error:
                    _mark_failed(span, (error.exc or error) if isinstance(error, Retry) else error)
                    raise
        finally:
            context.detach(token)

    def flush(self) -> None:
        """A worker's processes skip `atexit`, where the SDK would export its last batch."""
        if flush := getattr(self._provider or trace.get_tracer_provider(), "force_flush", None):
            flush()


def _attributes(operation: str, queue: str | None, task: str | None) -> dict[str, str | int]:
    attributes = {
        "messaging.system": "potatoq",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "messaging.potatoq.task": task,
    }
    return {name: value for name, value in attributes.items() if value}


def _mark_failed(span: Span, error: BaseException) -> None:
    kind = type(error)
    span.set_attribute("error.type", f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins."))
    span.set_status(StatusCode.ERROR, kind.__name__)
    span.record_exception(error)
