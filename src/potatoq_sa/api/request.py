"""`self.request`: what a running task knows about its job."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from potatoq_sa.model.codec import Codec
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
    _job: Job | None = field(default=None, repr=False, compare=False)

    @property
    def args(self) -> tuple[Any, ...]:
        """As they were stored, so a model or a dataclass is a dict."""
        return tuple(self._call()[0])

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._call()[1]

    def _call(self) -> tuple[Sequence[Any], dict[str, Any]]:
        job = self._job
        if job is None or not job.payload:  # a job that is only being moved is read without it
            return (), {}
        return Codec(job.stream.task, None).decode_call(job.payload, job.input)

    @property
    def called_directly(self) -> bool:
        return self.id is None

    @classmethod
    def of(cls, job: Job | None) -> Request:
        if job is None:
            return cls()
        stream, meta = job.stream, Meta.load(job.meta)
        place = (stream.task, stream.queue, stream.priority)
        return cls(job.id, *place, job.retries, meta.scheduled_at, meta.headers, job)
