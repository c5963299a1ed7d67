"""Reading results. However many callers wait, one thread polls for them all with one query."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Collection, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress

from potatoq_sa.model import record
from potatoq_sa.model.exceptions import OperationalError
from potatoq_sa.model.record import Record
from potatoq_sa.model.workflow import Counts
from potatoq_sa.store import records
lazy from potatoq_sa.api.app import Potatoq

_FIRST_PAUSE = 0.0005
_LONGEST_PAUSE = 0.1
_EAGER_RESULTS = 10_000


class Results:
    def __init__(self, app: Potatoq) -> None:
        self._app = app
        self._eager: OrderedDict[str, Record] = OrderedDict()
        self._eager_counts: dict[str, Counts] = {}
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._waiting: dict[Future[Record], str] = {}
        self._newcomer = threading.Event()
        self._polling = False

    def keep(self, id: str, found: Record, counts: Counts | None = None) -> None:
        """Eager mode has no database, so the latest results stay here."""
        self._eager[id] = found
        if counts:
            self._eager_counts[id] = counts
        if len(self._eager) > _EAGER_RESULTS:
            self._eager_counts.pop(self._eager.popitem(last=False)[0], None)

    def counts(self, group: str) -> Counts:
        if self._app.conf.task_always_eager:
            return self._eager_counts.get(group, Counts(0, 0, 0))
        return self._app.database.autocommit(records.counts, group)

    def read(self, id: str) -> Record:
        missing = record.PENDING if self._app.conf.broker else record.UNKNOWN
        return self.read_many([id]).get(id) or Record(missing)

    def read_many(self, ids: Collection[str]) -> dict[str, Record]:
        if self._app.conf.task_always_eager:
            return {id: self._eager[id] for id in ids if id in self._eager}
        return self._app.database.autocommit(records.look_up, ids)

    @contextmanager
    def watch(self, id: str) -> Iterator[Future[Record]]:
        """A future that resolves when the job is ready."""
        if self._pid != os.getpid():  # threads don't survive a fork
            self._reset()
        future: Future[Record] = Future()
        with self._lock:
            self._waiting[future] = id
            self._newcomer.set()
            if not self._polling:
                self._polling = True
                threading.Thread(target=self._poll, name="potatoq-results", daemon=True).start()
        try:
            yield future
        finally:
            with self._lock:
                self._waiting.pop(future, None)

    def _poll(self) -> None:
        pause = _FIRST_PAUSE
        while waiting := self._still_waiting():
            started = time.monotonic()
            try:
                found = self.read_many(set(waiting.values()))
            except OperationalError:
                found = {}  # an outage may end before the callers' patience does
            except Exception as error:
                found = {}
                for future in waiting:
                    with suppress(InvalidStateError):
                        future.set_exception(error)
            for future, id in waiting.items():
                if id in found and found[id].ready:
                    with suppress(InvalidStateError):
                        future.set_result(found[id])
            if all(future.done() for future in waiting):
                continue  # a caller who reads finished results in turn must not wait between them
            # A stream of newcomers must not keep a connection busy.
            time.sleep(min(max(2 * (time.monotonic() - started), _FIRST_PAUSE), 1.0))
            pause = _FIRST_PAUSE if self._newcomer.wait(pause) else min(pause * 1.5, _LONGEST_PAUSE)

    def _still_waiting(self) -> dict[Future[Record], str]:
        with self._lock:
            self._newcomer.clear()
            waiting = {future: id for future, id in self._waiting.items() if not future.done()}
            self._polling = bool(waiting)
            return waiting
