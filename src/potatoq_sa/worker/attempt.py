"""One attempt: from a claimed job to its outcome. Callers give each attempt a fresh `contextvars.Context`."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import CoroutineType
from typing import Any

from potatoq_sa.api.plan import Plan
from potatoq_sa.api.request import Request, current_job
from potatoq_sa.enqueue import aclose_sessions, bound_flask_app, close_sessions, sessions_were_used
from potatoq_sa.model import outcomes
from potatoq_sa.model.exceptions import EncodeError, MalformedPayload, SoftTimeLimitExceeded, UnknownArguments
from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import Job, Meta
from potatoq_sa.model.outcomes import Dead, Outcome, Succeeded
from potatoq_sa.model.workflow import Casualty, step_in
from potatoq_sa.worker import transactional

log = logging.getLogger("potatoq_sa")

_NO_ALARM = nullcontext()


class Attempts:
    """Runs one task's jobs. What the task doesn't use costs its jobs nothing."""

    def __init__(self, plan: Plan) -> None:
        assert plan.function is not None
        self.plan = plan
        self._function = plan.function
        self._decode = plan.codec.decode_call
        self._hooks = plan.app.hooks
        self._flask_app = plan.app.flask_app or bound_flask_app()
        self._keep = not plan.options.ignore_result
        self._no_result = Succeeded(None, self._keep)
        self._bare = not (
            self._hooks.around
            or self._flask_app
            or plan.options.transactional
            or plan.options.soft_time_limit
        )

    def run(self, job: Job, alarm: AbstractContextManager[None] = _NO_ALARM) -> Outcome:
        """`alarm` enforces the soft time limit, where the caller has a way to."""
        current_job.set(job)
        try:
            args, kwargs = (
                self._decode(job.payload) if job.input is None else self._with_input(job, job.input)
            )
        except Exception as error:
            return self._unreadable(job, error)
        try:
            if self._bare and not (job.meta and self._hooks.carried):
                return self._returned(job, self._function(*args, **kwargs))
            outcome: Outcome = self._no_result  # stays if a hook swallows the exception
            with self._surroundings(job):
                if self.plan.options.transactional:
                    with transactional.begin(self.plan.app, job) as work:
                        with alarm:
                            value = self._function(work.session, *args, **kwargs)
                        work.complete(outcome := self._returned(job, value))
                else:
                    with alarm:
                        value = self._function(*args, **kwargs)
                    outcome = self._returned(job, value)
            return outcome
        except BaseException as error:
            return self._raised(job, error)
        finally:
            if sessions_were_used():
                with _logged("close its sessions", job):
                    close_sessions()

    async def arun(self, job: Job) -> Outcome:
        current_job.set(job)
        try:
            args, kwargs = (
                self._decode(job.payload) if job.input is None else self._with_input(job, job.input)
            )
        except Exception as error:
            return self._unreadable(job, error)
        try:
            if self._bare and not (job.meta and self._hooks.carried):
                return self._returned(job, await self._function(*args, **kwargs))
            outcome: Outcome = self._no_result
            with self._surroundings(job):
                if self.plan.options.transactional:
                    async with transactional.abegin(self.plan.app, job) as work:
                        outcome = self._returned(job, await self._in_time(work.session, *args, **kwargs))
                        await work.acomplete(outcome)
                else:
                    outcome = self._returned(job, await self._in_time(*args, **kwargs))
            return outcome
        except BaseException as error:
            return self._raised(job, error)
        finally:
            if sessions_were_used():
                with _logged("close its sessions", job):
                    await aclose_sessions()

    def _with_input(self, job: Job, input: str) -> tuple[Sequence[Any], dict[str, Any]]:
        if not step_in(job.meta).takes_exception:
            return self._decode(job.payload, input)
        args, kwargs = self.plan.errback_codec.decode_call(job.payload)
        dead = Casualty.load(input)
        return (Request.of(dead.job), dead.failure.exception(), dead.failure.traceback, *args), kwargs

    @contextmanager
    def _surroundings(self, job: Job) -> Iterator[None]:
        self._hooks.restore(Meta.load(job.meta))
        with ExitStack() as stack:
            if self._flask_app:
                stack.enter_context(self._flask_app.app_context())
            for hook in self._hooks.around:
                stack.enter_context(hook(Request.of(job)))
            yield

    async def _in_time(self, /, *args: Any, **kwargs: Any) -> Any:
        limit = asyncio.timeout(self.plan.options.soft_time_limit)
        try:
            async with limit:
                return await self._function(*args, **kwargs)
        except TimeoutError as error:
            raise self.soft_limit_error() if limit.expired() else error from error.__cause__

    def soft_limit_error(self) -> SoftTimeLimitExceeded:
        limit = self.plan.options.soft_time_limit
        return SoftTimeLimitExceeded(f"{self.plan.name} ran past its soft_time_limit of {limit:g} s.")

    def _returned(self, job: Job, value: object) -> Outcome:
        if value is None:
            return self._no_result
        if isinstance(value, CoroutineType) and not self.plan.is_async:  # async, behind a sync decorator
            return self._returned(job, asyncio.run(value))
        if not self._keep and Meta.load(job.meta).step is None:
            return self._no_result
        try:
            return Succeeded(self.plan.codec.encode_result(value), self._keep)
        except EncodeError as error:
            return Dead(Failure.of(error))  # not retried: the work is done, and would be done again

    def _raised(self, job: Job, error: BaseException) -> Outcome:
        return outcomes.after_error(job, error, self.plan.options, self.plan.limits)

    def _unreadable(self, job: Job, error: Exception) -> Outcome:
        if isinstance(error, UnknownArguments):
            return outcomes.after_unknown_arguments(job, error, self.plan.app.conf.unknown_job_timeout)
        return Dead(Failure.of(error.with_traceback(None) if isinstance(error, MalformedPayload) else error))


@contextmanager
def _logged(action: str, job: Job) -> Iterator[None]:
    try:
        yield
    except Exception, asyncio.CancelledError:
        log.exception("%s[%s] could not %s.", job.stream.task, job.id, action)
