"""Tasks with every kind of outcome, for a worker that is being watched."""

import logging
import os
import signal
import time
from contextvars import ContextVar

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from potatoq_sa import Potatoq, Snooze
from potatoq_sa.telemetry import instrument
from tests.apps import note, wait_for_gate

app = Potatoq("observed")
request_id = ContextVar("request_id")
app.carry(request_id)


class Notes(SpanExporter):
    def export(self, spans):
        for span in spans:
            note("span", name=span.name)
        return SpanExportResult.SUCCESS


if os.environ.get("TEST_TRACING"):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(Notes(), schedule_delay_millis=600_000))
    instrument(app, provider)


@app.task(name="quick")
def quick():
    note("quick")


@app.task(name="solo", time_limit=60)
def solo():
    time.sleep(0.11)


@app.task(name="failing", autoretry_for=(ValueError,), max_retries=1, retry_backoff=0.01)
async def failing():
    raise ValueError("no\nluck")


@app.task(name="snoozing")
def snoozing():
    raise Snooze(3600)


@app.task(name="crashing")
def crashing():
    os.kill(os.getpid(), signal.SIGKILL)


@app.task(name="gated")
def gated():
    note("start")
    wait_for_gate()


@app.task(name="talking")
def talking(text):
    logging.getLogger("shop").info("Said %s", text, extra={"order": 7, "ratio": float("nan")})
