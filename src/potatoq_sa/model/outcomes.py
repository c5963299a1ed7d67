"""What comes next for a job whose attempt is over. Pure functions decide it; `store.settling` writes it."""

import random
import time
from collections.abc import Sequence
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

import msgspec

from potatoq_sa.model.exceptions import (
    MaxRetriesExceededError,
    Replace,
    Retry,
    Snooze,
    TimeLimitExceeded,
    UnknownArguments,
    WorkerLostError,
)
from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import Ending, Job, Meta, NewJob
from potatoq_sa.model.limits import Limits
from potatoq_sa.model.options import Options

MAX_CRASHES = 3
SUSPECT_AFTER_LOSSES = 2
_FIXED_RETRY_DELAY = 180.0


class Pause(NamedTuple):
    kind: str  # queue, task or key
    name: str


class Succeeded(msgspec.Struct, frozen=True, gc=False):
    result: str | None = None  # None stands for None
    keep: bool = True


class Cancelled(msgspec.Struct, frozen=True):
    ending: Ending


class Dead(msgspec.Struct, frozen=True):
    failure: Failure


class Again(msgspec.Struct, frozen=True):
    """The job is ready again. By default it keeps its place and is not charged."""

    when: float | datetime | None = None
    failure: Failure | None = None
    retries: int = 0  # these three are added to the job's counts
    crashes: int = 0
    losses: int = 0
    alone: bool = False
    meta: str | None = None
    pause: Pause | None = None


class Replaced(msgspec.Struct, frozen=True):
    """A workflow takes the job's place. Its last step has the job's id."""

    jobs: Sequence[NewJob]

    def inside(self, workflow: str | None, name: str) -> Sequence[NewJob]:
        """Its jobs, as steps of the workflow that the replaced job, known as `name`, was in."""
        for job in self.jobs:
            if workflow and job.workflow == name:
                job.workflow = workflow
        return self.jobs


Outcome = Succeeded | Cancelled | Dead | Again | Replaced

HANDED_BACK = Again()


class Stop(IntEnum):
    """Why a running job is being stopped."""

    TIME_LIMIT = 1
    REVOKED = 2
    CLAIM_LOST = 3
    SHUTDOWN = 4
    NEIGHBOUR = 5  # another job can only be stopped by ending the process


def after_error(job: Job, error: BaseException, options: Options, limits: Limits) -> Outcome:
    match error:
        case Replace(jobs=jobs):
            return Replaced(jobs) if jobs else Succeeded("[]", not options.ignore_result)  # an empty group
        case Snooze(seconds=seconds, pause=pause):
            key = limits.key_to_pause(job.keys)
            held = Pause("key", key) if key else Pause("task", job.stream.task)
            return Again(max(seconds, 0.0), pause=held if pause else None)
        case Retry(exc=cause, when=when, max_retries=limit):
            if not may_retry(job, options.max_retries if limit is None else limit):
                return Dead(Failure.of(cause or error))
            delay = retry_delay(options, job.retries) if when is None else when
            return Again(delay, Failure.of(cause or error), retries=1)
        case MaxRetriesExceededError():  # the error that it was handling says more
            return Dead(Failure.of(error.__context__ or error))
        case _ if isinstance(error, options.autoretry_for) and may_retry(job, options.max_retries):
            return Again(retry_delay(options, job.retries), Failure.of(error), retries=1)
        case _:
            return Dead(Failure.of(error))


def may_retry(job: Job, limit: int | None) -> bool:
    return limit is None or job.retries < limit


def retry_delay(options: Options, retries: int) -> float:
    """Exponential back-off, unless the task asks for a fixed delay."""
    backoff = options.default_retry_delay is None if options.retry_backoff is None else options.retry_backoff
    if not backoff:
        return _FIXED_RETRY_DELAY if options.default_retry_delay is None else options.default_retry_delay
    delay = min(float(backoff) * 2.0 ** min(retries, 64), options.retry_backoff_max)
    return random.uniform(delay / 2, delay) if options.retry_jitter else delay


def after_stop(job: Job, reason: Stop, options: Options, limits: Limits) -> Outcome:
    if reason is Stop.TIME_LIMIT:
        late = TimeLimitExceeded(f"{job.stream.task} ran past its time_limit of {options.time_limit:g} s.")
        return after_error(job, late, options, limits)
    return Cancelled(Ending.REVOKED) if reason is Stop.REVOKED else Again(alone=reason is Stop.NEIGHBOUR)


def after_crash(job: Job, how: str) -> Outcome:
    """The process died while the job ran. Only a job that had it to itself is to blame."""
    if not job.stream.route.solo:
        shared = WorkerLostError(f"The process that it shared {how}. It will run alone from now on.")
        return Again(failure=Failure.of(shared), alone=True)
    count = job.crashes + 1
    failure = Failure.of(WorkerLostError(f"Its own process {how} (crash {count} of {MAX_CRASHES})."))
    return Dead(failure) if count >= MAX_CRASHES else Again(failure=failure, crashes=1)


def after_loss(job: Job) -> Outcome:
    """The whole worker went silent, so nobody knows whether the job had started."""
    if job.stream.route.solo and job.losses >= SUSPECT_AFTER_LOSSES:
        return after_crash(job, "was lost with the whole worker")
    return Again(losses=1, alone=job.losses + 1 >= SUSPECT_AFTER_LOSSES)


def after_unknown_arguments(job: Job, error: UnknownArguments, patience: float) -> Outcome:
    """Leave the job for a newer worker. It is offered less and less often, and not for ever."""
    meta = Meta.load(job.meta)
    waited = 0.0 if meta.unknown_since is None else time.time() - meta.unknown_since
    if waited >= patience:
        return Dead(
            Failure.of(UnknownArguments(f"No worker knew these arguments in {patience:g} s. {error}"))
        )
    delay = random.uniform(0.5, 1) * min(1 + max(waited, 0) / 10, 300)
    if meta.unknown_since is not None:
        return Again(delay)
    meta.unknown_since = time.time()
    return Again(delay, Failure.of(error.with_traceback(None)), meta=meta.dump())
