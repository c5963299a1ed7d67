"""`task_always_eager`: jobs run in the caller, when they would have been sent. No database is needed."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import TYPE_CHECKING

from potatoq_sa.model import record
from potatoq_sa.model.job import Job, NewJob
from potatoq_sa.model.outcomes import Again, Dead, Outcome, Succeeded
from potatoq_sa.model.record import Record
from potatoq_sa.worker.attempt import Attempts
from potatoq_sa.worker.logs import report_deaths

if TYPE_CHECKING:
    from potatoq_sa.api.app import Potatoq

_MOST_ATTEMPTS = 100  # nothing waits here, so a task that snoozes until some time would spin


class Eager:
    def __init__(self, app: "Potatoq") -> None:
        self._app = app

    def outbox(self) -> None:
        return None

    def announce(self, jobs: Sequence[NewJob]) -> None:
        pass

    def send(self, jobs: Sequence[NewJob]) -> None:
        for new in jobs:
            self._finish(Job(0, new.id, new.payload, new.stream, 0, meta=new.meta))

    def _finish(self, job: Job) -> Outcome:
        attempts = Attempts(self._app.tasks.plan(job.stream.task))
        for _ in range(_MOST_ATTEMPTS):
            outcome = run_here(attempts, job)
            if not isinstance(outcome, Again):
                break
            job.retries += outcome.retries
        self._app.results.keep(job.id, _record(job, outcome))
        if isinstance(outcome, Dead):
            report_deaths(self._app, [(job, outcome.failure)])
            if self._app.conf.task_eager_propagates:
                raise outcome.failure.exception()
        return outcome


def run_here(attempts: Attempts, job: Job) -> Outcome:
    """One attempt, sync or async, for a caller that blocks until it is over."""
    if not attempts.plan.is_async:
        return Context().run(attempts.run, job)
    # On a thread, since this one may be running an event loop already.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(lambda: asyncio.run(attempts.arun(job))).result()


def _record(job: Job, outcome: Outcome) -> Record:
    if isinstance(outcome, Succeeded):
        return Record(record.SUCCESS, job.stream.task, outcome.result)
    if isinstance(outcome, Dead):
        return Record(record.FAILURE, job.stream.task, failure=outcome.failure)
    return Record(record.RETRY, job.stream.task)
