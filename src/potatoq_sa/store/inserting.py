"""Enqueueing is a plain INSERT. A conflict clause or a row lock could abort or deadlock the caller."""

from collections.abc import Sequence

from sqlalchemy import Connection

from potatoq_sa.model.job import NewJob, State
from potatoq_sa.store.database import Database
from potatoq_sa.store.dialects import dialect_of

_BATCH = 10_000  # preparing many more steps at once would leave the transaction idle for too long


def insert(connection: Connection, jobs: Sequence[NewJob], *, wake: bool = True) -> None:
    """Pass `wake` only just before COMMIT: until then, the waker silences the queue's other producers."""
    if len(jobs) > _BATCH and any(job.workflow for job in jobs):
        _insert_in_batches(connection, jobs, wake)
    elif jobs:
        dialect_of(connection).insert(connection, jobs, wake=wake)


def _insert_in_batches(connection: Connection, jobs: Sequence[NewJob], then_wake: bool) -> None:
    dialect = dialect_of(connection)
    dialect.begin(connection)
    for start in range(0, len(jobs), _BATCH):
        dialect.insert(connection, jobs[start : start + _BATCH], wake=False)
    if then_wake:
        wake(connection, jobs)


def wake(connection: Connection, jobs: Sequence[NewJob]) -> None:
    dialect_of(connection).wake(connection, {job.stream for job in jobs if job.state is State.READY})


def send(database: Database, jobs: Sequence[NewJob]) -> None:
    """Insert now, all or none, on a connection of our own."""
    database.autocommit(insert, jobs)
