"""Locking jobs oldest first, which puts a workflow's parents before the steps that wait for them."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, literal_column, select

from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import LIGHT_JOB_COLUMNS, Row
from potatoq_sa.store.tables import jobs

BATCH = 10_000  # working through many more would leave the transaction idle for too long

# Not the bare column: to save the sort, the planner would walk through every job in the key's order.
_OLDEST_FIRST = jobs.c.seq + literal_column("0")


def lock(
    connection: Connection, these: ColumnElement[bool], *columns: ColumnElement[Any], limit: int | None = None
) -> Sequence[Row]:
    query = select(*columns).where(these).order_by(_OLDEST_FIRST).limit(limit)
    return connection.execute(query.with_for_update()).all()


def lock_in_batches(
    connection: Connection, these: ColumnElement[bool], *extra: ColumnElement[Any]
) -> Iterator[Sequence[Row]]:
    """For any number of jobs. Each row has `LIGHT_JOB_COLUMNS`, and then `extra`."""
    columns = (*LIGHT_JOB_COLUMNS, *extra)
    first = lock(connection, these, *columns, limit=BATCH)
    if len(first) < BATCH:
        yield first
        return
    # All before any is changed, or workers would take the later ones and then deadlock with us.
    seqs = [seq for (seq,) in lock(connection, these, jobs.c.seq)]
    among = dialect_of(connection).among
    for start in range(0, len(seqs), BATCH):
        yield lock(connection, among(jobs.c.seq, seqs[start : start + BATCH]), *columns)
