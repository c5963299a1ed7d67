"""A task: a function that can also be called later, by a worker."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import update_wrapper
from typing import Any, NoReturn, Unpack

from potatoq_sa.api.assembly import Assembly
from potatoq_sa.api.dispatch import Dispatch
from potatoq_sa.api.plan import Plan
from potatoq_sa.api.request import Request, current_job
from potatoq_sa.api.result import AsyncResult
from potatoq_sa.api.signatures import Args, Kwargs, Signature, Steps, Workflow, chain
from potatoq_sa.enqueue import Hold
from potatoq_sa.model import outcomes, record, values
from potatoq_sa.model.call import PLAIN_CALL, Call, CallKeywords, check_call
from potatoq_sa.model.codec import encode_value
from potatoq_sa.model.exceptions import ConfigurationError, MaxRetriesExceededError, Replace, Retry
lazy from potatoq_sa.api.app import Potatoq


class Task[**P, R]:
    MaxRetriesExceededError = MaxRetriesExceededError  # as in Celery

    def __init__(
        self, function: Callable[..., R], name: str, given: Mapping[str, Any], app: Callable[[], Potatoq]
    ) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.name = name
        self.given = given
        self._app = app

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    @property
    def app(self) -> Potatoq:
        return self._app()

    @property
    def plan(self) -> Plan:
        return self._app().tasks.plan(self.name)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run it here and now, as a plain function. Give a transactional task its session first."""
        return self.function(*([self] if self.given.get("bind") else []), *args, **kwargs)

    # Enqueueing

    def delay(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncResult:
        """Enqueue one call, as part of the current transaction if that has begun or written."""
        return Dispatch.one(self.plan, args, kwargs, PLAIN_CALL).send()[0]

    def delay_on_commit(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncResult:
        """The same, but any open transaction holds it, even one that has only read."""
        return Dispatch.one(self.plan, args, kwargs, PLAIN_CALL, Hold.ALWAYS).send()[0]

    def apply_async(
        self,
        args: Args = None,
        kwargs: Kwargs = None,
        *,
        using: Any = None,
        link: Steps | None = None,
        link_error: Steps | None = None,
        **options: Unpack[CallKeywords],
    ) -> AsyncResult:
        """Enqueue with options. `using` names the session or connection whose transaction to join."""
        if link or link_error:
            return self.s().apply_async(
                args, kwargs, using=using, link=link, link_error=link_error, **options
            )
        return Dispatch.one(self.plan, args, kwargs, check_call(options)).send(using)[0]

    def delay_many(
        self, calls: Iterable[Sequence[Any]], *, using: Any = None, **options: Unpack[CallKeywords]
    ) -> list[AsyncResult]:
        """Enqueue one job for each tuple of arguments, all or none."""
        return Dispatch.many(self.plan, calls, _for_many(options)).send(using)

    async def adelay(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncResult:
        return (await Dispatch.one(self.plan, args, kwargs, PLAIN_CALL).asend())[0]

    async def aapply_async(
        self,
        args: Args = None,
        kwargs: Kwargs = None,
        *,
        using: Any = None,
        link: Steps | None = None,
        link_error: Steps | None = None,
        **options: Unpack[CallKeywords],
    ) -> AsyncResult:
        if link or link_error:
            linked = self.s().set(link=link, link_error=link_error)
            return await linked.aapply_async(args, kwargs, using=using, **options)
        return (await Dispatch.one(self.plan, args, kwargs, check_call(options)).asend(using))[0]

    async def adelay_many(
        self, calls: Iterable[Sequence[Any]], *, using: Any = None, **options: Unpack[CallKeywords]
    ) -> list[AsyncResult]:
        return await Dispatch.many(self.plan, calls, _for_many(options)).asend(using)

    def AsyncResult(self, id: str) -> AsyncResult:
        return self.app.AsyncResult(id)

    # Workflows

    def s(self, /, *args: Any, **kwargs: Any) -> Signature:
        """A call to send later. In a chain, the result of the step before comes first in its arguments."""
        return Signature(self, args, kwargs)

    def si(self, /, *args: P.args, **kwargs: P.kwargs) -> Signature:
        """The same, but it takes no result from the step before."""
        return Signature(self, args, kwargs, immutable=True)

    def signature(
        self, args: Args = None, kwargs: Kwargs = None, *, immutable: bool = False, **options: Any
    ) -> Signature:
        """The long form of `s`, which also takes the options of `apply_async`."""
        return Signature(self, tuple(args or ()), dict(kwargs or {}), immutable=immutable).set(**options)

    # Inside the task

    @property
    def request(self) -> Request:
        return Request.of(current_job.get())

    @property
    def max_retries(self) -> int | None:
        return self.plan.options.max_retries

    def retry(
        self,
        *,
        exc: BaseException | None = None,
        countdown: float | timedelta | None = None,
        eta: datetime | None = None,
        max_retries: int | None = None,
    ) -> NoReturn:
        """End this attempt and spend one retry. With none left, raise `exc` or `MaxRetriesExceededError`."""
        cause, job = exc or sys.exception(), current_job.get()
        if cause and job is None:
            raise cause
        call = check_call({"countdown": countdown, "eta": eta})
        limit = values.optional(values.whole(0))("max_retries", max_retries)
        if job and not outcomes.may_retry(job, self.max_retries if limit is None else limit):
            raise exc or MaxRetriesExceededError(f"{self.name} has used all of its {job.retries} retries.")
        raise Retry(cause, call.eta or call.countdown, limit)

    def replace(self, workflow: Workflow) -> NoReturn:
        """End this job, and let `workflow` take over its id, its result and whatever waits for it."""
        job = current_job.get()
        if job is None:
            raise ConfigurationError(f"{self.name} was called as a function, so it has no job to replace.")
        if self.plan.options.transactional:
            raise ConfigurationError(
                f"{self.name} is transactional, and replace() would roll its writes back. Send the workflow "
                "with delay(), which commits with them, or replace from a task that isn't transactional."
            )
        raise Replace(Assembly.replacing(self.plan, job, chain([workflow])).jobs)

    def update_state(self, *, state: str = "PROGRESS", meta: object = None) -> None:
        """Show progress in the result's `state` and `info`. The worker saves the latest regularly."""
        if state in record.READY_STATES:
            raise ConfigurationError(f"Only the job's end can make it {state}. Return or raise instead.")
        if job := current_job.get():
            info = encode_value(meta, f"{self.name}: the progress meta")
            self.app.progress[job.seq] = record.Progress(
                job.seq, job.claim, values.label("state", state), info
            )


def _for_many(options: Mapping[str, Any]) -> Call:
    if options.get("task_id") is not None:
        raise ConfigurationError("delay_many can't give one task_id to many jobs. Use apply_async for each.")
    return check_call(options)
