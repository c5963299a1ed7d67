"""`self.request`: what a running task knows about its job."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime

from potatoq_sa.model.job import Job, Meta

current_job: ContextVar[Job | None] = ContextVar("potatoq_job", default=None)


@dataclass(frozen=True)
class Request:
    """Outside a job, as when the task is called like a function, `id` is None."""

    id: str | None = None
    task: str | None = None
    queue: str | None = None
    priority: int = 0
    retries: int = 0
    scheduled_at: datetime | None = None  # the tick, if a schedule made this job
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def called_directly(self) -> bool:
        return self.id is None

    @classmethod
    def of(cls, job: Job | None) -> "Request":
        if job is None:
            return cls()
        stream, meta = job.stream, Meta.load(job.meta)
        return cls(
            job.id, stream.task, stream.queue, stream.priority, job.retries, meta.scheduled_at, meta.headers
        )
