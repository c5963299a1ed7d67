"""Revoking jobs."""

from sqlalchemy import ColumnElement, Connection, select, update

from potatoq_sa.model import workflow
from potatoq_sa.model.job import Ending, State
from potatoq_sa.store.departing import depart
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.row_locking import LockInBatches
from potatoq_sa.store.rows import job_from
from potatoq_sa.store.tables import history, jobs

_UNSTARTED = (State.READY, State.WAITING, State.BEHIND)


def revoke(connection: Connection, job_id: str, terminate: bool) -> int:
    """Revoking a group, or a workflow's last step, revokes the whole workflow."""
    if count := _cancel_workflows_ended_by(connection, job_id, terminate):
        return count
    count = cancel(connection, dialect_of(connection).committed(connection, jobs.c.id == job_id), terminate)
    # Again, since the job may have replaced itself while we waited for its row.
    return count + _cancel_workflows_ended_by(connection, job_id, terminate)


def _cancel_workflows_ended_by(connection: Connection, job_id: str, terminate: bool) -> int:
    unfinished = select(*jobs.c["workflow", "meta"]).where(jobs.c.id == job_id)
    # When one member is lost, so is the last step, while the other members carry on.
    lost = select(*history.c["workflow", "meta"]).where(
        history.c.id == job_id, history.c.state != Ending.SUCCEEDED.value
    )
    rows = connection.execute(unfinished.union_all(lost))
    steps = [(row.workflow, workflow.step_in(row.meta)) for row in rows if row.workflow]
    wholes = {name for name, step in steps if step.members or name == (step.handle or job_id)}
    return sum(_cancel_workflow(connection, name, terminate) for name in wholes)


def _cancel_workflow(connection: Connection, name: str, terminate: bool) -> int:
    """Its dead steps go too, since there is nothing left for a retry to resume."""
    steps, idle = jobs.c.workflow == name, (*_UNSTARTED, State.DEAD)
    count = cancel(connection, steps, terminate, idle=idle)
    # Until nothing new turns up: a step may have replaced itself meanwhile.
    untold = ~(jobs.c.terminating if terminate else jobs.c.revoking)
    while more := cancel(connection, steps & untold, terminate, idle=idle):
        count += more
    return count


def cancel(
    connection: Connection,
    these: ColumnElement[bool],
    terminate: bool,
    *,
    idle: tuple[State, ...] = _UNSTARTED,
) -> int:
    """Waiting jobs go to history. A running one gets no further attempt, and with `terminate` is stopped."""
    among, count = dialect_of(connection).among, 0
    flags = {"revoking": True, "terminating": True} if terminate else {"revoking": True}
    for rows in LockInBatches(these, jobs.c.state).run(connection, {}):
        waiting = [job_from(row) for row in rows if row.state in idle]
        depart(connection, waiting, Ending.REVOKED)
        if running := [row.seq for row in rows if row.state == State.RUNNING]:
            connection.execute(update(jobs).where(among(jobs.c.seq, running)).values(flags))
        count += len(waiting) + len(running)
    return count
