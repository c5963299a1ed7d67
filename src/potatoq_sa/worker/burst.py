"""`--burst`: leave once nothing that this worker could run is ready or running."""

import math
import time
from collections.abc import Callable, Sequence

from sqlalchemy import Connection

from potatoq_sa import transports
from potatoq_sa.model.outcomes import Pause
from potatoq_sa.store import claiming, pauses, workers
from potatoq_sa.worker.consumer import open_receiver, queues_to_serve
from potatoq_sa.worker.streams import Streams
lazy from potatoq_sa.api.app import Potatoq

_IN_TRANSIT = 0.3  # a message on its way to a process shows neither there nor in RabbitMQ's count


class Burst:
    def __init__(
        self, app: Potatoq, queues: Sequence[str], idle: Callable[[], bool], on_done: Callable[[], None]
    ) -> None:
        self._app = app
        self._queues = queues
        self._idle = idle
        self._on_done = on_done
        self._quiet_since = math.inf
        broker = app.conf.broker
        self._receiver = open_receiver(app, transports.connect(broker, app.name)) if broker else None

    def look(self) -> None:
        # Twice, because a job may move from ready to running, or back, between two reads.
        if not all(self._idle() and not self._any_work() for _ in range(2)):
            self._quiet_since = math.inf
            return
        self._quiet_since = min(self._quiet_since, time.monotonic())
        if self._receiver is None or time.monotonic() - self._quiet_since > _IN_TRANSIT:
            self._on_done()

    def _any_work(self) -> bool:
        # The broker first, since jobs move from there to the table.
        return self._any_messages() or self._app.database.autocommit(self._any_rows)

    def _any_messages(self) -> bool:
        if self._receiver is None:
            return False
        paused = self._app.database.autocommit(pauses.in_force, self._app.name)
        queues = queues_to_serve(self._receiver, self._app.tasks.plans(), self._queues)
        return self._receiver.has_backlog([queue for queue in queues if Pause("queue", queue) not in paused])

    def _any_rows(self, connection: Connection) -> bool:
        if workers.any_running(connection, self._app.name, self._queues):
            return True
        survey = claiming.survey(connection, self._app.name)
        streams = Streams(self._app.name, self._app.tasks.plans(), self._queues)
        streams.paused = survey.paused
        streams.learn(survey.heads or ())
        return bool(streams.due()[0])
