"""What /metrics says, in Prometheus's format."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from potatoq_sa.model.exceptions import PotatoqError
from potatoq_sa.model.views import QueueView
from potatoq_sa.worker.meters import BUCKETS, add_up
lazy from potatoq_sa.api.app import Potatoq
lazy from potatoq_sa.worker.supervisor import Supervisor

log = logging.getLogger("potatoq_sa")

_FRESH_SECONDS = 1.0
_PATIENCE = 3.0


class Metrics(Collector):
    def __init__(self, app: Potatoq, supervisor: Supervisor) -> None:
        self._app = app
        self._supervisor = supervisor
        self._reading = threading.Lock()
        self._queues: Sequence[QueueView] | None = None
        self._read_at = float("-inf")
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_attempts()
        yield from self._of_queues()
        supervisor = self._supervisor
        yield self._gauge(
            "potatoq_worker_slots", "Jobs it can run at once.", supervisor.keeper.identity.slots
        )
        yield self._gauge("potatoq_worker_running_jobs", "Jobs it is running.", supervisor.running)

    def _gauge(self, name: str, meaning: str, value: float) -> Metric:
        gauge = GaugeMetricFamily(name, meaning, labels=["app"])
        gauge.add_metric([self._app.name], value)
        return gauge

    def _of_attempts(self) -> Iterator[Metric]:
        labels = ["app", "task"]
        outcomes = CounterMetricFamily(
            "potatoq_attempts", "Attempts by outcome.", labels=[*labels, "outcome"]
        )
        durations = HistogramMetricFamily("potatoq_attempt_duration_seconds", "Time run.", labels=labels)
        for task, reading in add_up(self._supervisor.meters).items():
            for outcome, count in reading.outcomes.items():
                outcomes.add_metric([self._app.name, task, outcome], count)
            buckets = zip(map(floatToGoString, BUCKETS), accumulate(reading.buckets), strict=True)
            durations.add_metric([self._app.name, task], list(buckets), reading.seconds)
        yield from (outcomes, durations)

    def _of_queues(self) -> Iterator[Metric]:
        queues = self._current_queues()
        yield self._gauge("potatoq_database_up", "1 if the queues could be read.", queues is not None)
        labels = ["app", "queue"]
        depth = GaugeMetricFamily("potatoq_queue_jobs", "Jobs by state.", labels=[*labels, "state"])
        lag = GaugeMetricFamily("potatoq_queue_lag_seconds", "Wait of the oldest due job.", labels=labels)
        paused = GaugeMetricFamily("potatoq_queue_paused", "1 if it is paused.", labels=labels)
        for queue in queues or ():
            lag.add_metric([self._app.name, queue.name], queue.lag)
            paused.add_metric([self._app.name, queue.name], queue.paused)
            depth.add_metric([self._app.name, queue.name, "running"], queue.running)
            for state, count in {
                "ready": queue.ready,
                "scheduled": queue.scheduled,
                "dead": queue.dead,
            }.items():
                depth.add_metric([self._app.name, queue.name, state], count.value)
        yield from (depth, lag, paused)

    def _current_queues(self) -> Sequence[QueueView] | None:
        """One query at a time, on its own thread: scrapes must neither hang nor starve the heartbeat."""
        if self._reading.acquire(blocking=False):
            threading.Thread(target=self._read_queues, name="potatoq metrics", daemon=True).start()
        if not self._reading.acquire(timeout=_PATIENCE):
            return None
        self._reading.release()
        return self._queues

    def _read_queues(self) -> None:
        try:
            if time.monotonic() - self._read_at > _FRESH_SECONDS:
                self._queues = None
                self._queues = self._app.jobs.queues()
                self._read_at = time.monotonic()
        except PotatoqError as error:
            log.debug("The queues could not be read for /metrics: %s", error)
        finally:
            self._reading.release()
