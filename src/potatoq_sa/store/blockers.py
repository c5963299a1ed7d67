"""What holds a job up. These only read, and take no lock."""

from sqlalchemy import Connection, func, select

from potatoq_sa.model.job import State
from potatoq_sa.store.rows import Row
from potatoq_sa.store.tables import in_state, jobs


def ahead_in_order(connection: Connection, order_key: str, seq: int) -> Row | None:
    """The `id` and `state` of the job whose turn it is, unless that is the one at `seq`."""
    first = (
        select(*jobs.c["id", "state", "seq"])
        .where(jobs.c.order_key == order_key)
        .order_by(jobs.c.state, jobs.c.seq)
        .limit(1)
    )
    for state in (State.RUNNING, State.COMMITTED, State.DEAD, State.READY, State.BEHIND):
        row = connection.execute(first.where(in_state(state))).first()
        if row and (row.seq < seq or state in (State.RUNNING, State.COMMITTED)):
            return row
    return None


def members_awaited(connection: Connection, group_id: str) -> int | None:
    """None unless that job gathers a group."""
    pending: int | None = connection.scalar(select(func.max(jobs.c.pending)).where(jobs.c.id == group_id))
    return pending


def running_under(connection: Connection, concurrency_key: str) -> int:
    these = (in_state(State.RUNNING), jobs.c.concurrency_key == concurrency_key)
    return connection.execute(select(func.count()).where(*these)).scalar_one()
