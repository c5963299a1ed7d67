"""Between rows of the jobs table and the model's values."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, literal_column

from potatoq_sa.model.job import Job, Keys, NewJob, Route, State, Stream
from potatoq_sa.store.clock import now
from potatoq_sa.store.tables import in_state, jobs

Row = Any  # SQLAlchemy 2.0 and 2.1 spell a row's type differently

NO_KEYS = Keys()
KEY_NAMES = Keys.__struct_fields__
STREAM_COLUMNS = tuple(jobs.c[name] for name in Stream._fields)
READY_IN_STREAM = (in_state(State.READY), *(column == bindparam(column.name) for column in STREAM_COLUMNS))
"""Conditions that take `stream_values`."""

JOB_COLUMNS = (
    *STREAM_COLUMNS,
    *jobs.c["seq", "id", "payload", "claim", "retries", "crashes", "losses", "meta", "input"],
    (jobs.c.expires_at < now()).label("expired"),
    *jobs.c[KEY_NAMES],
)
"""What `job_from` reads. Select any further columns after these."""

LIGHT_JOB_COLUMNS = tuple(
    literal_column("''").label(column.name) if column.name in ("payload", "input") else column
    for column in JOB_COLUMNS
)
"""The same without the arguments, for jobs that are only to be moved."""


def stream_from(row: Sequence[Any]) -> Stream:
    """From a row that begins with `STREAM_COLUMNS`."""
    app, queue, task, route, priority = row[:5]
    return Stream(app, queue, task, Route(route), priority)


def stream_values(stream: Stream) -> dict[str, Any]:
    app, queue, task, route, priority = stream
    return {"app": app, "queue": queue, "task": task, "route": int(route), "priority": priority}


def job_from(row: Row, stream: Stream | None = None) -> Job:
    seq, id, payload, claim, retries, crashes, losses, meta, input, expired, *keys = row[5:19]
    return Job(
        seq,
        id,
        payload,
        stream or stream_from(row),
        claim or 0,
        retries,
        crashes,
        losses,
        meta,
        input,
        bool(expired),
        None if keys[0] is None else Keys(*keys),
    )


def key_values(keys: Keys | None) -> dict[str, str | None]:
    return {name: getattr(keys or NO_KEYS, name) for name in KEY_NAMES}


def split_time(time: float | datetime | None) -> tuple[datetime | None, float | None]:
    """As an instant or as seconds from now, whichever it is."""
    return (time, None) if isinstance(time, datetime) else (None, time)


def bare_values(job: NewJob) -> dict[str, Any]:
    return {**stream_values(job.stream), "id": job.id, "payload": job.payload}


def insert_values(job: NewJob) -> dict[str, Any]:
    due_at, due_in = split_time(job.run_at)
    expiry_at, expiry_in = split_time(job.expires_at)
    return {
        **bare_values(job),
        "state": job.state.value,
        "meta": job.meta,
        "workflow": job.workflow,
        "after_id": job.after_id,
        "pending": job.pending,
        "due_at": due_at,
        "due_in": due_in or 0.0,
        "expiry_at": expiry_at,
        "expiry_in": expiry_in,
        **key_values(job.keys),
    }
