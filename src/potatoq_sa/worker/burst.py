"""`--burst`: leave once nothing that this worker could run is ready or running."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from potatoq_sa.store import claiming, workers
from potatoq_sa.worker.streams import Streams

if TYPE_CHECKING:
    from potatoq_sa.api.app import Potatoq


class Burst:
    def __init__(
        self, app: "Potatoq", queues: Sequence[str], idle: Callable[[], bool], on_done: Callable[[], None]
    ) -> None:
        self._app = app
        self._queues = queues
        self._idle = idle
        self._on_done = on_done

    def look(self) -> None:
        # Twice, because a job may move from ready to running, or back, between two reads.
        if all(self._idle() and not self._app.database.autocommit(self._any_work) for _ in range(2)):
            self._on_done()

    def _any_work(self, connection: Connection) -> bool:
        if workers.any_running(connection, self._app.name, self._queues):
            return True
        survey = claiming.survey(connection, self._app.name)
        streams = Streams(self._app.name, self._app.tasks.plans(), self._queues)
        streams.paused = survey.paused
        streams.learn(survey.heads or ())
        return bool(streams.due()[0])
