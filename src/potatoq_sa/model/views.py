"""Jobs, queues and workers as someone on call sees them. `app.jobs` returns these."""

from datetime import datetime
from typing import Any

import msgspec

from potatoq_sa.model.failure import Failure
from potatoq_sa.model.filters import FilterKeywords


class Count(msgspec.Struct, frozen=True):
    value: int
    capped: bool = False  # counting stopped early, so there may be more

    def __str__(self) -> str:
        return f"{self.value:,}{'+' * self.capped}"


class JobView(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    task: str
    queue: str  # empty until a worker gives the job its task's queue
    state: str  # one of `model.filters.STATES`
    at: datetime  # when it is due, started, died or finished; for a waiting job, when it was enqueued
    enqueued_at: datetime
    started_at: datetime | None
    priority: int
    retries: int
    error: str | None  # an unfinished or dead job's last failure, in one line
    workflow: str | None
    arguments: str  # one short line, masked


class ProgressView(msgspec.Struct, frozen=True):
    state: str
    info: Any


class JobDetail(JobView, frozen=True, kw_only=True):
    """Values are plain JSON, with secrets masked."""

    args: list[Any]
    kwargs: dict[str, Any]
    result: Any
    attempts: list[Failure]  # the failed ones, oldest first
    progress: ProgressView | None
    worker: str | None  # the name of the one that is running it
    merged_into: str | None
    schedule: str | None
    expires_at: datetime | None


class Page(msgspec.Struct, frozen=True):
    jobs: list[JobView]
    next_cursor: str | None
    partial: bool = False  # the search stopped before the page was full; the cursor continues it


class QueueView(msgspec.Struct, frozen=True):
    name: str
    ready: Count
    scheduled: Count
    running: int
    dead: Count
    lag: float  # seconds for which the oldest ready job has been due
    paused: bool
    served: bool  # by a live worker


class WorkerView(msgspec.Struct, frozen=True):
    id: int
    name: str
    state: str  # alive, lost or stopped
    queues: list[str]  # empty means every queue
    tasks: list[str]
    slots: int
    started_at: datetime
    seen_at: datetime
    busy: int = 0  # how many jobs it holds
    running: list[JobView] = []  # the first of them

    def serves(self, queue: str) -> bool:
        return self.state == "alive" and (not self.queues or not queue or queue in self.queues)


class ErrorGroup(msgspec.Struct, frozen=True):
    """A task's dead jobs with one error, or with one type of error if its messages vary."""

    task: str
    error: str  # where the messages vary, one of them
    messages: int  # how many different ones
    count: Count
    first_at: datetime
    last_at: datetime

    @property
    def error_type(self) -> str:
        return self.error.partition(":")[0]

    @property
    def filters(self) -> FilterKeywords:
        """They select exactly its jobs."""
        if self.messages > 1:
            return {"state": "dead", "task": self.task, "error_type": self.error_type}
        return {"state": "dead", "task": self.task, "error_is": self.error}


class Minute(msgspec.Struct, frozen=True):
    minute: datetime
    succeeded: int = 0
    failed: int = 0  # attempts
    lag: float = 0.0


class Paused(msgspec.Struct, frozen=True):
    kind: str  # queue or task
    name: str
    seconds_left: float | None  # None: until it is resumed


class Finding(msgspec.Struct, frozen=True):
    """The outcome of one of the doctor's checks."""

    check: str
    message: str
    fix: str | None = None  # None if all is well
