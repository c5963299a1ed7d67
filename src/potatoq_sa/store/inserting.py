"""Enqueueing is a plain INSERT. A conflict clause or a row lock could abort or deadlock the caller."""

from collections.abc import Sequence

from sqlalchemy import Connection

from potatoq_sa.model.job import NewJob, State
from potatoq_sa.store.database import Database
from potatoq_sa.store.dialects import dialect_of


def insert(connection: Connection, jobs: Sequence[NewJob], *, wake: bool = True) -> None:
    """Pass `wake` only just before COMMIT: until then, the waker silences the queue's other producers."""
    if jobs:
        dialect_of(connection).insert(connection, jobs, wake=wake)


def wake(connection: Connection, jobs: Sequence[NewJob]) -> None:
    dialect_of(connection).wake(connection, {job.stream for job in jobs if job.state is State.READY})


def send(database: Database, jobs: Sequence[NewJob]) -> None:
    """Insert now, all or none, on a connection of our own."""
    database.autocommit(insert, jobs)
