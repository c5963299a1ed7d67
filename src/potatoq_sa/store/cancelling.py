"""Revoking jobs."""

from sqlalchemy import ColumnElement, Connection, select, update

from potatoq_sa.model.job import Ending, State
from potatoq_sa.store.departing import depart
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import LIGHT_JOB_COLUMNS, job_from
from potatoq_sa.store.tables import jobs


def revoke(connection: Connection, job_id: str, terminate: bool) -> int:
    return cancel(connection, jobs.c.id == job_id, terminate)


def cancel(connection: Connection, these: ColumnElement[bool], terminate: bool) -> int:
    """Waiting jobs go to history. A running one gets no further attempt, and with `terminate` is stopped."""
    rows = connection.execute(
        select(*LIGHT_JOB_COLUMNS, jobs.c.state).where(these).order_by(jobs.c.seq).with_for_update()
    ).all()
    waiting = [job_from(row) for row in rows if row.state in (State.READY, State.WAITING, State.BEHIND)]
    depart(connection, waiting, Ending.REVOKED)
    if running := [row.seq for row in rows if row.state == State.RUNNING]:
        flags = {"revoking": True, "terminating": True} if terminate else {"revoking": True}
        connection.execute(
            update(jobs).where(dialect_of(connection).among(jobs.c.seq, running)).values(flags)
        )
    return len(waiting) + len(running)
