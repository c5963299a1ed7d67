"""The `jobs` fixture. Each awaitable twin runs its plain method in SQLAlchemy's greenlet."""

from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from sqlalchemy.util import greenlet_spawn

from potatoq_sa.api.app import Potatoq
from potatoq_sa.api.plan import Plan
from potatoq_sa.api.registry import AnyTask
from potatoq_sa.model import values
from potatoq_sa.model.codec.annotations import signature_of
from potatoq_sa.model.codec.parameters import Parameters
from potatoq_sa.model.exceptions import ConfigurationError, MalformedPayload, NotRegistered, UnknownArguments
from potatoq_sa.model.job import Job
from potatoq_sa.model.outcomes import Again, Cancelled, Dead, Outcome, Succeeded
from potatoq_sa.store import rehearsing
from potatoq_sa.testing.draining import Drain
from potatoq_sa.testing.transaction import Transaction

_SHOWN = 20


@dataclass(frozen=True)
class SeenJob:
    """`result` and `error` are those of one attempt, in what `drain` returns."""

    id: str
    task: str
    queue: str
    arguments: dict[str, Any]
    result: Any = None
    error: Exception | None = None

    def __str__(self) -> str:
        return _call(self.task, self.arguments)


class JobsFixture:
    def __init__(self, app: Potatoq) -> None:
        self._app = app

    def enqueued(self, task: AnyTask | str | None = None, /, **arguments: Any) -> list[SeenJob]:
        """The jobs that are yet to run, oldest first. Arguments that aren't named may have any value."""
        plan = None if task is None else self._plan(task if isinstance(task, str) else task.name)
        if plan:
            _check_names(plan, arguments)
        queued = Transaction(self._app.database).run(rehearsing.queued, self._app.name)
        return [
            job
            for job in map(self._seen, queued)
            if (plan is None or job.task == plan.name)
            and all(
                name in job.arguments and value == job.arguments[name] for name, value in arguments.items()
            )
        ]

    def assert_enqueued(self, task: AnyTask | str, /, **arguments: Any) -> SeenJob:
        """Returns the oldest job that matches."""
        __tracebackhide__ = True
        if found := self.enqueued(task, **arguments):
            return found[0]
        wanted = _call(task if isinstance(task, str) else task.name, arguments)
        others = self.enqueued()
        raise AssertionError(
            f"{wanted} is not enqueued. " + (f"These are:{_listed(others)}" if others else "No job is.")
        )

    def assert_none(self, task: AnyTask | str | None = None, /, **arguments: Any) -> None:
        __tracebackhide__ = True
        if isinstance(task, str):
            self._app.tasks.plan(task)  # a misspelt name would always pass
        if found := self.enqueued(task, **arguments):
            raise AssertionError(f"Expected no such job, but these are enqueued:{_listed(found)}")

    def drain(
        self, ahead: float | timedelta = 0, *, propagate: bool = True, limit: int = 1000
    ) -> list[SeenJob]:
        """Run jobs until none is due within `ahead`, and return the attempts. A dead job raises its error."""
        __tracebackhide__ = True
        ran = []
        for job, outcome in Drain(self._app).attempts(values.seconds("ahead", ahead)):
            if isinstance(outcome, Dead) and propagate:
                raise outcome.failure.exception()
            if not isinstance(outcome, Cancelled):
                ran.append(self._seen(job, outcome))
            if len(ran) > limit:
                raise AssertionError(
                    f"The jobs haven't ended after {limit} attempts, and the last was {ran[-1]}. "
                    "If that isn't a loop, pass a higher limit=."
                )
        return ran

    async def aenqueued(self, task: AnyTask | str | None = None, /, **arguments: Any) -> list[SeenJob]:
        return await greenlet_spawn(partial(self.enqueued, task, **arguments))

    async def aassert_enqueued(self, task: AnyTask | str, /, **arguments: Any) -> SeenJob:
        __tracebackhide__ = True
        return await greenlet_spawn(partial(self.assert_enqueued, task, **arguments))

    async def aassert_none(self, task: AnyTask | str | None = None, /, **arguments: Any) -> None:
        __tracebackhide__ = True
        await greenlet_spawn(partial(self.assert_none, task, **arguments))

    async def adrain(
        self, ahead: float | timedelta = 0, *, propagate: bool = True, limit: int = 1000
    ) -> list[SeenJob]:
        __tracebackhide__ = True
        return await greenlet_spawn(self.drain, ahead, propagate=propagate, limit=limit)

    def _plan(self, name: str) -> Plan:
        try:
            return self._app.tasks.plan(name)
        except NotRegistered:
            return self._app.tasks.foreign(name)

    def _seen(self, job: Job, outcome: Outcome | None = None) -> SeenJob:
        plan = self._plan(job.stream.task)
        result = outcome.result if isinstance(outcome, Succeeded) else None
        failure = outcome.failure if isinstance(outcome, Again | Dead) else None
        return SeenJob(
            job.id,
            plan.name,
            job.stream.queue or plan.stream.queue,
            self._arguments(plan, job),
            None if result is None else plan.codec.decode_result(result),
            failure.exception() if failure else None,
        )

    def _arguments(self, plan: Plan, job: Job) -> dict[str, Any]:
        try:
            args, kwargs = plan.codec.decode_call(job.payload, job.input)
        except UnknownArguments:  # such as a step of a chain that hasn't got its first argument yet
            return self._arguments(self._app.tasks.foreign(plan.name), job)
        except MalformedPayload:
            return {}
        named = Parameters(plan.function, int(plan.options.transactional)).by_name(args, kwargs)
        wanted = {*plan.codec.parameters, *kwargs} | ({"args"} if args else set())
        return {name: value for name, value in named.items() if name in wanted}


def _check_names(plan: Plan, arguments: dict[str, Any]) -> None:
    """A misspelt name would match no job, and so let `assert_none` pass."""
    if plan.function is None:
        return
    if all(each.kind is not each.VAR_KEYWORD for each in signature_of(plan.function).parameters.values()):
        for name in arguments.keys() - plan.codec.parameters:
            raise ConfigurationError(
                f"{plan.name}: {values.unknown('parameter', name, plan.codec.parameters)}"
            )


def _call(task: str, arguments: dict[str, Any]) -> str:
    return f"{task}({', '.join(f'{name}={value!r:.200}' for name, value in arguments.items())})"


def _listed(jobs: list[SeenJob]) -> str:
    more = [f"and {len(jobs) - _SHOWN} more"] if len(jobs) > _SHOWN else []
    return "".join(f"\n  {line}" for line in [*jobs[:_SHOWN], *more])
