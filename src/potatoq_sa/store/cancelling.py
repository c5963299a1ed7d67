"""Revoking jobs."""

from sqlalchemy import ColumnElement, Connection, select, update

from potatoq_sa.model import workflow
from potatoq_sa.model.job import Ending, State
from potatoq_sa.store.departing import depart
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.rows import LIGHT_JOB_COLUMNS, job_from
from potatoq_sa.store.tables import jobs

_UNSTARTED = (State.READY, State.WAITING, State.BEHIND)
_BATCH = 10_000


def revoke(connection: Connection, job_id: str, terminate: bool) -> int:
    """Revoking a group, or a workflow's last step, revokes the whole workflow."""
    wholes = _workflows_ended_by(connection, job_id)
    count = cancel(connection, jobs.c.id == job_id, terminate) if not wholes else 0
    # Again, since the job may have replaced itself while we waited for its row.
    for name in wholes or _workflows_ended_by(connection, job_id):
        count += _cancel_workflow(connection, name, terminate)
    return count


def _workflows_ended_by(connection: Connection, job_id: str) -> set[str]:
    rows = connection.execute(select(*jobs.c["workflow", "meta"]).where(jobs.c.id == job_id))
    steps = [(row.workflow, workflow.step_in(row.meta)) for row in rows if row.workflow]
    return {name for name, step in steps if step.members or name == (step.handle or job_id)}


def _cancel_workflow(connection: Connection, name: str, terminate: bool) -> int:
    """Its dead steps go too, since there is nothing left for a retry to resume."""
    among, seen, count = dialect_of(connection).among, set[int](), 0
    # Until nothing new turns up: a step may replace itself meanwhile.
    while seqs := sorted(set(connection.scalars(select(jobs.c.seq).where(jobs.c.workflow == name))) - seen):
        seen.update(seqs)
        for start in range(0, len(seqs), _BATCH):
            these = among(jobs.c.seq, seqs[start : start + _BATCH])
            count += cancel(connection, these, terminate, idle=(*_UNSTARTED, State.DEAD))
    return count


def cancel(
    connection: Connection,
    these: ColumnElement[bool],
    terminate: bool,
    *,
    idle: tuple[State, ...] = _UNSTARTED,
) -> int:
    """Waiting jobs go to history. A running one gets no further attempt, and with `terminate` is stopped."""
    rows = connection.execute(
        select(*LIGHT_JOB_COLUMNS, jobs.c.state).where(these).order_by(jobs.c.seq).with_for_update()
    ).all()
    waiting = [job_from(row) for row in rows if row.state in idle]
    depart(connection, waiting, Ending.REVOKED)
    if running := [row.seq for row in rows if row.state == State.RUNNING]:
        flags = {"revoking": True, "terminating": True} if terminate else {"revoking": True}
        connection.execute(
            update(jobs).where(dialect_of(connection).among(jobs.c.seq, running)).values(flags)
        )
    return len(waiting) + len(running)
