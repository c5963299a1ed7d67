"""Every error that the library raises. Users import them from `potatoq_sa.exceptions`."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from potatoq_sa.model.job import NewJob


class PotatoqError(Exception):
    """The base of our errors."""


class ConfigurationError(PotatoqError, ValueError):
    """A setting, option or declaration is wrong."""


class SchemaError(PotatoqError):
    """The queue's tables are missing or out of date."""


class OperationalError(PotatoqError):
    """The database or broker could not be reached, or refused the work."""


class EnqueueAfterCommitError(OperationalError):
    """The transaction committed, but its jobs could not be sent afterwards."""

    def __init__(self, message: str, task_ids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.task_ids = list(task_ids)


class EncodeError(PotatoqError, TypeError):
    """A value would not arrive equal, or a call doesn't fit the task's signature."""


class MalformedPayload(PotatoqError, ValueError):
    """A stored payload is not a call at all, so no worker could run it."""


class UnknownArguments(PotatoqError, TypeError):
    """A stored call doesn't fit this version of the task. Another version may know it."""


class NotRegistered(PotatoqError, LookupError):
    """No task has this name."""


class TransactionError(PotatoqError):
    """A transactional task tried to end the transaction that the worker owns."""


class SoftTimeLimitExceeded(PotatoqError):
    """The attempt ran past `soft_time_limit`."""


class TimeLimitExceeded(PotatoqError):
    """The attempt ran past `time_limit` and was stopped."""


class WorkerLostError(PotatoqError):
    """The process died while it ran the job."""


class MaxRetriesExceededError(PotatoqError):
    """`self.retry()` was called with no retries left."""


class TaskRevokedError(PotatoqError):
    """The job was revoked, expired or skipped, so it has no result."""


class TaskFailedError(PotatoqError):
    """Stands in for a job's exception where its own class can't be rebuilt."""


class ResultTimeout(PotatoqError, TimeoutError):
    """`get()` ran out of time before the job finished."""


class Retry(PotatoqError):
    """Raised by `self.retry()`: run this job again, and spend one retry."""

    def __init__(
        self,
        exc: BaseException | None = None,
        when: float | datetime | None = None,
        max_retries: int | None = None,
    ) -> None:
        super().__init__(exc or "The task asked to be retried.")
        self.exc = exc
        self.when = when
        self.max_retries = max_retries


class Replace(PotatoqError):
    """Raised by `self.replace()`: these jobs take this one's place."""

    def __init__(self, jobs: Sequence[NewJob] = ()) -> None:
        super().__init__("The task asked to be replaced.")
        self.jobs = jobs


class Snooze(PotatoqError):
    """Run this job later, and spend no retry. `pause=True` also holds the other jobs of its key."""

    def __init__(self, seconds: float | timedelta, *, pause: bool = False) -> None:
        self.seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else float(seconds)
        if not self.seconds < 1e10:
            raise ConfigurationError(f"Snooze needs a finite number of seconds, not {seconds!r}.")
        self.pause = pause
        super().__init__(self.seconds)
