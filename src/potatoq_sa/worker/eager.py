"""`task_always_eager`: jobs run in the caller, when they would have been sent. No database is needed."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

from potatoq_sa.model import record, workflow
from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import Job, NewJob, State, Step
from potatoq_sa.model.outcomes import Again, Dead, Outcome, Replaced, Succeeded
from potatoq_sa.model.record import Record
from potatoq_sa.model.workflow import Counts
from potatoq_sa.worker.attempt import Attempts
from potatoq_sa.worker.logs import report_deaths
lazy from potatoq_sa.api.app import Potatoq

_MOST_ATTEMPTS = 100  # nothing waits here, so a task that snoozes until some time would spin


class Eager:
    only_stores = False

    def __init__(self, app: Potatoq) -> None:
        self._app = app

    def outbox(self) -> None:
        return None

    def announce(self, jobs: Sequence[NewJob]) -> None:
        pass

    def close(self) -> None:
        pass

    def send(self, jobs: Sequence[NewJob]) -> None:
        run = _Run(self._app)
        run.add(jobs)
        failures = run.finish()
        if failures and self._app.conf.task_eager_propagates:
            raise failures[0].exception()


class _Run:
    """One batch of jobs, with memory standing in for the table in which a workflow's steps wait."""

    def __init__(self, app: Potatoq) -> None:
        self._app = app
        self._ready: deque[tuple[NewJob, str | None]] = deque()
        self._waiting: dict[str, NewJob] = {}
        self._followers: defaultdict[str, list[str]] = defaultdict(list)
        self._gathered: defaultdict[str, dict[int, str]] = defaultdict(dict)
        self._deaths: list[tuple[NewJob, Failure]] = []

    def add(self, jobs: Sequence[NewJob]) -> None:
        for new in jobs:
            if new.state is State.READY:
                self._ready.append((new, None))
            else:
                self._waiting[new.id] = new
            if new.after_id:
                self._followers[new.after_id].append(new.id)

    def finish(self) -> list[Failure]:
        while self._ready:
            new, input = self._ready.popleft()
            step = workflow.step_in(new.meta)
            if step.members:
                self._finish_group(new, step)
            else:
                self._finish_job(new, step, input)
        self._record_the_stuck()
        return [failure for _, failure in self._deaths]

    def _finish_group(self, new: NewJob, step: Step) -> None:
        result = workflow.joined(step.size, self._gathered.pop(new.id, {}))
        found = Record(record.SUCCESS, new.stream.task, result, members=step.members)
        self._app.results.keep(new.id, found, Counts(step.size, step.size, 0))
        self._pass_on(new, step, result)

    def _finish_job(self, new: NewJob, step: Step, input: str | None) -> None:
        job = Job(0, new.id, new.payload, new.stream, 0, meta=new.meta, input=input)
        attempts = Attempts(self._app.tasks.plan(job.stream.task))
        for _ in range(_MOST_ATTEMPTS):
            outcome = run_here(attempts, job)
            if not isinstance(outcome, Again):
                break
            job.retries += outcome.retries
        self._app.results.keep(job.id, _record(job, outcome))
        if isinstance(outcome, Succeeded):
            self._pass_on(new, step, outcome.result)
        elif isinstance(outcome, Replaced):
            self.add(outcome.inside(new.workflow, workflow.name_of(new, step)))
        elif isinstance(outcome, Dead):
            report_deaths(self._app, [(job, outcome.failure)])
            self._deaths.append((new, outcome.failure))
            for errback in filter(None, (self._waiting.pop(id, None) for id in step.errbacks)):
                given = workflow.input_after_death(workflow.step_in(errback.meta), job, outcome.failure)
                self._ready.append((errback, given))

    def _pass_on(self, new: NewJob, step: Step, result: str | None) -> None:
        for id in self._followers.pop(workflow.name_of(new, step), ()):
            if (follower := self._waiting.pop(id, None)) and not (
                own := workflow.step_in(follower.meta)
            ).is_errback:
                self._ready.append((follower, workflow.input_after_success(own, result)))
        if step.group:
            self._gathered[step.group][step.position] = result or "null"
            if len(self._gathered[step.group]) == self._waiting[step.group].pending:
                self._ready.append((self._waiting.pop(step.group), None))

    def _record_the_stuck(self) -> None:
        dead = [(new.workflow, workflow.step_in(new.meta), failure) for new, failure in self._deaths]
        failed = Counter(group for _, step, _ in dead for group in workflow.places(step))
        for new in self._waiting.values():
            step = workflow.step_in(new.meta)
            causes = (why for name, own, why in dead if name == new.workflow and workflow.holds_up(own, step))
            failure = next(causes, None)
            state, done = record.FAILURE if failure else record.PENDING, len(self._gathered.get(new.id, ()))
            counts = Counts(step.size, done, min(failed[new.id], step.size - done))
            self._app.results.keep(
                new.id, Record(state, new.stream.task, None, failure, None, step.members), counts
            )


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
