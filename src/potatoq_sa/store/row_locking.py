"""Locking jobs oldest first, which puts a workflow's parents before the steps that wait for them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, bindparam, literal_column, select

from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import LIGHT_JOB_COLUMNS, Row
from potatoq_sa.store.tables import jobs

BATCH = 10_000  # working through many more would leave the transaction idle for too long

# Not the bare column: to save the sort, the planner would walk through every job in the key's order.
_OLDEST_FIRST = jobs.c.seq + literal_column("0")


def _locking(these: ColumnElement[bool], *columns: ColumnElement[Any]) -> Select[Any]:
    return select(*columns).where(these).order_by(_OLDEST_FIRST).with_for_update()


def lock(connection: Connection, these: ColumnElement[bool], *columns: ColumnElement[Any]) -> Sequence[Row]:
    return connection.execute(_locking(these, *columns)).all()


class LockInBatches:
    """For any number of jobs. Each row has `LIGHT_JOB_COLUMNS`, and then `extra`."""

    def __init__(self, these: ColumnElement[bool], *extra: ColumnElement[Any]) -> None:
        self._these = these
        self._columns = (*LIGHT_JOB_COLUMNS, *extra)
        self._first = _locking(these, *self._columns).limit(bindparam("batch"))

    def run(self, connection: Connection, values: Mapping[str, object]) -> Iterator[Sequence[Row]]:
        first = connection.execute(self._first, {**values, "batch": BATCH}).all()
        if len(first) < BATCH:
            yield first
            return
        # All before any is changed, or workers would take the later ones and then deadlock with us.
        seqs = connection.scalars(_locking(self._these, jobs.c.seq), values).all()
        among = dialect_of(connection).among
        for start in range(0, len(seqs), BATCH):
            yield lock(connection, among(jobs.c.seq, seqs[start : start + BATCH]), *self._columns)
