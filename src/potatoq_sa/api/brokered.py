"""The destination when there is a broker. It carries the jobs that need no row, and news of the others."""

import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from potatoq_sa import transports
from potatoq_sa.model import message
from potatoq_sa.model.exceptions import NotRegistered, OperationalError
from potatoq_sa.model.job import NewJob, Route, State, Stream
from potatoq_sa.store import adopting, cancelling, inserting
from potatoq_sa.store.database import Database
lazy from potatoq_sa.api.app import Potatoq

log = logging.getLogger("potatoq_sa")

_REST = 10.0  # after a failure, so that callers don't each wait for a timeout
_NEWS_INTERVAL = 0.005


class Brokered:
    only_stores = True
    _announcing: bool

    def __init__(self, app: Potatoq) -> None:
        self._app = app
        self._outbox: bool = app.conf.outbox
        self._transport = transports.connect(app.conf.broker, app.name)
        self._resting_until = 0.0
        self._reset_news()

    def outbox(self) -> Database | None:
        return self._app.database if self._outbox else None

    def send(self, jobs: Sequence[NewJob]) -> None:
        if self._outbox and self._resting:
            return inserting.send(self._app.database, jobs)
        stored: list[NewJob] = []
        carried: defaultdict[str, list[tuple[NewJob, bytes]]] = defaultdict(list)
        for job in jobs:
            if (body := message.carrying(job)) and not self._is_transactional(job.stream.task):
                carried[job.stream.queue].append((job, body))
            else:
                stored.append(job)
        for queue, pairs in carried.items():
            if not self._publish(queue, [body for _, body in pairs]):
                # The broker may have them after all. Intake drops a row whose id is taken.
                stored += [replace(job, stream=job.stream._replace(route=Route.INTAKE)) for job, _ in pairs]
        return inserting.send(self._app.database, stored) if stored else None

    def announce(self, jobs: Sequence[NewJob]) -> None:
        """Workers serve the table in any case, so news that is lost costs one poll interval at most."""
        if self._pid != os.getpid():  # threads don't survive a fork
            self._reset_news()
        ready = {job.stream for job in jobs if job.state is State.READY and not job.run_at}
        with self._news_lock:
            self._news.update(stream for stream in ready if stream.app == self._app.name)
            if self._news and not (self._announcing or self._resting):
                with suppress(RuntimeError):  # the interpreter is shutting down
                    threading.Thread(target=self._spread_news, name="potatoq-announce", daemon=True).start()
                    self._announcing = True

    def revoke_unseen(self, job_id: str, terminate: bool = False) -> bool:
        """Revoke a job that may be in the broker. False if it has finished, as far as the store can tell."""
        database = self._app.database
        marked = database.transaction(adopting.revoke_unseen, self._app.name, job_id, terminate)
        # A worker may have given it a row since the caller looked.
        return database.transaction(cancelling.revoke, job_id, terminate) > 0 or marked

    def close(self) -> None:
        self._transport.close()

    @property
    def _resting(self) -> bool:
        return time.monotonic() < self._resting_until

    def _is_transactional(self, task: str) -> bool:
        try:
            return self._app.tasks.plan(task).options.transactional
        except NotRegistered:
            return False

    def _publish(self, queue: str, bodies: Sequence[bytes]) -> bool:
        if self._resting:
            return False
        if self._resting_until:  # one caller finds out whether it is back, and the others don't wait
            self._resting_until = time.monotonic() + _REST
        try:
            self._transport.publish(queue, bodies)
        except OperationalError as error:
            if not self._outbox:
                raise
            until = time.monotonic() + _REST
            # Before logging, which lets in the other threads that have failed with this one.
            was_down, self._resting_until = self._resting_until, until
            if not was_down:
                log.warning("Jobs go to the table until the broker is back. %s", error)
            return False
        self._resting_until = 0.0
        return True

    def _reset_news(self) -> None:
        self._pid = os.getpid()
        self._news_lock = threading.Lock()
        self._news: set[Stream] = set()
        self._announcing = False

    def _spread_news(self) -> None:
        while True:
            with self._news_lock:
                news, self._news = self._news, set()
                self._announcing = bool(news)
            if not news:
                return
            for stream in news:
                self._publish(stream.queue, [message.announcing(stream.task)])
            time.sleep(_NEWS_INTERVAL)
