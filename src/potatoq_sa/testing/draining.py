"""A worker of one slot, made of the real worker's parts, that runs inside the test."""

import asyncio
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

from sqlalchemy import Connection
from sqlalchemy.util import await_only
from sqlalchemy.util.concurrency import in_greenlet

from potatoq_sa.api.app import Potatoq
from potatoq_sa.model.claims import Claimant, Order
from potatoq_sa.model.job import Ending, Job
from potatoq_sa.model.outcomes import Cancelled, Outcome
from potatoq_sa.store import claiming, intake, keyed, rates, rehearsing, settling
from potatoq_sa.store.settling import Finished
from potatoq_sa.testing.transaction import Transaction
from potatoq_sa.worker import logs
from potatoq_sa.worker.attempt import Attempts
from potatoq_sa.worker.eager import run_here
from potatoq_sa.worker.streams import Lead, Streams

_JUST_PAST = 0.001  # SQLite's clock counts milliseconds


class Drain:
    def __init__(self, app: Potatoq) -> None:
        self._app = app
        self._transaction = Transaction(app.database)

    def attempts(self, ahead: float) -> Iterator[Finished]:
        """Time passes in steps, so that jobs run, retry and expire in their real order."""
        run, name = self._transaction.run, self._app.name
        while True:
            # Asked first, or a job that fell due between the two questions would be in neither answer.
            wait = run(rehearsing.seconds_until_change, name) if ahead > 0 else None
            if job := run(self._claim):
                yield self._finish(job)
            elif ahead > 0:
                step = ahead if wait is None else min(wait + _JUST_PAST, ahead)
                run(rehearsing.pass_time, name, step)
                ahead -= step
            else:
                return

    def _claim(self, connection: Connection) -> Job | None:
        claimant = Claimant(secrets.randbits(52), secrets.randbits(52) + 1)
        while True:
            progressed = False
            for lead in self._due(connection):
                taken, progressed = _take(connection, claimant, lead)
                if taken:
                    return taken[0]
                if progressed:
                    break
            if not progressed:
                return None

    def _due(self, connection: Connection) -> list[Lead]:
        survey = claiming.survey(connection, self._app.name)
        streams = Streams(self._app.name, self._app.tasks.plans(), ())
        streams.paused = survey.paused
        streams.learn(survey.heads or ())
        leads, _ = streams.due()
        return sorted(leads, key=lambda lead: (not lead.intake_target, -lead.stream.priority, lead.front))

    def _finish(self, job: Job) -> Finished:
        with self._transaction.shared_with_tasks():
            finished = (job, Cancelled(Ending.EXPIRED) if job.expired else self._attempt(job))
            self._app.progress.pop(job.seq, None)
            deaths = self._transaction.run(settling.settle, [finished])
            logs.report_outcomes(self._app, [finished])
            logs.report_deaths(self._app, deaths)
        return finished

    def _attempt(self, job: Job) -> Outcome:
        attempts = Attempts(self._app.tasks.plan(job.stream.task))
        if in_greenlet() and attempts.plan.is_async:  # on the test's own loop, which its connections need
            return await_only(asyncio.create_task(attempts.arun(job), context=Context()))
        # On a thread, as in a worker: here, a scoped_session would give the task the test's own session.
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(run_here, attempts, job)
            return await_only(asyncio.wrap_future(running)) if in_greenlet() else running.result()


def _take(connection: Connection, claimant: Claimant, lead: Lead) -> tuple[list[Job], bool]:
    """At most one job, and whether anything was claimed, stamped, merged or set aside."""
    stream, plan = lead.stream, lead.plan
    if lead.intake_target:
        return [], bool(
            intake.stamp(connection, stream, lead.intake_target, plan.keys_of, plan.limits.debounce)
        )
    if not stream.route.keyed:
        delivery = claiming.claim(connection, claimant, [Order(stream, 1, lead.front)]).deliveries.get(stream)
        return (delivery.jobs, True) if delivery else ([], False)
    lane, seen = "", set()
    while lane not in seen:
        seen.add(lane)
        turn = keyed.claim(connection, claimant, stream, plan.limits, 1, lane)
        if turn.jobs and plan.limits.rate:
            rates.confirm(connection, [(job, plan.limits.rate) for job in turn.jobs])
        if turn.progressed or turn.saw_all:
            return turn.jobs, turn.progressed
        lane = turn.last_lane
    return [], False
