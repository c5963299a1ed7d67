"""From a call to its destination: the jobs table, or in eager mode this very process."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from potatoq_sa import enqueue
from potatoq_sa.api.plan import Plan
from potatoq_sa.api.result import AsyncResult
from potatoq_sa.enqueue import Hold
from potatoq_sa.model.call import Call
from potatoq_sa.model.job import NewJob
from potatoq_sa.store import inserting
from potatoq_sa.store.database import Database
lazy from potatoq_sa.api.app import Potatoq


class Table:
    """The destination when there is no broker."""

    only_stores = True

    def __init__(self, app: Potatoq) -> None:
        self._app = app

    def outbox(self) -> Database | None:
        return self._app.database

    def send(self, jobs: Sequence[NewJob]) -> None:
        inserting.send(self._app.database, jobs)

    def announce(self, jobs: Sequence[NewJob]) -> None:
        """The insert has already woken the workers."""

    def close(self) -> None:
        """The app closes the database."""


class Dispatch:
    """Jobs that are encoded and ready to go, by a sync or an async caller."""

    def __init__(self, plan: Plan, payloads: Sequence[str], call: Call, hold: Hold = Hold.AUTO) -> None:
        self._plan = plan
        self._jobs = plan.jobs(payloads, call)
        on_commit = (
            plan.options.enqueue_on_commit if call.enqueue_on_commit is None else call.enqueue_on_commit
        )
        self._hold = hold if on_commit or hold is Hold.ALWAYS else Hold.NEVER

    @classmethod
    def one(
        cls,
        plan: Plan,
        args: Sequence[Any] | None,
        kwargs: Mapping[str, Any] | None,
        call: Call,
        hold: Hold = Hold.AUTO,
    ) -> Dispatch:
        return cls(plan, [plan.encode(args, kwargs)], call, hold)

    @classmethod
    def many(cls, plan: Plan, calls: Iterable[Sequence[Any]], call: Call) -> Dispatch:
        return cls(plan, plan.codec.encode_calls(calls), call)

    def send(self, using: Any = None) -> list[AsyncResult]:
        if self._jobs:
            enqueue.enqueue(self._plan.app.destination, self._jobs, hold=self._hold, using=using)
        return self._results()

    async def asend(self, using: Any = None) -> list[AsyncResult]:
        if self._jobs:
            await enqueue.aenqueue(self._plan.app.destination, self._jobs, hold=self._hold, using=using)
        return self._results()

    def _results(self) -> list[AsyncResult]:
        app, kept = self._plan.app, not self._plan.options.ignore_result
        return [AsyncResult(job.id, app, kept) for job in self._jobs]
