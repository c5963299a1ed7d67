"""Traces, read back from the OpenTelemetry SDK."""

import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from potatoq_sa import Snooze
from potatoq_sa.telemetry import instrument
from tests.project import working


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def tracer(app, exporter):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrument(app, provider)
    instrument(app, provider)  # a second call must not double the spans
    return provider.get_tracer("shop")


def named(exporter, name):
    return [span for span in exporter.get_finished_spans() if span.name == name]


def test_one_trace_runs_from_the_request_through_every_attempt(app, tracer, exporter):
    endings = [Snooze(0), ConnectionError("down")]

    @app.task(name="mail", queue="mail", autoretry_for=(ConnectionError,), retry_backoff=0.01)
    async def mail():
        if endings:
            raise endings.pop(0)
        tracer.start_span("smtp").end()

    with tracer.start_as_current_span("request") as request:
        result = mail.delay()
    with working(app):
        result.get(timeout=30)

    [send], [smtp] = named(exporter, "send mail"), named(exporter, "smtp")
    snoozed, failed, succeeded = attempts = named(exporter, "process mail")
    assert (send.kind, send.parent.span_id) == (SpanKind.PRODUCER, request.context.span_id)
    assert dict(send.attributes) == {
        "messaging.system": "potatoq",
        "messaging.operation.name": "send",
        "messaging.operation.type": "send",
        "messaging.destination.name": "mail",
        "messaging.message.id": result.id,
        "messaging.potatoq.task": "mail",
    }
    for attempt in attempts:
        assert (attempt.kind, attempt.context.trace_id) == (SpanKind.CONSUMER, request.context.trace_id)
        assert attempt.parent.span_id == attempt.links[0].context.span_id == send.context.span_id
        assert attempt.attributes["messaging.message.id"] == result.id
    assert snoozed.status.status_code is succeeded.status.status_code is StatusCode.UNSET
    assert (failed.status.status_code, failed.attributes["error.type"]) == (
        StatusCode.ERROR,
        "ConnectionError",
    )
    assert succeeded.attributes["messaging.potatoq.retries"] == 1
    assert smtp.parent.span_id == succeeded.context.span_id


def test_a_batch_has_one_send_span(app, tracer, exporter):
    @app.task
    def resize(n): ...

    results = resize.delay_many([(1,), (2,), (3,)])
    with working(app):
        for result in results:
            result.get(timeout=30)

    [send] = named(exporter, "send default")
    assert send.attributes["messaging.batch.message_count"] == 3
    assert [span.parent.span_id for span in named(exporter, "process default")] == [send.context.span_id] * 3


def test_telemetry_that_is_off_loads_no_library():
    code = (
        "import sys, potatoq_sa.telemetry, potatoq_sa.worker.command, potatoq_sa.worker.supervisor;"
        "print({'opentelemetry', 'prometheus_client', 'http.server'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
